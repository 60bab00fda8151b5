#include "softnic/link/ethdev/ethdev_port.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "softnic/link/ethdev/address_claim.hpp"

namespace manaq::softnic {
namespace {

constexpr auto kLinkCheckPeriod = std::chrono::milliseconds(100);

constexpr std::uint16_t kVlanIdMask = 0x0FFF;
constexpr std::size_t kAddressesBytes = 2 * sizeof(rte_ether_addr);

std::uint16_t burst_size(std::span<rte_mbuf*> frames) noexcept {
  return static_cast<std::uint16_t>(std::min<std::size_t>(frames.size(), UINT16_MAX));
}

bool has_tag(const rte_mbuf& frame, std::uint16_t vlan) noexcept {
  if (frame.data_len < frame_bytes(0)) return false;
  const std::byte* const tag = rte_pktmbuf_mtod(&frame, const std::byte*) + kAddressesBytes;
  return swap16(load<std::uint16_t>(tag)) == RTE_ETHER_TYPE_VLAN &&
         (swap16(load<std::uint16_t>(tag + 2)) & kVlanIdMask) == vlan;
}

void remove_tag(rte_mbuf& frame) noexcept {
  const char* const addresses = rte_pktmbuf_mtod(&frame, const char*);
  std::memmove(rte_pktmbuf_adj(&frame, sizeof(rte_vlan_hdr)), addresses, kAddressesBytes);
}

std::string device_of(const PortConfig& config, std::optional<std::uint32_t> mtu) {
  if (!config.device.empty()) return with_ring_sizes(config, mtu);
  fail_invalid({.action = "open a port of kind dpdk",
                .cause = "port.device is empty",
                .remedy = "name a DPDK port, or describe one, as in net_af_packet0,iface=eth1"});
}

}  // namespace

EthdevPort::EthdevPort(const PortConfig& config, std::optional<std::uint32_t> mtu,
                       std::uint16_t wanted_queues)
    : lent_(LentPort::borrow(config.device)), vlan_(config.vlan) {
  if (lent_) {
    id_ = lent_->id();
    traits_.mtu = std::min(lent_->mtu(), mtu.value_or(lent_->mtu()));
  } else {
    start_own(config, mtu, wanted_queues);
  }
  rte_ether_addr address{};
  rte_eth_macaddr_get(id_, &address);
  std::ranges::copy(address.addr_bytes, mac_.bytes.begin());
  check_link();
  watcher_.emplace("manaq-link", [this](const EventFd& stop) {
    while (!stop.wait(kLinkCheckPeriod)) check_link();
  });
}

void EthdevPort::start_own(const PortConfig& config, std::optional<std::uint32_t> mtu,
                           std::uint16_t wanted_queues) {
  Ethdev& device = device_.emplace(device_of(config, mtu));
  id_ = device.id();
  traits_ = examine(device, mtu);
  device.claim();
  queues_ = std::max<std::uint16_t>(std::min(wanted_queues, traits_.most_queues), 1);
  pool_.emplace(2 * config.ring * queues_ + kEngineFrames, traits_.room);
  Ethdev::Setup setup{.ring = config.ring,
                      .mtu = traits_.mtu_settable ? std::optional(traits_.mtu) : std::nullopt,
                      .queues = queues_,
                      .interrupts = traits_.may_interrupt};
  try {
    device.start(setup, pool_->get());
  } catch (const Error&) {
    if (!std::exchange(setup.interrupts, false)) throw;
    device.start(setup, pool_->get());  // no driver says beforehand whether it has any
  }
  if (setup.interrupts) interrupts_ = ReceiveInterrupts::of(id_, queues_);
  if (traits_.interface) {
    socket_.emplace(*traits_.interface);
    longest_sent_ = 0;
  } else if (rte_eth_promiscuous_get(id_) != 1) {
    if (const int result = rte_eth_promiscuous_enable(id_); result != 0 && result != -ENOTSUP)
      log::warning("the port cannot be made promiscuous, so adapter.mac must be the device's own");
    promiscuous_.emplace([this] { rte_eth_promiscuous_disable(id_); });
  }
}

void EthdevPort::claim(const IpAddress& address) {
  if (traits_.interface) claims_.push_back(claim_address(*traits_.interface, vlan_, address));
}

// Asking a device for its link may take a system call, so the polling thread does not.
void EthdevPort::check_link() noexcept {
  rte_eth_link link{};
  const bool up = rte_eth_link_get_nowait(id_, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
  if (up_.exchange(up) == up) return;
  log::info("the link of DPDK port {} is {}", id_, up ? "up" : "down");
  if (interrupts_) interrupts_->raise();
}

inline bool EthdevPort::is_whole(const rte_mbuf& frame) const noexcept {
  return frame.nb_segs == 1 && frame.data_len <= frame_bytes(mtu());
}

inline std::size_t EthdevPort::transmit_burst(std::span<rte_mbuf*> frames,
                                              std::uint16_t queue) const noexcept {
  return rte_eth_tx_burst(id_, lent_ ? lent_->queue() : queue, frames.data(), burst_size(frames));
}

// A NIC puts all frames in the first queue, but a virtual device may answer on any.
inline std::size_t EthdevPort::receive_burst(std::span<rte_mbuf*> frames) noexcept {
  if (lent_) return lent_->receive(frames);
  std::size_t count = 0;
  for (std::uint16_t left = queues_; left != 0 && count == 0; --left) {
    if (++next_to_read_ >= queues_) next_to_read_ = 0;
    count = rte_eth_rx_burst(id_, next_to_read_, frames.data(), burst_size(frames));
  }
  return count;
}

std::size_t EthdevPort::receive(std::span<rte_mbuf*> frames) noexcept {
  if (!link_up()) [[unlikely]]
    return 0;
  const auto received = frames.first(receive_burst(frames));
  if (vlan_ != 0) [[unlikely]] {
    return keep_acceptable(received);
  }
  for (const rte_mbuf* frame : received) {
    if (!is_whole(*frame) || has_tag(*frame, 0)) [[unlikely]] {
      return keep_acceptable(received);
    }
  }
  return received.size();
}

[[gnu::noinline]] std::size_t EthdevPort::keep_acceptable(std::span<rte_mbuf*> frames) noexcept {
  std::size_t kept = 0;
  for (rte_mbuf* frame : frames) {
    const bool tagged = has_tag(*frame, vlan_);
    if (!is_whole(*frame) || (vlan_ != 0 && !tagged)) {
      drop({&frame, 1});
      continue;
    }
    if (tagged) remove_tag(*frame);
    frames[kept++] = frame;
  }
  return kept;
}

std::size_t EthdevPort::transmit(std::span<rte_mbuf*> frames, std::uint16_t queue) noexcept {
  if (!link_up()) [[unlikely]] {
    return drop(frames);
  }
  if (vlan_ != 0 || longest_sent_ != kAnyLength) [[unlikely]] {
    return transmit_with_care(frames, queue);
  }
  return transmit_burst(frames, queue);
}

// Sends each run of frames that can go, and tries the frame that ends it by itself.
[[gnu::noinline]] std::size_t EthdevPort::transmit_with_care(std::span<rte_mbuf*> frames,
                                                             std::uint16_t queue) noexcept {
  std::size_t taken = 0;
  while (taken < frames.size()) {
    const auto rest = frames.subspan(taken);
    std::size_t ready = 0;
    while (ready < rest.size() && prepare(rest[ready])) ++ready;
    if (ready == 0) {
      try_long_frame(rest.front());
      ++taken;
      continue;
    }
    const auto run = rest.first(ready);
    const std::size_t sent = transmit_burst(run, queue);
    taken += sent;
    if (sent == ready) continue;
    if (vlan_ != 0) {
      for (rte_mbuf* frame : run.subspan(sent)) remove_tag(*frame);
    }
    break;
  }
  return taken;
}

bool EthdevPort::prepare(rte_mbuf*& frame) const noexcept {
  if (vlan_ == 0) return frame->pkt_len <= longest_sent_;
  frame->vlan_tci = vlan_;
  return frame->pkt_len + sizeof(rte_vlan_hdr) <= longest_sent_ && rte_vlan_insert(&frame) == 0;
}

// A veth refuses a frame above its peer's MTU, and the kernel then leaves that at the head of
// af_packet's ring for ever. So the ring gets no longer frame than one that has gone through.
void EthdevPort::try_long_frame(rte_mbuf* frame) noexcept {
  if (socket_ && frame->nb_segs == 1 && (vlan_ == 0 || rte_vlan_insert(&frame) == 0) &&
      socket_->send({rte_pktmbuf_mtod(frame, const std::byte*), frame->data_len})) {
    longest_sent_ = frame->data_len;
    return rte_pktmbuf_free(frame);
  }
  drop({&frame, 1});
}

[[gnu::noinline]] std::size_t EthdevPort::drop(std::span<rte_mbuf*> frames) noexcept {
  rte_pktmbuf_free_bulk(frames.data(), static_cast<unsigned>(frames.size()));
  dropped_ += frames.size();
  return frames.size();
}

}  // namespace manaq::softnic
