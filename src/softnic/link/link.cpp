#include "softnic/link/link.hpp"

#include <algorithm>

namespace manaq::softnic {
namespace {

// Hands its frames to the link one by one, and drops what that does not take.
class PlainQueue final : public LinkQueue {
 public:
  PlainQueue(Link& link, QueueIndex index)
      : link_(link),
        index_(index),
        slot_bytes_(frame_bytes(link.mtu()) + kFrameSlackBytes),
        slots_(bus::Pages::anonymous(kCapacity * slot_bytes_)) {}

 private:
  std::uint32_t stock(std::span<Buffer> empty) noexcept override {
    std::size_t slot = kCapacity - empty.size();
    for (Buffer& buffer : empty) buffer.data = &slots_.bytes()[slot++ * slot_bytes_];
    return static_cast<std::uint32_t>(empty.size());
  }
  std::uint32_t send(std::span<const Buffer> frames, std::span<const Buffer> /*unused*/,
                     bool /*insists*/) noexcept override {
    for (const Buffer& buffer : frames) {
      if (!link_.send(index_, buffer.frame())) link_.count_dropped(1);
    }
    return static_cast<std::uint32_t>(frames.size());
  }

  Link& link_;
  QueueIndex index_;
  std::size_t slot_bytes_;
  bus::Pages slots_;
};

}  // namespace

std::uint32_t LinkQueue::flush(bool insists) noexcept {
  const std::uint32_t taken = send(held().first(count_), held().subspan(count_), insists);
  std::shift_left(buffers_.begin(), buffers_.begin() + count_, taken);
  stocked_ = count_ -= taken;
  return taken;
}

Link::Link(std::uint32_t mtu, const MacAddress& mac)
    : Link(mtu, mac, bus::Pages::anonymous(sizeof(Directory))) {}

std::unique_ptr<LinkQueue> Link::make_queue(QueueIndex index) {
  return std::make_unique<PlainQueue>(*this, index);
}

}  // namespace manaq::softnic
