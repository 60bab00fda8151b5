#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "softnic/link/link.hpp"
#include "softnic/link/udp/controls.hpp"
#include "softnic/link/udp/inbox.hpp"
#include "wire/icrc.hpp"

namespace manaq::softnic::udp {

// What the datagrams of one send have in common.
struct Flow {
  friend bool operator==(const Flow&, const Flow&) = default;
  [[nodiscard]] static Flow of(std::span<const std::byte> frame, wire::IpVersion version) noexcept;

  IpAddress source;
  IpAddress destination;
  std::uint8_t traffic_class;
  std::uint8_t hop_limit;
  wire::IpVersion version;
};

// Sends an engine's frames through a socket of its own, a run of like ones in one piece. The kernel
// writes the headers anew, so the ICRC is adjusted to those.
class Sender : Immovable {
 public:
  Sender(Link& link, int interface, int buffer_bytes);

  // Returns how many have gone or been dropped. All are RoCEv2, and `flows` has one for each.
  [[nodiscard]] std::size_t send(std::span<const LinkQueue::Buffer> frames,
                                 std::span<const Flow> flows) noexcept;

 private:
  struct Send {
    SocketAddress to;
    DatagramControls controls;
  };
  // What the ICRC of a packet of one length changes by. Zero is not known yet.
  struct Changes {
    std::uint32_t covered = 0;
    std::uint32_t port_change = 0;
    std::uint32_t of_port = 0;
    std::array<std::uint32_t, kMostSegments> of_identification{};
  };

  void open();
  [[gnu::cold]] void on_full() noexcept;
  // Fills in one message, and returns how many frames it has.
  [[nodiscard]] std::size_t prepare(std::size_t message, std::span<const LinkQueue::Buffer> frames,
                                    std::span<const Flow> flows, std::span<iovec> parts,
                                    std::size_t most) noexcept;
  [[nodiscard]] iovec datagram_of(const LinkQueue::Buffer& frame, wire::IpVersion version,
                                  std::uint16_t identification) noexcept;
  [[gnu::cold]] void complain(int error, const Flow& flow, std::uint32_t bytes) noexcept;

  Link& link_;
  int interface_;
  int buffer_bytes_;
  Descriptor socket_;
  std::optional<std::chrono::steady_clock::time_point> full_since_;
  std::uint16_t port_ = 0;
  bool can_segment_ = true;
  int last_error_ = 0;
  std::array<iovec, LinkQueue::kCapacity> parts_{};
  std::array<mmsghdr, LinkQueue::kCapacity> messages_{};
  std::array<Send, LinkQueue::kCapacity> sends_{};
  std::array<Changes, 7> changes_{};
};

}  // namespace manaq::softnic::udp
