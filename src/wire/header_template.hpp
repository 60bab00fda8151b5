#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/checksum.hpp"
#include "base/psn.hpp"
#include "manaq/address.hpp"
#include "wire/packet.hpp"

namespace manaq::wire {

// The headers of every packet to one peer, built once.
class HeaderTemplate {
 public:
  struct Ends {
    MacAddress source_mac;
    MacAddress destination_mac;
    IpAddress source;
    IpAddress destination;
    std::uint16_t udp_source_port;
    std::uint8_t hop_limit;
    std::uint8_t dscp;
    std::uint32_t flow_label;
    bool local;
    std::uint8_t ecn = 0;
  };

  HeaderTemplate() = default;
  explicit HeaderTemplate(const Ends& ends) noexcept;

  [[nodiscard]] IpVersion version() const noexcept { return version_; }
  // Whether the peer is on this adapter.
  [[nodiscard]] bool is_local() const noexcept { return local_; }

  [[nodiscard]] MacAddress destination_mac() const noexcept {
    return load<MacAddress>(headers_.data());
  }
  // Through UDP.
  [[nodiscard]] std::uint32_t bytes() const noexcept {
    return kIpOffset + ip_bytes(version_) + kUdpBytes;
  }

  // The entry can change at any time, so each packet reads it anew.
  void use_pkey(const std::atomic<std::uint16_t>& entry) noexcept { pkey_ = &entry; }
  [[nodiscard]] std::uint16_t pkey() const noexcept {
    return pkey_->load(std::memory_order_relaxed);
  }

  // Whether a packet came the opposite way.
  [[nodiscard]] bool is_return_of(const Packet& packet) const noexcept {
    if (packet.version != version_) return false;
    const auto swapped = [&](std::size_t offset, std::size_t bytes) {
      const std::byte* ours = &headers_[kIpOffset + offset];
      return std::memcmp(packet.ip + offset, ours + bytes, bytes) == 0 &&
             std::memcmp(packet.ip + offset + bytes, ours, bytes) == 0;
    };
    return version_ == IpVersion::v4 ? swapped(offsetof(rte_ipv4_hdr, src_addr), 4)
                                     : swapped(offsetof(rte_ipv6_hdr, src_addr), 16);
  }

  // Writes the headers through UDP, and returns where the BTH goes. It may write into the BTH.
  std::byte* write(std::byte* frame, std::uint32_t udp_bytes) const noexcept {
    constexpr std::size_t kCommonBytes = 48;
    std::memcpy(frame, headers_.data(), kCommonBytes);
    std::byte* ip = frame + kIpOffset;
    const rte_be16_t udp_length = swap16(static_cast<std::uint16_t>(udp_bytes));
    if (version_ == IpVersion::v4) {
      const rte_be16_t length = swap16(static_cast<std::uint16_t>(kIpv4Bytes + udp_bytes));
      const std::uint32_t sum = sum_without_length_ + length;
      store(ip + offsetof(rte_ipv4_hdr, total_length), length);
      store(ip + offsetof(rte_ipv4_hdr, hdr_checksum),
            static_cast<std::uint16_t>(~(sum + (sum >> 16))));
    } else {
      std::memcpy(frame + kCommonBytes, &headers_[kCommonBytes], headers_.size() - kCommonBytes);
      store(ip + offsetof(rte_ipv6_hdr, payload_len), udp_length);
    }
    std::byte* udp = ip + ip_bytes(version_);
    store(udp + offsetof(rte_udp_hdr, dgram_len), udp_length);
    return udp + kUdpBytes;
  }

 private:
  std::array<std::byte, 64> headers_{};
  const std::atomic<std::uint16_t>* pkey_ = nullptr;
  std::uint32_t sum_without_length_ = 0;
  IpVersion version_ = IpVersion::v4;
  bool local_ = false;
};

}  // namespace manaq::wire
