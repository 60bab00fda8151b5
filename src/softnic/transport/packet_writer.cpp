#include "softnic/transport/packet_writer.hpp"

#include <algorithm>
#include <cstring>

#include "wire/packet.hpp"

namespace manaq::softnic {
namespace {

constexpr Time kLongestWait = std::chrono::milliseconds(200);

bool is_answer(std::span<const std::byte> frame) noexcept {
  const std::optional<wire::IpVersion> version = wire::roce_version(frame);
  if (!version) return false;
  const wire::Kind kind = wire::kOpcodes[wire::bth_of(frame, *version).opcode].kind;
  return kind >= wire::Kind::read_response && kind <= wire::Kind::atomic_response;
}

}  // namespace

PacketWriter::PacketWriter(SharedState& shared, PortQueue& port, Stats& stats)
    : stats_(stats), port_(port), shared_(shared) {
  rewire();
}

void PacketWriter::rewire() {
  const bool faulty = Faults::any(shared_.faults);
  faults_ = faulty ? std::make_unique<Faults>(shared_.faults, port_.index(),
                                              frame_bytes(shared_.port.mtu()))
                   : nullptr;
  plain_wire_ = !shared_.capture && !faulty;
  holds_frame_ = false;
}

void PacketWriter::send_with_care(const Route& route, const wire::HeaderTemplate& path,
                                  std::span<std::byte> frame, std::span<std::byte> payload,
                                  const std::byte* source) noexcept {
  const bool omits_icrc = route.ring != nullptr && route.ring->omits_icrc() && !shared_.capture &&
                          shared_.faults.corrupt == 0;
  if (!omits_icrc) {
    const std::span<std::byte> packet = frame.subspan(wire::kIpOffset);
    store(frame.data() + frame.size(),
          source == nullptr ? wire::kIcrc.of(packet, path.version())
                            : wire::kIcrc.with_copy(packet, path.version(), payload, source));
    frame = {frame.data(), frame.size() + wire::kIcrcBytes};
  } else if (source != nullptr) {
    stream_copy(payload, source);
  }
  --(route.ring != nullptr ? ring_room_ : link_room_);
  if (plain_wire_) return push(route, frame.size(), omits_icrc);
  const std::uint32_t qp_number = wire::qp_number_of(frame, path.version());
  put_on_wire({route, path, qp_number, omits_icrc}, frame);
}

bool PacketWriter::send_to_group(const wire::HeaderTemplate& path, const TxPacket& tx) noexcept {
  if (!can_send(path)) return !stats_.drop(Drop::pkey);
  if (tx.source != nullptr) std::memcpy(tx.payload.data(), tx.source, tx.payload.size());
  const std::span<std::byte> frame(tx.frame, tx.bytes + wire::kIcrcBytes);
  store(&frame[tx.bytes],
        wire::kIcrc.of(frame.first(tx.bytes).subspan(wire::kIpOffset), path.version()));
  if (!shared_.multicast.post(frame, true)) return false;
  shared_.multicast.note_sender(port_.index());
  stats_.add(Counter::tx_packets);
  stats_.add(Counter::tx_bytes, frame.size());
  return true;
}

bool PacketWriter::relay(std::span<const std::byte> frame) noexcept {
  if (link_room_ == 0) flush(true);
  const Route link;
  std::byte* copy = reserve_on_link(link);
  if (copy == nullptr) return false;
  std::ranges::copy(frame, copy);
  --link_room_;
  put_on_wire({.route = link, .path = {}}, {copy, frame.size()});
  return true;
}

void PacketWriter::put_on_wire(const Held& way, std::span<std::byte> frame) noexcept {
  if (shared_.capture) shared_.capture->record({frame}, Capture::Direction::out);
  // A socket would take a damaged address at its word.
  const std::size_t spared = shared_.port.link().uses_host_sockets() ? way.path.bytes() : 0;
  const Faults::Fate fate = faults_ != nullptr ? faults_->meet(frame, spared) : Faults::Fate{};
  if (fate.goes) push(way.route, frame.size(), way.icrc_omitted);
  if (fate.is_doubled) push_copy(way.route, frame, way.icrc_omitted);
  if (faults_ == nullptr || !faults_->holds_frame()) return;
  if (!std::exchange(holds_frame_, true)) held_ = way;
  send_held_frame(false);
}

void PacketWriter::push(const Route& route, std::size_t bytes, bool icrc_omitted) noexcept {
  const auto length = static_cast<std::uint32_t>(bytes);
  route.ring != nullptr ? port_.push(*route.ring, length, icrc_omitted) : port_.link().push(length);
}

bool PacketWriter::push_copy(const Route& route, std::span<const std::byte> frame,
                             bool icrc_omitted) noexcept {
  const auto bytes = static_cast<std::uint32_t>(frame.size());
  std::byte* copy =
      route.ring != nullptr ? port_.reserve(*route.ring, bytes) : port_.link().reserve();
  if (copy == nullptr) return false;
  std::memmove(copy, frame.data(), bytes);
  push(route, bytes, icrc_omitted);
  return true;
}

// One that finds no room, or whose peer has left, is lost after all.
void PacketWriter::send_held_frame(bool is_idle_turn) noexcept {
  if (is_idle_turn) faults_->note_idle_turn();
  const std::span<const std::byte> frame = faults_->due();
  if (frame.empty()) return;
  const bool was_for_link = held_.route.ring == nullptr;
  if (!was_for_link) port_.route(held_.route, held_.path, held_.qp_number);
  if (was_for_link || held_.route.ring != nullptr)
    push_copy(held_.route, frame, held_.icrc_omitted);
  if (was_for_link) link_room_ = std::min(link_room_, link_burst_ - 1);  // so that it is flushed
  faults_->let_go();
  holds_frame_ = false;
}

void PacketWriter::flush_link(bool insists) noexcept { note_taken(port_.link().flush(insists)); }

// A port that is always a little behind must not hold the CQEs for ever.
void PacketWriter::note_taken(std::uint32_t taken) noexcept {
  const std::uint32_t left = port_.link().size();
  if (taken != 0) stuck_since_.reset();
  link_room_ = link_burst_ - std::min(left, link_burst_);
  backlog_ -= std::min(backlog_, taken);
  if (backlog_ == 0) deferred_.publish(after_backlog_);
  if (left == 0) return deferred_.publish(after_link_flush_);
  if (!after_backlog_.empty()) return;
  deferred_.move_all(after_link_flush_, after_backlog_);
  backlog_ = left;
}

void PacketWriter::complete_early(hw::CqeSource source) noexcept {
  flush(true);
  DeferredCompletions::List own;
  deferred_.move_of(source, after_backlog_, own);
  deferred_.move_of(source, after_link_flush_, own);
  deferred_.publish(own);
}

void PacketWriter::expire_backlog(Time now) noexcept {
  if (port_.link().size() == 0) return;
  if (!stuck_since_) stuck_since_ = now;
  if (now - *stuck_since_ < kLongestWait) return;
  const bool cqes_wait = !after_backlog_.empty() || !after_link_flush_.empty();
  stats_.add(Drop::congested, port_.link().keep_only([&](std::span<const std::byte> frame) {
    return cqes_wait && is_answer(frame);
  }));
  backlog_ = port_.link().size();
  stuck_since_.reset();
  note_taken(0);
}

}  // namespace manaq::softnic
