#include "softnic/link/port.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "softnic/link/socket_pair.hpp"

namespace manaq::softnic {
namespace {

constexpr PeerId kSelf{1};
// Each takes three descriptors, of which a process often has only 1,024.
constexpr QueueIndex kQueuesWithWakeSockets = 64;
constexpr std::size_t kMostWakeSocketsOfPeers = 128;
constexpr auto kLongestWaitForRing = std::chrono::milliseconds(200);

}  // namespace

Port::Port(std::unique_ptr<Link> link, Icrc icrc)
    : link_(std::move(link)),
      wants_icrc_(icrc == Icrc::always),
      bell_(socket_pair()),
      self_(link_->mac(), link_->directory(), bell_[1].get(), wants_icrc_),
      last_peer_(raw(kSelf)) {
  self_.id = kSelf;
}

void Port::start(Engines& engines) {
  engines_ = &engines;
  link_->start(*this);
}

void Port::ask_for_service() noexcept {
  wants_service_ = true;
  wake(bell_[1].get());
}

Peer* Port::peer_on(const wire::HeaderTemplate& path, std::uint32_t qp_number) noexcept {
  if (link_->uses_host_sockets())
    return path.is_local() ? owner_of(Directory::block_of(qp_number)) : nullptr;
  if (path.is_local()) return &self_;
  const MacAddress mac = path.destination_mac();
  const auto found = peers_.lower_bound(mac);
  return found != peers_.end() && found->first == mac ? found->second.get() : nullptr;
}

Peer* Port::owner_of(std::uint32_t block) noexcept {
  if (self_.directory.blocks.has(block)) return &self_;
  for (const auto& [mac, peer] : peers_) {
    if (peer->directory.blocks.has(block)) return peer.get();
  }
  return nullptr;
}

PortQueue& Port::queue(QueueIndex index) {
  auto found = queues_.find(index);
  if (found == queues_.end())
    found = queues_.try_emplace(index, *this, index, link_->make_queue(index)).first;
  if (!found->second.has_writer({kSelf, index})) make_ring(found->second, self_, index);
  return found->second;
}

int Port::wake_socket_of(QueueIndex index) {
  if (link_->local_link() == nullptr || index >= kQueuesWithWakeSockets) return -1;
  int socket = -1;
  engines_->pause([&] {
    socket = queue(index).make_wake_socket();
    if (self_.wake_sockets.contains(index)) return;
    Descriptor copy(fcntl(queue(index).wake_socket(), F_DUPFD_CLOEXEC, 0));
    if (!copy) fail_with_errno("create a socket");
    self_.wake_sockets.emplace(index, std::move(copy));
  });
  return socket;
}

void Port::make_ring(PortQueue& from, Peer& peer, QueueIndex to) {
  const bool is_local = &peer == &self_;
  const auto memory =
      std::make_shared<bus::Pages>(is_local ? bus::Pages::anonymous(ring::kMappedBytes)
                                            : link_->open_ring(peer.id, from.index(), to));
  auto ring = std::make_unique<TxRing>(memory, peer, to, !wants_icrc_ && !peer.wants_icrc);
  const auto attach = [&] {
    if (is_local)
      queues_.at(to).add_reader(
          {RingReader(memory->bytes().data()), &self_, true, from.index(), memory});
    from.add_writer(std::move(ring));
  };
  // A queue's ring to itself is made with it.
  if (is_local && to == from.index()) return attach();
  engines_->pause(attach);
}

void Port::prepare(PortQueue& queue, const wire::HeaderTemplate& path, std::uint32_t qp_number) {
  Peer* peer = peer_on(path, qp_number);
  if (peer == nullptr) return;
  const std::optional<QueueIndex> to = peer->directory.queue_of(qp_number);
  if (to && !queue.has_writer({peer->id, *to})) make_ring(queue, *peer, *to);
}

void Port::prepare_datagrams(PortQueue& queue) {
  constexpr std::size_t kMostQueues = 16;
  if (with_datagrams_.size() == kMostQueues || std::ranges::count(with_datagrams_, &queue) != 0)
    return;
  for (PortQueue* other : with_datagrams_) {
    for (const auto& [from, to] : {std::pair(&queue, other), {other, &queue}}) {
      if (!from->has_writer({kSelf, to->index()})) make_ring(*from, self_, to->index());
    }
  }
  with_datagrams_.push_back(&queue);
}

void Port::make_wanted_ring(PortQueue& queue) {
  const std::optional<PortQueue::Target> target = queue.wanted();
  if (!target) return;
  const auto to = static_cast<QueueIndex>(target->queue);
  const auto entry =
      std::ranges::find(peers_, target->peer, [](const auto& one) { return one.second->id; });
  Peer* peer = entry != peers_.end() ? entry->second.get() : nullptr;
  if (target->peer == kSelf) peer = &self_;
  if (peer != nullptr && !queue.has_writer(*target)) make_ring(queue, *peer, to);
  queue.forget_wanted();
}

bool Port::serve() noexcept {
  std::array<std::byte, 1024> bytes;  // NOLINT(*-member-init): nothing reads it
  const bool rung = recv(bell_[0].get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0;
  const bool called = link_->serve();
  serve_requests();
  return rung || called;
}

void Port::serve_requests() noexcept {
  if (!wants_service_.exchange(false)) return;
  engines_->serve_groups();
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    const Peer& peer = *entry++->second;
    if (peer.broke_a_ring) link_->expel(peer.id);
  }
  try {
    for (auto& [index, queue] : queues_) make_wanted_ring(queue);
    short_since_.reset();
    lacks_rings_ = false;
  } catch (const std::exception& error) {
    wants_service_ = true;  // with no bell: an engine whose frames wait is looked at again
    const auto now = std::chrono::steady_clock::now();
    if (!short_since_) log::warning("a peer cannot be reached: {}", error.what());
    short_since_ = short_since_.value_or(now);
    lacks_rings_ = now - *short_since_ > kLongestWaitForRing;
    return;
  }
  // What waited for a ring leaves now, as it would have at its doorbell.
  engines_->pause([this] {
    for (auto& [index, queue] : queues_) queue.shrink_idle_rings();
    engines_->drain();
  });
}

void Port::forget_routes() noexcept {
  for (auto& [index, queue] : queues_) queue.forget_routes();
}

Peer& Port::add_peer(std::unique_ptr<Peer> peer) {
  Peer& added = *peer;
  added.id = PeerId{++last_peer_};
  engines_->pause([&] {
    peers_.emplace(added.mac, std::move(peer));
    forget_routes();
  });
  return added;
}

int Port::add_ring_from(Peer& peer, QueueIndex from, QueueIndex to, bus::Pages memory) {
  const auto found = queues_.find(to);
  const auto shared = std::make_shared<bus::Pages>(std::move(memory));
  engines_->pause([&] {  // a running engine reorders its readers
    if (found == queues_.end() || found->second.has_reader(peer, from)) {
      throw Error(std::errc::protocol_error,
                  {.action = "take a ring", .cause = "it is for no queue, or is there already"});
    }
    found->second.add_reader({RingReader(shared->bytes().data()), &peer, false, from, shared});
    engines_->drain();  // its owner may have been woken before it had the ring
  });
  return found->second.wake_socket();
}

void Port::add_wake_socket(Peer& peer, QueueIndex queue, Descriptor socket) {
  std::size_t kept = 0;
  for (const auto& [mac, each] : peers_) kept += each->wake_sockets.size();
  if (kept >= kMostWakeSocketsOfPeers) return;
  engines_->pause([&] { peer.wake_sockets.try_emplace(queue, std::move(socket)); });
}

// Its last frames matter: they are the acknowledgements that let us finish too. What answers them
// goes nowhere, and so needs no room.
void Port::remove_peer(Peer& peer) noexcept {
  engines_->pause([&] {
    peer.has_left = true;
    forget_routes();
    engines_->drain();
    engines_->hurry();
    for (auto& [index, queue] : queues_) queue.remove_rings_of(peer);
    std::erase_if(peers_, [&](const auto& entry) { return entry.second.get() == &peer; });
    engines_->drain();
  });
}

void Port::give_up_on(PeerId peer) noexcept {
  engines_->pause([&] { engines_->give_up_on(peer); });
}

}  // namespace manaq::softnic
