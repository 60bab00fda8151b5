#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "base/opaque.hpp"
#include "base/stream_copy.hpp"
#include "softnic/link/faults.hpp"
#include "softnic/link/port_queue.hpp"
#include "softnic/queues/deferred_completions.hpp"
#include "softnic/stats.hpp"
#include "softnic/transport/shared_state.hpp"
#include "softnic/transport/tx_packet.hpp"
#include "wire/header_template.hpp"

namespace manaq::softnic {

// What the BTH of a packet says.
struct BthFields {
  wire::Opcode opcode;
  std::uint32_t qp_number = 0;
  Psn psn;
  bool wants_ack = false;
  bool solicited = false;
  bool wants_ack_before_pause = false;  // so if the next packet may find no room
};

// Builds an engine's frames where they leave from, and sends them in bursts. A queue pair gets room
// only as far as its own way has any: the adapter never overruns a ring or its port.
class PacketWriter : Immovable {
 public:
  PacketWriter(SharedState& shared, PortQueue& port, Stats& stats);

  // Follows the adapter's capture and faults, which have changed.
  void rewire();

  // It falls with each packet, until a flush.
  [[nodiscard]] std::uint32_t room() const noexcept { return ring_room_ + link_room_; }

  // Starts a packet, unless there is no room. It is sent only if `send` comes before the next
  // `start`. The route is current.
  [[nodiscard]] std::optional<TxPacket> start(const Route& route, const wire::HeaderTemplate& path,
                                              const BthFields& bth_fields,
                                              std::uint32_t payload_bytes) noexcept {
    const std::uint32_t extension_bytes = wire::kOpcodes[bth_fields.opcode].extension_bytes;
    const std::uint32_t pad = -payload_bytes % 4;
    const std::uint32_t after_bth = extension_bytes + payload_bytes + pad;
    const std::uint32_t bytes = path.bytes() + std::uint32_t{sizeof(wire::Bth)} + after_bth;
    const std::uint32_t flags =
        wire::kMigrated | (bth_fields.solicited ? wire::kSolicited : 0) | pad << wire::kPadShift;
    const std::uint32_t first_word = opaque(std::uint32_t{bth_fields.opcode} << 24 | flags << 16);
    TxRing* const ring = route.ring;
    std::byte* frame = nullptr;
    if (ring == nullptr) [[unlikely]] {
      frame = reserve_on_link(route);
    } else if (ring_room_ != 0) {
      frame = port_.reserve(*ring, bytes + wire::kIcrcBytes);
    }
    if (frame == nullptr) [[unlikely]]
      return std::nullopt;

    const bool wants_ack = bth_fields.wants_ack ||
                           (bth_fields.wants_ack_before_pause && is_last_sure_of_room(ring, bytes));
    std::byte* bth =
        path.write(frame, wire::kUdpBytes + sizeof(wire::Bth) + after_bth + wire::kIcrcBytes);
    std::byte* extensions = bth + sizeof(wire::Bth);
    store(extensions + after_bth - 4, std::uint32_t{0});  // the pad; the rest is written over
    // Word by word: a header that is put together on the stack cannot be loaded until it is stored.
    store(bth, swap32(first_word | path.pkey()));
    store(bth + offsetof(wire::Bth, destination), swap32(bth_fields.qp_number));
    store(bth + offsetof(wire::Bth, sequence),
          swap32(bth_fields.psn.value() | (wants_ack ? wire::kAckRequest : 0)));
    return TxPacket{.frame = frame,
                    .bytes = bytes,
                    .extensions = extensions,
                    .payload = {extensions + extension_bytes, payload_bytes}};
  }

  void send(const Route& route, const wire::HeaderTemplate& path, const TxPacket& tx) noexcept {
    if (!can_send(path)) [[unlikely]]
      return stats_.add(Drop::pkey);
    stats_.add(Counter::tx_packets);
    stats_.add(Counter::tx_bytes, tx.bytes + wire::kIcrcBytes);
    TxRing* const ring = route.ring;
    if (ring == nullptr || !ring->omits_icrc() || !plain_wire_) [[unlikely]]
      return send_with_care(route, path, {tx.frame, tx.bytes}, tx.payload, tx.source);
    if (tx.source != nullptr) stream_copy(tx.payload, tx.source);
    --ring_room_;
    port_.push(*ring, tx.bytes, true);
  }

