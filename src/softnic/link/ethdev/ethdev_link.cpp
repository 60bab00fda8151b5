#include "softnic/link/ethdev/ethdev_link.hpp"

#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "base/race_annotations.hpp"
#include "softnic/link/ethdev/ethdev_port.hpp"
#include "softnic/link/ethdev/frame_ring.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic {
namespace {

// A port does not steer by QP number, and a fixed reader would stall the other engines whenever its
// thread computed. So whichever engine finds the port free serves it, and passes frames on.
class EthdevLink final : public Link {
 public:
  EthdevLink(std::unique_ptr<EthdevPort> port, const Config& config)
      : Link(port->mtu(), config.adapter.mac.value_or(port->mac())),
        port_(std::move(port)),
        transmitting_(port_->queues()) {}

  [[nodiscard]] bool needs_polling() const noexcept override { return true; }
  [[nodiscard]] bool is_up() const noexcept override { return port_->link_up(); }
  [[nodiscard]] std::uint64_t dropped() const noexcept override {
    return Link::dropped() + port_->dropped();
  }
  [[nodiscard]] std::unique_ptr<LinkQueue> make_queue(QueueIndex index) override;
  [[nodiscard]] int event_fd() const noexcept override {
    return port_->interrupts() != nullptr ? port_->interrupts()->descriptor() : -1;
  }
  bool serve() noexcept override {
    if (port_->interrupts() != nullptr) port_->interrupts()->disarm();
    return false;
  }

 private:
  class Queue;

  struct alignas(kCacheLineBytes) Lock : std::atomic<bool> {};
  // The use of a queue for one scope, if nobody else has it.
  class Claim : manaq::Immovable {
   public:
    Claim(Lock& lock, bool insists) noexcept : taken_(lock) {
      while (!(granted_ = !taken_.exchange(true, std::memory_order_acquire)) && insists)
        std::this_thread::yield();
    }
    ~Claim() {
      if (granted_) taken_.store(false, std::memory_order_release);
    }
    explicit operator bool() const noexcept { return granted_; }

   private:
    std::atomic<bool>& taken_;
    bool granted_ = false;
  };

  std::unique_ptr<EthdevPort> port_;
  std::array<std::unique_ptr<FrameRing>, Directory::kQueues> inboxes_;
  std::size_t queues_ = 0;
  std::vector<Lock> transmitting_;
  Lock receiving_;
};

class EthdevLink::Queue final : public LinkQueue {
 public:
  Queue(EthdevLink& link, QueueIndex index) noexcept
      : link_(link),
        pool_(link.port_->pool().get()),
        inbox_(*link.inboxes_[index]),
        transmit_queue_(static_cast<std::uint16_t>(index % link.port_->queues())) {}
  ~Queue() override {
    free(held());
    free(std::span(received_).first(received_count_));
  }

  std::span<const RxFrame> receive(bool from_link) noexcept override {
    free(std::span(received_).first(received_count_));
    Burst burst;  // NOLINT(*-member-init): what is used is filled
    received_count_ = from_link ? read_port(burst) : 0;
    if (received_count_ == 0 && !inbox_.empty()) received_count_ = inbox_.take(burst);
    std::ranges::transform(std::span(burst).first(received_count_), received_.begin(), buffer_of);
    for (std::size_t i = 0; i < received_count_; ++i) frames_[i] = {received_[i].frame()};
    return std::span(frames_).first(received_count_);
  }

  // A frame that came before the port was armed raises no interrupt.
  bool sleep(Sleeper /*sleeper*/) noexcept override {
    if (link_.port_->interrupts() == nullptr) return true;
    link_.port_->interrupts()->arm();
    Burst burst;  // NOLINT(*-member-init): what is used is filled
    const std::span<rte_mbuf*> ours = std::span(burst).first(read_port(burst));
    pass_on(inbox_, ours);
    return skips_ != 0 && inbox_.empty();
  }

 private:
  using Burst = std::array<rte_mbuf*, kBurst>;
  // Each look at a shared port moves a cache line between cores. So an engine that has other frames
  // to deal with leaves a quiet one alone for a few polls.
  static constexpr std::uint32_t kSkipsOfQuietPort = 7;
  static constexpr std::uint32_t kBuffersAtOnce = 8;

  static Buffer buffer_of(rte_mbuf* frame) noexcept {
    return {rte_pktmbuf_mtod(frame, std::byte*), frame, frame->data_len};
  }
  static rte_mbuf* mbuf_of(const Buffer& buffer) noexcept {
    return static_cast<rte_mbuf*>(buffer.handle);
  }
  void free(std::span<const Buffer> buffers) const noexcept {
    if (buffers.empty()) return;
    std::array<rte_mbuf*, kCapacity> frames;  // NOLINT(*-member-init): what is used is filled
    std::ranges::transform(buffers, frames.begin(), mbuf_of);
    annotate_release(pool_);
    rte_pktmbuf_free_bulk(frames.data(), static_cast<unsigned>(buffers.size()));
  }

