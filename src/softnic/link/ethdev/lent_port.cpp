#include "softnic/link/ethdev/lent_port.hpp"

#include <rte_arp.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <map>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "wire/headers.hpp"
#include "wire/neighbour_target.hpp"

namespace manaq::softnic {
namespace {

constexpr std::string_view kLentPrefix = "shared:";
// For the longest transmit ring, and the engines.
constexpr std::uint32_t kLentFrames = 4096 + kEngineFrames;

// Under `Ethdev::lock_list`. A pool is never freed: the port may hold its frames for as long as it
// runs.
struct Loans {
  std::map<std::string, std::weak_ptr<LentPort>> ports;
  std::map<std::tuple<EthdevId, std::uint16_t, std::uint32_t>, FramePool> pools;
};

Loans& loans() {
  static auto* const kLoans = new Loans;  // NOLINT(*-owning-memory, *-non-const-global-variables)
  return *kLoans;
}

std::uint32_t checked_mtu(EthdevId id, std::uint16_t queue) {
  const std::string action = fmt::format("share the DPDK port {}", id);
  rte_eth_dev_info info{};
  std::uint16_t mtu = 0;
  if (rte_eth_dev_is_valid_port(id) == 0 || rte_eth_dev_info_get(id, &info) != 0 ||
      rte_eth_dev_get_mtu(id, &mtu) != 0)
    fail_invalid({action, "there is no such port"});
  if (queue >= info.nb_tx_queues) {
    fail_invalid(
        {action,
         fmt::format("it has {} transmit queues, and so no queue {}", info.nb_tx_queues, queue),
         "configure the port first, with a queue for manaq"});
  }
  return mtu;
}

}  // namespace

LentPort::LentPort(EthdevId id, std::uint16_t queue, std::vector<IpAddress> addresses)
    : id_(id),
      queue_(queue),
      mtu_(checked_mtu(id, queue)),
      addresses_(std::move(addresses)),
      pool_(loans().pools.try_emplace({id, queue, mtu_}, kLentFrames, mtu_).first->second) {}

std::string LentPort::name() const { return fmt::format("{}{}:{}", kLentPrefix, id_, queue_); }

std::shared_ptr<LentPort> LentPort::lend(EthdevId id, std::uint16_t queue,
                                         std::vector<IpAddress> addresses) {
  const auto lock = Ethdev::lock_list();
  auto port = std::make_shared<LentPort>(id, queue, std::move(addresses));
  std::weak_ptr<LentPort>& entry = loans().ports[port->name()];
  if (!entry.expired())
    fail_invalid({fmt::format("share the DPDK port {}", id), "that queue is lent already"});
  entry = port;
  return port;
}

std::shared_ptr<LentPort> LentPort::borrow(const std::string& name) {
  if (!name.starts_with(kLentPrefix)) return nullptr;
  const auto lock = Ethdev::lock_list();
  std::shared_ptr<LentPort> port = loans().ports[name].lock();
  if (port != nullptr && !port->is_in_use_.exchange(true))
    return {port.get(), [port](LentPort*) { port->give_back(); }};
  fail_invalid({"use the port " + name, port ? "another device has it" : "no SharedPort lends it"});
}

void LentPort::give_back() noexcept {
  taken_.clear();
  is_in_use_ = false;
}

bool LentPort::is_ours(const rte_mbuf& frame) const noexcept {
  std::span bytes(rte_pktmbuf_mtod(&frame, const std::byte*), frame.data_len);
  const auto is = [&](std::uint16_t type, std::size_t header_bytes) {
    return bytes.size() >= wire::kIpOffset + header_bytes &&
           swap16(load<rte_be16_t>(&bytes[offsetof(rte_ether_hdr, ether_type)])) == type;
  };
  const auto ipv4_at = [&](std::size_t offset) {
    return ipv4_from(load<rte_be32_t>(&bytes[wire::kIpOffset + offset]));
  };
  if (is(RTE_ETHER_TYPE_VLAN, sizeof(rte_vlan_hdr))) bytes = bytes.subspan(sizeof(rte_vlan_hdr));
  std::optional<IpAddress> wanted;
  if (is(RTE_ETHER_TYPE_IPV4, wire::kIpv4Bytes)) {
    wanted = ipv4_at(offsetof(rte_ipv4_hdr, dst_addr));
  } else if (is(RTE_ETHER_TYPE_ARP, sizeof(rte_arp_hdr))) {
    wanted = ipv4_at(offsetof(rte_arp_hdr, arp_data.arp_tip));
  } else if (is(RTE_ETHER_TYPE_IPV6, wire::kIpv6Bytes)) {
    wanted = wire::neighbour_target(bytes).value_or(
        load<IpAddress>(&bytes[wire::kIpOffset + offsetof(rte_ipv6_hdr, dst_addr)]));
  }
  return wanted && std::ranges::count(addresses_, *wanted) != 0;
}

std::size_t LentPort::take(std::span<rte_mbuf*> burst) noexcept {
  std::size_t left = 0;
  for (rte_mbuf* frame : burst) {
    if (!is_ours(*frame)) {
      burst[left++] = frame;
    } else if (!is_in_use_ || taken_.put({&frame, 1}) == 0) {
      rte_pktmbuf_free(frame);
      ++dropped_;
    }
  }
  return left;
}

}  // namespace manaq::softnic
