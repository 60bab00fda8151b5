#include "softnic/transport/multicast.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "base/addresses.hpp"
#include "softnic/memory/command_error.hpp"
#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {

bool Multicast::post(std::span<const std::byte> frame, bool is_outgoing) noexcept {
  constexpr std::size_t kMostFrames = 256;
  const std::scoped_lock lock(mutex_);
  if (frames_.size() == kMostFrames) return false;
  try {
    frames_.push_back({{frame.begin(), frame.end()}, is_outgoing});
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

void Multicast::attach(const IpAddress& group, QueuePair& qp) {
  require(qp.kind() == hw::QpKind::ud && is_multicast(group), "that is no UD QP, or no group");
  require(groups_.size() < hw::extension::kMaxGroups || groups_.contains(group),
          "there is no room for another group");
  std::vector<QueuePair*>& members = groups_[group];
  if (std::ranges::count(members, &qp) != 0) return;
  require(members.size() < hw::extension::kMaxQpsPerGroup, "the group is full");
  members.push_back(&qp);
  has_members_ = true;
}

void Multicast::detach(const IpAddress& group, QueuePair& qp) {
  const auto found = groups_.find(group);
  require(found != groups_.end() && std::erase(found->second, &qp) != 0, "it is not in the group");
  if (found->second.empty()) groups_.erase(found);
  has_members_ = !groups_.empty();
}

void Multicast::forget(QueuePair& qp) noexcept {
  if (qp.kind() != hw::QpKind::ud) return;
  for (auto group = groups_.begin(); group != groups_.end();) {
    std::erase(group->second, &qp);
    group = group->second.empty() ? groups_.erase(group) : std::next(group);
  }
  has_members_ = !groups_.empty();
}

std::vector<Multicast::Frame> Multicast::take_frames() noexcept {
  const std::scoped_lock lock(mutex_);
  return std::exchange(frames_, {});
}

// Linux: rxe_rcv_mcast_pkt, in rxe_recv.c.
bool Multicast::deliver(std::span<const std::byte> frame) const noexcept {
  using enum wire::IpVersion;
  wire::Packet packet{};
  const auto parse = wire::is_roce<v4>(frame) ? wire::parse<v4> : wire::parse<v6>;
  if (parse(frame, frame.data(), false, packet) || packet.qp_number != hw::kMulticastQpn)
    return false;
  const auto group = groups_.find(packet.destination());
  if (group == groups_.end()) return false;
  for (QueuePair* member : group->second) {
    if (!member->receive(packet)) continue;
    member->scheduler().stats().add(Counter::rx_packets);
    member->scheduler().stats().add(Counter::rx_bytes, frame.size());
  }
  return true;
}

}  // namespace manaq::softnic
