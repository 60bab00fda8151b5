#pragma once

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
  std::span<const std::byte> bytes;
  // Its start, through the last RoCE header, where no peer can change it any more.
  const std::byte* headers = bytes.data();
  bool icrc_omitted = false;  // so it ends 4 bytes earlier than its headers say
};

}  // namespace manaq::softnic