  // What is for nobody is ours to count.
  [[nodiscard]] FrameRing& inbox_for(rte_mbuf* frame) const noexcept {
    const std::span<const std::byte> bytes = buffer_of(frame).frame();
    const std::optional<wire::IpVersion> version = wire::roce_version(bytes);
    if (!version) return inbox_;
    const std::optional<QueueIndex> owner =
        link_.directory().queue_of(wire::qp_number_of(bytes, *version));
    return owner ? *link_.inboxes_[*owner] : inbox_;
  }

  void pass_on(FrameRing& inbox, std::span<rte_mbuf*> frames) const noexcept {
    const std::span<rte_mbuf*> refused = frames.subspan(inbox.put(frames));
    link_.count_dropped(refused.size());
    rte_pktmbuf_free_bulk(refused.data(), static_cast<unsigned>(refused.size()));
  }

  // Returns how many frames it leaves in `burst`: none, unless all are ours and none is older.
  [[nodiscard]] std::size_t read_port(Burst& burst) noexcept {
    if (skips_ != 0 && !inbox_.empty()) {
      --skips_;
      return 0;
    }
    const Claim claim(link_.receiving_, false);
    if (!claim) return 0;
    std::span<rte_mbuf*> frames = std::span(burst).first(link_.port_->receive(burst));
    skips_ = frames.empty() ? kSkipsOfQuietPort : 0;
    if (frames.empty()) return 0;
    const auto run_for = [&](const FrameRing& inbox) {
      const auto is_for_it = [&](rte_mbuf* frame) { return &inbox_for(frame) == &inbox; };
      return std::span(frames.begin(), std::ranges::find_if_not(frames, is_for_it));
    };
    if (inbox_.empty() && run_for(inbox_).size() == frames.size()) return frames.size();
    while (!frames.empty()) {
      FrameRing& inbox = inbox_for(frames.front());
      const std::span<rte_mbuf*> run = run_for(inbox);
      pass_on(inbox, run);
      frames = frames.subspan(run.size());
    }
    return 0;
  }

  std::uint32_t stock(std::span<Buffer> empty) noexcept override {
    std::array<rte_mbuf*, kBuffersAtOnce> frames;  // NOLINT(*-member-init): the pool fills it
    auto count = static_cast<std::uint32_t>(std::min(empty.size(), frames.size()));
    while (count != 0 && rte_pktmbuf_alloc_bulk(&pool_, frames.data(), count) != 0) count /= 2;
    annotate_acquire(pool_);
    std::ranges::transform(std::span(frames).first(count), empty.begin(), buffer_of);
    return count;
  }

  std::uint32_t send(std::span<const Buffer> frames, std::span<const Buffer> unused,
                     bool insists) noexcept override {
    std::array<rte_mbuf*, kCapacity> burst;  // NOLINT(*-member-init): what is used is filled
    std::ranges::transform(frames, burst.begin(), [](const Buffer& buffer) {
      rte_mbuf* frame = mbuf_of(buffer);
      frame->pkt_len = frame->data_len = static_cast<std::uint16_t>(buffer.bytes);
      return frame;
    });
    free(unused);
    const Claim claim(link_.transmitting_[transmit_queue_], insists);
    if (!claim) return 0;
    return static_cast<std::uint32_t>(
        link_.port_->transmit(std::span(burst).first(frames.size()), transmit_queue_));
  }

  EthdevLink& link_;
  rte_mempool& pool_;
  FrameRing& inbox_;
  std::uint16_t transmit_queue_;
  std::uint32_t skips_ = 0;
  std::size_t received_count_ = 0;
  std::array<Buffer, kBurst> received_{};
  std::array<RxFrame, kBurst> frames_;
};

std::unique_ptr<LinkQueue> EthdevLink::make_queue(QueueIndex index) {
  inboxes_[index] = std::make_unique<FrameRing>();
  port_->pool().share_among(++queues_);
  return std::make_unique<Queue>(*this, index);
}

}  // namespace

std::unique_ptr<Link> open_ethdev_link(const Config& config, std::span<const IpAddress> claimed) {
  const std::uint32_t workers = config.workers.count.value_or(rte_lcore_count());
  auto port = std::make_unique<EthdevPort>(config.port, config.adapter.mtu,
                                           static_cast<std::uint16_t>(workers));
  for (const IpAddress& address : claimed) port->claim(address);
  return std::make_unique<EthdevLink>(std::move(port), config);
}

}  // namespace manaq::softnic
