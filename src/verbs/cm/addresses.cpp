// Socket addresses, and looking them up.
#include "verbs/cm/addresses.hpp"

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/interface_addresses.hpp"
#include "base/socket.hpp"
#include "verbs/calls.hpp"
#include "verbs/stack.hpp"

namespace manaq::verbs {
namespace {

// One allocation for `rdma_freeaddrinfo` to free.
struct AddressInfo : rdma_addrinfo {
  void set_source(const sockaddr* address, socklen_t bytes) noexcept {
    set(source, address, bytes, ai_src_addr, ai_src_len);
  }
  void set_destination(const sockaddr* address, socklen_t bytes) noexcept {
    set(destination, address, bytes, ai_dst_addr, ai_dst_len);
  }

  sockaddr_storage source{};
  sockaddr_storage destination{};

 private:
  void set(sockaddr_storage& place, const sockaddr* address, socklen_t bytes, sockaddr*& pointer,
           socklen_t& length) noexcept {
    if (address == nullptr || bytes == 0) return;
    length = std::min<socklen_t>(bytes, sizeof place);
    pointer = static_cast<sockaddr*>(std::memcpy(&place, address, length));
    ai_family = address->sa_family;
  }
};

// Returns 0 or an EAI_ code.
int look_up(const char* node, const char* service, const rdma_addrinfo& hints, AddressInfo& info) {
  const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
  addrinfo wanted{};
  wanted.ai_flags =
      (passive ? AI_PASSIVE : 0) | ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
  wanted.ai_family = hints.ai_family;
  wanted.ai_socktype = info.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(node, service, &wanted, &found); code != 0) return code;
  if (passive) {
    info.set_source(found->ai_addr, found->ai_addrlen);
  } else {
    info.set_destination(found->ai_addr, found->ai_addrlen);
  }
  freeaddrinfo(found);
  return 0;
}

}  // namespace

Endpoint endpoint_of(const sockaddr& address) {
  if (address.sa_family != AF_INET && address.sa_family != AF_INET6)
    refuse(std::errc::address_family_not_supported, "use an address", "it is not IPv4 or IPv6");
  return manaq::endpoint_of(address);
}

sockaddr_storage socket_address_of(const Endpoint& endpoint) noexcept {
  sockaddr_storage storage{};
  std::memcpy(&storage, SocketAddress(endpoint).get(), SocketAddress::size());
  return storage;
}

bool host_has(const IpAddress& address) {
  const auto all = interface_addresses();  // a sandbox may forbid netlink
  return all && std::ranges::any_of(*all, [&](const InterfaceAddress& one) {
           return one.address == address && one.interface != kDeviceName;
         });
}

extern "C" {

int rdma_getaddrinfo(const char* node, const char* service, const rdma_addrinfo* hints,
                     rdma_addrinfo** res) {
  std::unique_ptr<AddressInfo> info(new (std::nothrow) AddressInfo{});
  if (info == nullptr || (node == nullptr && service == nullptr && hints == nullptr)) {
    errno = info == nullptr ? ENOMEM : EINVAL;
    return -1;
  }
  const rdma_addrinfo given = hints != nullptr ? *hints : rdma_addrinfo{};
  const bool datagrams = given.ai_qp_type == IBV_QPT_UD || given.ai_port_space == RDMA_PS_UDP;
  info->ai_flags = given.ai_flags;
  info->ai_family = given.ai_family;
  info->ai_qp_type = datagrams ? IBV_QPT_UD : IBV_QPT_RC;
  info->ai_port_space = datagrams ? RDMA_PS_UDP : RDMA_PS_TCP;
  if (given.ai_qp_type != 0) info->ai_qp_type = given.ai_qp_type;
  if (given.ai_port_space != 0) info->ai_port_space = given.ai_port_space;
  info->set_source(given.ai_src_addr, given.ai_src_len);
  info->set_destination(given.ai_dst_addr, given.ai_dst_len);
  if (node != nullptr || service != nullptr) {
    if (const int code = look_up(node, service, given, *info); code != 0) return code;
  }
  *res = info.release();
  return 0;
}

void rdma_freeaddrinfo(rdma_addrinfo* res) {
  while (res != nullptr) delete static_cast<AddressInfo*>(std::exchange(res, res->ai_next));
}

}  // extern "C"
}  // namespace manaq::verbs
