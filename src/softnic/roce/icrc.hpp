#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace manaq::softnic {

enum class IpVersion : std::uint8_t { v4, v6 };

// The invariant CRC of a RoCEv2 packet, to be stored least significant byte first.
//
// `packet` runs from the IP header through the pad: it holds at least the IP, UDP and BTH headers,
// and its length is a multiple of 4. The 14 bytes before it, the Ethernet header, must be readable.
[[nodiscard]] std::uint32_t icrc(std::span<const std::byte> packet, IpVersion version) noexcept;

inline constexpr std::size_t kLongPayloadBytes = 384;

// The same for a packet whose `payload`, a long one, is still to be copied in from `source`.
[[nodiscard]] std::uint32_t copy_with_icrc(std::span<const std::byte> packet, IpVersion version,
                                           std::span<std::byte> payload,
                                           const std::byte* source) noexcept;

}  // namespace manaq::softnic