  // In place of `send`, for a datagram to a group. False if it must be tried again.
  [[nodiscard, gnu::noinline]] bool send_to_group(const wire::HeaderTemplate& path,
                                                  const TxPacket& tx) noexcept;

  // `send` drops what has no valid P_Key.
  [[nodiscard]] static bool can_send(const wire::HeaderTemplate& path) noexcept {
    return hw::is_valid_pkey(path.pkey());
  }

  // Sends a whole frame of the Ethernet device to the link. False if there is no room.
  [[nodiscard]] bool relay(std::span<const std::byte> frame) noexcept;

  [[nodiscard]] DeferredCompletions& deferred() noexcept { return deferred_; }
  // The CQEs that are written once all that has been sent that way has left.
  [[nodiscard]] DeferredCompletions::List& after_flush(const Route& route) noexcept {
    return route.ring != nullptr ? after_commit_ : after_link_flush_;
  }
  // Writes those of one receive queue now, because its queue pair stops.
  void complete_early(hw::CqeSource source) noexcept;

  [[nodiscard]] bool idle() const noexcept { return is_flushed() && !holds_frame_; }
  // If another engine is using the link, it waits for that only if it `insists`.
  void flush(bool insists = false) noexcept {
    if (holds_frame_) [[unlikely]]
      send_held_frame(is_flushed());
    port_.commit();
    ring_room_ = kBurst;
    deferred_.publish(after_commit_);
    if (link_room_ != link_burst_) [[unlikely]]
      flush_link(insists);
  }
  // Drops the frames that have found no room on the link for a long time, as a switch would: behind
  // them, other queue pairs could wait for ever with no timer running. Answers stay while a CQE
  // waits for them.
  void expire(Time now) noexcept {
    if (link_room_ != link_burst_) [[unlikely]]
      expire_backlog(now);
  }

 private:
  // Where a frame that the faults hold back is to go.
  struct Held {
    Route route;
    wire::HeaderTemplate path;
    std::uint32_t qp_number = 0;
    bool icrc_omitted = false;
  };

  [[nodiscard]] bool is_flushed() const noexcept { return room() == kBurst + link_burst_; }
  [[nodiscard]] bool is_last_sure_of_room(const TxRing* ring, std::uint32_t bytes) const noexcept {
    if (ring == nullptr) return link_room_ == 1;
    return ring_room_ == 1 || !ring->writer.has_room(2 * (bytes + ring::kLine));
  }
  [[nodiscard]] std::byte* reserve_on_link(const Route& route) noexcept {
    return route.way == Route::Way::link && link_room_ != 0 ? port_.link().reserve() : nullptr;
  }
  // `frame` ends where its ICRC would start.
  [[gnu::noinline]] void send_with_care(const Route& route, const wire::HeaderTemplate& path,
                                        std::span<std::byte> frame, std::span<std::byte> payload,
                                        const std::byte* source) noexcept;
  void put_on_wire(const Held& way, std::span<std::byte> frame) noexcept;
  void push(const Route& route, std::size_t bytes, bool icrc_omitted) noexcept;
  bool push_copy(const Route& route, std::span<const std::byte> frame, bool icrc_omitted) noexcept;
  [[gnu::noinline]] void send_held_frame(bool is_idle_turn) noexcept;
  [[gnu::noinline]] void flush_link(bool insists) noexcept;
  void note_taken(std::uint32_t taken) noexcept;
  [[gnu::noinline]] void expire_backlog(Time now) noexcept;

  Stats& stats_;
  PortQueue& port_;
  std::uint32_t ring_room_ = kBurst;
  std::uint32_t link_burst_ = port_.link().burst();
  std::uint32_t link_room_ = link_burst_;
  bool plain_wire_ = true;  // no capture and no faults
  bool holds_frame_ = false;
  DeferredCompletions::List after_commit_;
  DeferredCompletions deferred_;

  DeferredCompletions::List after_link_flush_;
  // Those of an earlier flush, which could not send all, and how many of its frames are left.
  DeferredCompletions::List after_backlog_;
  std::uint32_t backlog_ = 0;
  std::optional<Time> stuck_since_;

  SharedState& shared_;
  std::unique_ptr<Faults> faults_;
  Held held_;
};

}  // namespace manaq::softnic
