#include "softnic/link/kernel_interface.hpp"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <map>
#include <utility>

#include "base/addresses.hpp"
#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/interface_addresses.hpp"

namespace manaq::softnic {

KernelInterface KernelInterface::named(const std::string& name) {
  const Descriptor any_socket(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto ask = [&](unsigned long question) {
    ifreq request{};
    name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    if (ioctl(any_socket.get(), question, &request) != 0) {
      fail_with_errno(fmt::format("use the network interface \"{}\"", name),
                      "give port.device a name that `ip link` lists");
    }
    return request;
  };
  const sockaddr address = ask(SIOCGIFHWADDR).ifr_hwaddr;
  return {.name = name,
          .index = ask(SIOCGIFINDEX).ifr_ifindex,
          .mac = load<MacAddress>(bytes_of(address.sa_data).data()),
          .mtu = static_cast<std::uint32_t>(ask(SIOCGIFMTU).ifr_mtu)};
}

std::vector<IpAddress> KernelInterface::addresses() const {
  const auto all = interface_addresses();
  if (!all) fail_with_errno("list the addresses of " + name);
  std::multimap<std::pair<bool, bool>, IpAddress> ranked;
  for (const auto& [label, own, prefix_bits] : *all) {
    // An alias, such as eth0:1, has its interface's index.
    if (std::cmp_equal(if_nametoindex(label.c_str()), index))
      ranked.emplace(std::pair(is_link_local(own), !own.is_ipv4()), own);
  }
  std::vector<IpAddress> found;
  found.reserve(ranked.size());
  for (const auto& [rank, address] : ranked) found.push_back(address);
  return found;
}

}  // namespace manaq::softnic
