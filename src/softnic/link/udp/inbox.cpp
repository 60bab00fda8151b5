#include "softnic/link/udp/inbox.hpp"

#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "bus/local_link.hpp"
#include "wire/icrc_changes.hpp"

namespace manaq::softnic::udp {
namespace {

constexpr std::uint8_t kHopLimit = 64;
constexpr std::uint32_t kIdentificationOffset = offsetof(rte_ipv4_hdr, packet_id);

}  // namespace

SocketUse SocketUse::of(int socket) noexcept {
  const auto counts =
      get_option<std::array<std::uint32_t, SK_MEMINFO_VARS>>(socket, SOL_SOCKET, SO_MEMINFO);
  return {counts[SK_MEMINFO_RMEM_ALLOC], counts[SK_MEMINFO_DROPS]};
}

Inbox::Inbox(const MacAddress& mac) : mac_(mac) {
  for (std::size_t i = 0; i < kSlots; ++i)
    slots_[i].part = {&memory_.bytes()[i * kSlotBytes + kHeadroom], kSlotBytes - kHeadroom};
}

void Inbox::read(int socket, std::uint32_t buffer_bytes) noexcept {
  for (std::size_t i = 0; i < filled_; ++i)
    messages_[i].msg_hdr = slots_[i].controls.to_receive({&slots_[i].part, 1}, &slots_[i].from);
  const int before = errno;
  filled_ = std::max(recvmmsg(socket, messages_.data(), kSlots, MSG_DONTWAIT, nullptr), 0);
  errno = before;
  next_slot_ = 0;
  if (filled_ == 0) return;
  std::size_t waiting = filled_ == kSlots ? SocketUse::of(socket).unread_bytes : 0;
  for (const mmsghdr& message : std::span(messages_).first(filled_)) waiting += message.msg_len;
  is_congested_ = waiting > buffer_bytes / 2;
  open_next_slot();
}

void Inbox::open_next_slot() noexcept {
  while (next_slot_ != filled_ && messages_[next_slot_].msg_len == 0) ++next_slot_;
  if (next_slot_ == filled_) return;
  const Slot& slot = slots_[next_slot_];
  mmsghdr& message = messages_[next_slot_++];
  rest_ = {static_cast<std::byte*>(slot.part.iov_base), message.msg_len};
  segment_bytes_ = rest_.size();
  source_ = slot.from.endpoint();
  identification_ = 0;
  int traffic_class = 0;
  for_each_control(message.msg_hdr, [&](int level, int type, std::span<const std::byte> data) {
    const auto is = [&](int its_level, int its_type) {
      return level == its_level && type == its_type;
    };
    if (is(IPPROTO_UDP, UDP_GRO)) segment_bytes_ = std::max(load<int>(data.data()), 1);
    if (is(IPPROTO_IP, IP_TOS)) traffic_class = load<std::uint8_t>(data.data());
    if (is(IPPROTO_IPV6, IPV6_TCLASS)) traffic_class = load<int>(data.data());
    if (is(IPPROTO_IPV6, IPV6_PKTINFO)) destination_ = load<IpAddress>(data.data());
    if (is(IPPROTO_IP, IP_PKTINFO))
      destination_ = ipv4_from(load<in_pktinfo>(data.data()).ipi_addr);
  });
  auto ecn = static_cast<std::uint8_t>(traffic_class & wire::kCongestionExperienced);
  if (ecn != 0 && is_congested_) ecn = wire::kCongestionExperienced;
  path_ = wire::HeaderTemplate({.source_mac = bus::kMacOfOtherHosts,
                                .destination_mac = mac_,
                                .source = source_.address,
                                .destination = destination_,
                                .udp_source_port = source_.port,
                                .hop_limit = kHopLimit,
                                .dscp = static_cast<std::uint8_t>(traffic_class >> 2),
                                .flow_label = 0,
                                .local = false,
                                .ecn = ecn});
}

void Inbox::pop() noexcept {
  rest_ = rest_.subspan(front().size());
  ++identification_;
  if (rest_.empty()) open_next_slot();
}

// The ICRC is solved for it. That leaves 26 bits as a check of our own packets, and 15 of others'.
bool Inbox::is_explained_by_identification(std::uint32_t difference,
                                           std::uint32_t covered) noexcept {
  const std::uint32_t change =
      swap32(wire::word_change(difference, covered - kIdentificationOffset));
  const auto solved = static_cast<std::uint16_t>(identification_ ^ change >> 16);
  const auto flags = static_cast<std::uint16_t>(change);
  const bool fits = source_.port >= kFirstForeignPort ? (flags & ~RTE_IPV4_HDR_DF_FLAG) == 0
                                                      : flags == 0 && solved < kMostSegments;
  if (fits) identification_ = solved;
  return fits;
}

std::optional<RxFrame> Inbox::frame(Headers& headers) noexcept {
  const std::span<std::byte> datagram = front();
  const auto bytes = static_cast<std::uint32_t>(datagram.size());
  const std::uint32_t covered = path_.bytes() - wire::kIpOffset + bytes - wire::kIcrcBytes;
  if (bytes < sizeof(wire::Bth) + wire::kIcrcBytes || bytes % 4 != 0 ||
      covered > wire::kMostCoveredBytes)
    return std::nullopt;
  std::byte* bth = path_.write(headers.data(), wire::kUdpBytes + bytes);
  std::memcpy(bth, datagram.data(), headers.size() - path_.bytes());

  // The ICRC needs the headers in front, where the end of the datagram before lies.
  std::byte* start = datagram.data() - path_.bytes();
  const auto displaced = load<std::array<std::byte, kHeadroom>>(datagram.data() - kHeadroom);
  std::memcpy(start, headers.data(), path_.bytes());
  const bool is_ipv4 = path_.version() == wire::IpVersion::v4;
  if (is_ipv4) store(start + wire::kIpOffset + kIdentificationOffset, swap16(identification_));
  icrc_of_guess_ = wire::kIcrc.of({start + wire::kIpOffset, covered}, path_.version());
  const std::uint32_t difference =
      icrc_of_guess_ ^ load<std::uint32_t>(datagram.last<wire::kIcrcBytes>().data());
  store(datagram.data() - kHeadroom, displaced);

  if (difference != 0 && !(is_ipv4 && is_explained_by_identification(difference, covered)))
    return std::nullopt;
  return RxFrame{
      .bytes = {start, wire::kIpOffset + covered}, .headers = headers.data(), .icrc_omitted = true};
}

// The rebuilt headers have the identification 0.
std::optional<std::span<std::byte>> Inbox::copy_to(std::span<std::byte> room) noexcept {
  const std::uint16_t guess = path_.version() == wire::IpVersion::v4 ? identification_ : 0;
  Headers headers{};
  const std::optional<RxFrame> checked = frame(headers);
  if (!checked) return std::nullopt;
  const auto bytes = static_cast<std::uint32_t>(checked->bytes.size());
  if (bytes + wire::kIcrcBytes > room.size()) return room.first(0);
  std::ignore = checked->copy_to(room);
  const std::uint32_t change =
      wire::icrc_change(swap16(guess), bytes - wire::kIpOffset - kIdentificationOffset);
  store(&room[bytes], icrc_of_guess_ ^ change);
  return room.first(bytes + wire::kIcrcBytes);
}

}  // namespace manaq::softnic::udp
