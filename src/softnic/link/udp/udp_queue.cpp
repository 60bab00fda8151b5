#include "softnic/link/udp/udp_queue.hpp"

#include <algorithm>
#include <random>

#include "wire/packet.hpp"

namespace manaq::softnic::udp {
namespace {

constexpr std::uint32_t kGroupsPerBlock = Directory::kQpNumbersPerBlock / hw::kIdsPerQp;

}  // namespace

Queue::Queue(const Surroundings& surroundings)
    : around_(surroundings),
      sender_(around_.link, around_.interface, static_cast<int>(around_.buffer_bytes)),
      inbox_(around_.link.mac()),
      last_group_(std::random_device()() % kGroupsPerBlock) {
  const std::size_t slot_bytes =
      round_up(frame_bytes(around_.link.mtu()) + kFrameSlackBytes, kCacheLineBytes);
  slots_ = bus::Pages::anonymous(kCapacity * slot_bytes);
  for (std::size_t i = kCapacity; i-- != 0;) free_slots_.push_back(&slots_.bytes()[i * slot_bytes]);
  around_.adapters_epoll.add(sockets_.get(), 0);
}

void Queue::add(Block block) {
  // What was sent to its last owner.
  for (int left = 1 << 16; left != 0 && recv(block.socket, nullptr, 0, MSG_DONTWAIT) >= 0;) --left;
  block.earlier_drops = SocketUse::of(block.socket).drops;
  blocks_.reserve(blocks_.size() + 1);
  sockets_.add(block.socket);
  around_.link.directory().blocks.set(block.number);
  blocks_.push_back(std::move(block));
}

std::optional<std::uint32_t> Queue::free_qp_group(const Link::IsFree& is_free) noexcept {
  const auto groups = static_cast<std::uint32_t>(blocks_.size()) * kGroupsPerBlock;
  for (std::uint32_t tried = 0; tried != groups; ++tried) {
    last_group_ = (last_group_ + 1) % groups;
    const std::uint32_t group = blocks_[last_group_ / kGroupsPerBlock].number * kGroupsPerBlock +
                                last_group_ % kGroupsPerBlock;
    if (is_free(group)) return group;
  }
  return std::nullopt;
}

void Queue::shed(std::uint32_t number, const Link::IsFree& is_free) noexcept {
  const auto block = std::ranges::find(blocks_, number, &Block::number);
  if (block == blocks_.end() || blocks_.size() == 1) return;
  for (std::uint32_t group = 0; group != kGroupsPerBlock; ++group) {
    if (!is_free(number * kGroupsPerBlock + group)) return;
  }
  past_overruns_ += SocketUse::of(block->socket).drops - block->earlier_drops;
  around_.link.directory().blocks.clear(number);
  sockets_.remove(block->socket);
  blocks_.erase(block);
}

std::uint64_t Queue::overruns() const noexcept {
  std::uint64_t sum = past_overruns_;
  for (const Block& block : blocks_) sum += SocketUse::of(block.socket).drops - block.earlier_drops;
  return sum;
}

int Queue::next_readable() const noexcept {
  epoll_event event{};
  return sockets_.ready({&event, 1}).empty() ? -1 : event.data.fd;
}

std::span<const RxFrame> Queue::receive(bool /*from_link*/) noexcept {
  if (inbox_.empty()) {
    if (blocks_.empty()) return {};
    const int socket = blocks_.size() == 1 ? blocks_.front().socket : next_readable();
    if (socket >= 0) inbox_.read(socket, around_.buffer_bytes);
    if (inbox_.empty()) return {};
    wake_owner_for(0);
  }
  std::size_t count = 0;
  for (; count != kBurst && !inbox_.empty(); inbox_.pop()) {
    if (const std::optional<RxFrame> frame = inbox_.frame(headers_[count])) {
      frames_[count++] = *frame;
    } else {
      around_.link.count_damaged();
    }
  }
  return std::span(frames_).first(count);
}

int Queue::owners_descriptor(int wake_socket) {
  if (!owners_epoll_) owners_epoll_.emplace();
  owners_epoll_->add(wake_socket);
  owners_epoll_->add(sockets_.get(), 0);
  return owners_epoll_->get();
}

void Queue::wake_owner_for(std::uint32_t events) noexcept {
  if (owners_epoll_ && std::exchange(owners_events_, events) != events)
    owners_epoll_->change(sockets_.get(), events);
}

// The owner waits for an edge, which a datagram that is there already need not make.
bool Queue::sleep(Sleeper sleeper) noexcept {
  if (sleeper == Sleeper::adapter) {
    around_.adapters_epoll.change(sockets_.get(), EPOLLIN | EPOLLONESHOT);
    return inbox_.empty();
  }
  wake_owner_for(EPOLLIN);
  return inbox_.empty() && next_readable() < 0;
}

std::uint32_t Queue::stock(std::span<Buffer> empty) noexcept {
  if (empty.empty()) return 0;
  empty.front().data = free_slots_.back();
  free_slots_.pop_back();
  return 1;
}

// Of the leading frames that leave the host. Returns how many those are.
std::size_t Queue::find_flows(std::span<const Buffer> frames) noexcept {
  std::size_t count = 0;
  for (const Buffer& frame : frames) {
    const std::optional<wire::IpVersion> version = wire::roce_version(frame.frame());
    if (!version) break;
    const Flow& flow = flows_[count] = Flow::of(frame.frame(), *version);
    if (load<MacAddress>(frame.data) == around_.link.mac() &&
        std::ranges::count(around_.addresses, flow.destination) != 0)
      break;
    ++count;
  }
  return count;
}

std::uint32_t Queue::send(std::span<const Buffer> frames, std::span<const Buffer> unused,
                          bool /*insists*/) noexcept {
  std::span<const Buffer> rest = frames;
  for (std::size_t sent = 1; !rest.empty() && sent != 0; rest = rest.subspan(sent)) {
    if (const std::size_t leaving = find_flows(rest); leaving != 0) {
      sent = sender_.send(rest.first(leaving), flows_);
    } else {
      const Buffer& frame = rest.front();
      sent = ::send(around_.to_own_host, frame.data, frame.bytes, MSG_DONTWAIT) >= 0 ? 1 : 0;
    }
  }
  const std::span<const Buffer> taken = frames.first(frames.size() - rest.size());
  for (const std::span<const Buffer> buffers : {unused, taken}) {
    for (const Buffer& buffer : buffers) free_slots_.push_back(buffer.data);
  }
  return static_cast<std::uint32_t>(taken.size());
}

}  // namespace manaq::softnic::udp
