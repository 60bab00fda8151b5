#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "softnic/link/frame.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic {

class QueuePair;

// A packet that has passed the adapter's checks. In a stream, the next frame of the ring mostly has
// the same headers up to its PSN, and so needs no parsing and no look-up of its own. That holds
// only for a frame with no ICRC to check, and is tried only for IPv4.
class PacketRun {
 public:
  // After `packet` and `qp` have been filled in from the frame.
  void start(const RxFrame& frame) noexcept {
    const bool may_go_on = frame.icrc_omitted && packet.version == wire::IpVersion::v4;
    bytes_ = may_go_on ? frame.bytes.size() : kNone;
    payload_offset_ = packet.payload.data() - frame.bytes.data();
    first_ = load<std::uint16_t>(frame.headers);
    for (std::size_t i = 0; i < words_.size(); ++i) words_[i] = word_of(frame, i);
  }
  void end() noexcept { bytes_ = kNone; }

  // If true, `packet` is now that frame's. Its headers must lie where the last one's did.
  [[nodiscard]] bool goes_on_with(const RxFrame& frame) noexcept {
    if (frame.bytes.size() != bytes_ || !frame.icrc_omitted) return false;
    std::uint64_t differences = first_ ^ load<std::uint16_t>(frame.headers);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < words_.size(); ++i) differences |= words_[i] ^ word_of(frame, i);
    if (differences != 0) return false;
    const std::uint32_t sequence = swap32(load<rte_be32_t>(frame.headers + kSequenceOffset));
    packet.psn = Psn(sequence);
    packet.wants_ack = (sequence & wire::kAckRequest) != 0;
    packet.payload = {frame.bytes.data() + payload_offset_, packet.payload.size()};
    return true;
  }

  wire::Packet packet{};
  QueuePair* qp = nullptr;

 private:
  static constexpr std::size_t kNone = ~std::size_t{0};
  static constexpr std::size_t kSequenceOffset =
      wire::kIpOffset + wire::kIpv4Bytes + wire::kUdpBytes + offsetof(wire::Bth, sequence);

  // A ring's frame starts two bytes before a word.
  [[nodiscard]] static std::uint64_t word_of(const RxFrame& frame, std::size_t index) noexcept {
    return load<std::uint64_t>(frame.headers + sizeof first_ + index * sizeof(std::uint64_t));
  }

  std::size_t bytes_ = kNone;
  std::ptrdiff_t payload_offset_ = 0;
  std::uint16_t first_ = 0;
  std::array<std::uint64_t, 6> words_{};
  static_assert(sizeof first_ + sizeof words_ == kSequenceOffset);
};

}  // namespace manaq::softnic
