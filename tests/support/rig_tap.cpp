#include "support/rig_tap.hpp"

#include <rte_dev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>

namespace manaq::test {
namespace {

constexpr std::uint32_t kReceiveSlots = 512;
constexpr std::uint32_t kFrames = 1023;
constexpr std::uint32_t kLargestFrame = 4400;

std::string unused_name() {
  static std::atomic<unsigned> taps_made;
  return "tap" + std::to_string(taps_made++);
}

rte_ring* make_ring(const std::string& name, std::uint32_t slots) {
  rte_ring* ring = rte_ring_create(name.c_str(), slots, SOCKET_ID_ANY, RING_F_EXACT_SZ);
  if (ring == nullptr) throw std::runtime_error("cannot create the ring " + name);
  return ring;
}

}  // namespace

Tap::Tap(std::uint32_t slots)
    : name_(unused_name()),
      pool_(kFrames, kLargestFrame),
      sent_(make_ring(name_ + "_sent", slots)),
      to_receive_(make_ring(name_ + "_to_receive", kReceiveSlots)) {
  const int port = rte_eth_from_rings(name_.c_str(), &to_receive_, 1, &sent_, 1, 0);
  if (port < 0) throw std::runtime_error("cannot create the device " + device());
  port_ = static_cast<std::uint16_t>(port);
}

// The frames that are left in the rings go with their pools.
Tap::~Tap() {
  if (rte_eth_dev_info info{}; rte_eth_dev_info_get(port_, &info) == 0) rte_dev_remove(info.device);
  rte_ring_free(sent_);
  rte_ring_free(to_receive_);
}

std::vector<Frame> Tap::take(std::size_t most) {
  std::vector<Frame> frames;
  for (void* item = nullptr; frames.size() < most && rte_ring_dequeue(sent_, &item) == 0;) {
    auto* mbuf = static_cast<rte_mbuf*>(item);
    const auto* bytes = rte_pktmbuf_mtod(mbuf, const std::uint8_t*);
    frames.emplace_back(bytes, bytes + mbuf->data_len);
    rte_pktmbuf_free(mbuf);
  }
  return frames;
}

void Tap::put(const Frame& frame) {
  rte_mbuf* mbuf =
      room() != 0 && frame.size() <= kLargestFrame ? rte_pktmbuf_alloc(&pool_.get()) : nullptr;
  if (mbuf == nullptr) throw std::runtime_error("the tap has no room for a frame");
  mbuf->pkt_len = mbuf->data_len = static_cast<std::uint16_t>(frame.size());
  std::ranges::copy(frame, rte_pktmbuf_mtod(mbuf, std::uint8_t*));
  rte_ring_enqueue(to_receive_, mbuf);
}

std::size_t Tap::room() const { return rte_ring_free_count(to_receive_); }

}  // namespace manaq::test
