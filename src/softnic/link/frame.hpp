#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace manaq::softnic {

// The frames that an engine sends, or takes from one source, in one go.
inline constexpr std::uint32_t kBurst = 32;

// The longest frame at an MTU: with the Ethernet header and a VLAN tag.
[[nodiscard]] constexpr std::uint32_t frame_bytes(std::uint32_t mtu) noexcept { return mtu + 18; }
// What may be written beyond the end of a frame, while it is built.
inline constexpr std::uint32_t kFrameSlackBytes = 64;

// A frame that has come in, where it lies.
struct RxFrame {
  // Puts it together at the start of `room`.
  [[nodiscard]] std::span<std::byte> copy_to(std::span<std::byte> room) const noexcept {
    constexpr std::size_t kLongestHeaders = 102;
    room = room.first(std::min(room.size(), bytes.size()));
    std::copy_n(bytes.data(), room.size(), room.data());
    std::copy_n(headers, std::min(room.size(), kLongestHeaders), room.data());
    return room;
  }

  std::span<const std::byte> bytes;
  // Its start, through the last RoCE header, where no peer can change it any more. Those of `bytes`
  // may be anything.
  const std::byte* headers = bytes.data();
  bool icrc_omitted = false;  // so it ends 4 bytes earlier than its headers say
};

}  // namespace manaq::softnic
