#include "softnic/link/rate_limiter.hpp"

#include <algorithm>

#include "wire/packet.hpp"

namespace manaq::softnic {
namespace {

// The ICRC leaves these bits out, and the IPv4 checksum does not.
void mark(std::span<std::byte> bytes) noexcept {
  const std::optional<wire::IpVersion> version = wire::roce_version(bytes);
  if (!version) return;
  const bool ipv4 = version == wire::IpVersion::v4;
  const std::span<std::byte, wire::kIpv4Bytes> ip =
      bytes.subspan<wire::kIpOffset, wire::kIpv4Bytes>();
  const auto bits = std::byte{wire::kCongestionExperienced} << (ipv4 ? 0 : 4);
  if ((ip[1] & bits) == std::byte{0} || (ipv4 && internet_checksum(std::as_bytes(ip)) != 0)) return;
  ip[1] |= bits;
  if (!ipv4) return;
  std::byte* checksum = &ip[offsetof(rte_ipv4_hdr, hdr_checksum)];
  store(checksum, std::uint16_t{0});
  store(checksum, internet_checksum(std::as_bytes(ip)));
}

}  // namespace

RateLimiter::RateLimiter(LineRate& rate, std::uint32_t longest_frame)
    : rate_(rate),
      slot_bytes_(longest_frame + kFrameSlackBytes),
      slots_(bus::Pages::anonymous(kFrames * slot_bytes_)) {}

bool RateLimiter::put(const RxFrame& frame, Time now) noexcept {
  if (queue_.full()) return false;
  const auto copy = frame.copy_to(slots_.bytes().subspan(frames_put_++ % kFrames * slot_bytes_));
  if (queue_.size() >= kFrames / 4) mark(copy);

  const std::size_t bytes = copy.size() + (frame.icrc_omitted ? wire::kIcrcBytes : 0);
  const Time passing((bytes * 8000 + rate_.mbit_s / 2) / rate_.mbit_s);
  Time free_at = rate_.free_at;
  while (!rate_.free_at.compare_exchange_weak(free_at, std::max(free_at, now) + passing)) {
  }
  queue_.push_back(
      {{.bytes = copy, .icrc_omitted = frame.icrc_omitted}, std::max(free_at, now) + passing});
  return true;
}

std::optional<RxFrame> RateLimiter::take(Time now) noexcept {
  if (queue_.empty() || queue_.front().through_at > now) return std::nullopt;
  const RxFrame frame = queue_.front().frame;
  queue_.pop_front();
  return frame;
}

}  // namespace manaq::softnic
