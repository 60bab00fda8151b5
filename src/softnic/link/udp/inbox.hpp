#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "bus/pages.hpp"
#include "softnic/link/frame.hpp"
#include "softnic/link/udp/controls.hpp"
#include "wire/header_template.hpp"

namespace manaq::softnic::udp {

// Other RoCE stacks send from this port up. We send from below it.
inline constexpr std::uint16_t kFirstForeignPort = 0xC000;
// Of one send. Over IPv4 the kernel numbers them from 0.
inline constexpr std::uint32_t kMostSegments = 64;

// The datagrams that have been read from a socket, which it turns into frames.
class Inbox : Immovable {
 public:
  // Where a frame's headers are rebuilt.
  using Headers = std::array<std::byte, 128>;

  explicit Inbox(const MacAddress& mac);

  // Only when it is empty. It marks what it reads as congested if the socket is half full.
  void read(int socket, std::uint32_t buffer_bytes) noexcept;
  [[nodiscard]] bool empty() const noexcept { return rest_.empty(); }

  // These are about the oldest datagram.
  [[nodiscard]] std::span<std::byte> front() const noexcept {
    return rest_.first(std::min(rest_.size(), segment_bytes_));
  }
  [[nodiscard]] const Endpoint& source() const noexcept { return source_; }
  [[nodiscard]] const IpAddress& destination() const noexcept { return destination_; }
  // It lasts until the next `read`, and its ICRC has been checked and taken off. None if that is
  // wrong.
  [[nodiscard]] std::optional<RxFrame> frame(Headers& headers) noexcept;
  // The same in one piece, at the start of `room`, with the ICRC for its rebuilt headers. Empty if
  // it does not fit.
  [[nodiscard]] std::optional<std::span<std::byte>> copy_to(std::span<std::byte> room) noexcept;
  void pop() noexcept;

 private:
  static constexpr std::size_t kSlots = 8;
  static constexpr std::size_t kHeadroom = 64;
  static constexpr std::size_t kSlotBytes = kHeadroom + (64 << 10);

  // Holds what GRO has joined: datagrams of one size, and perhaps a shorter last.
  struct Slot {
    SocketAddress from;
    DatagramControls controls;
    iovec part{};
  };

  void open_next_slot() noexcept;
  [[nodiscard]] bool is_explained_by_identification(std::uint32_t difference,
                                                    std::uint32_t covered) noexcept;

  MacAddress mac_;
  bus::Pages memory_ = bus::Pages::anonymous(kSlots * kSlotBytes + sizeof(Headers));
  std::array<Slot, kSlots> slots_;
  std::array<mmsghdr, kSlots> messages_{};
  std::size_t filled_ = kSlots;
  std::size_t next_slot_ = kSlots;
  bool is_congested_ = false;

  std::span<std::byte> rest_;  // of the slot at hand
  std::size_t segment_bytes_ = 0;
  Endpoint source_;
  IpAddress destination_;
  wire::HeaderTemplate path_;
  std::uint16_t identification_ = 0;  // a guess, since a socket never shows it
  std::uint32_t icrc_of_guess_ = 0;
};

// What the kernel has counted for a socket.
struct SocketUse {
  [[nodiscard]] static SocketUse of(int socket) noexcept;

  std::uint32_t unread_bytes;
  std::uint32_t drops;
};

}  // namespace manaq::softnic::udp
