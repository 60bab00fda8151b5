#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/immovable.hpp"
#include "hw/entries.hpp"
#include "hw/messages.hpp"
#include "softnic/queues/rings.hpp"

namespace manaq::softnic {

// Raises an MSI-X vector. Any thread may call it.
using Interrupt = std::function<void(std::uint32_t vector)>;

// Any thread may use an EQ. Events are rare, or end in a system call anyway, so it takes a lock.
class EventQueue : Immovable {
 public:
  EventQueue(RingMemory memory, hw::DoorbellPageId page, std::uint32_t vector,
             const Interrupt& interrupt) noexcept
      : writer_(std::move(memory), true), page_(page), vector_(vector), interrupt_(interrupt) {}

  [[nodiscard]] hw::DoorbellPageId page() const noexcept { return page_; }

  [[gnu::noinline]] void push(hw::EqeType type, std::uint32_t value) noexcept {
    const std::scoped_lock lock(mutex_);
    if (writer_.push(raw(type), [&](hw::Eqe& slot) { slot.value = value; })) interrupt_(vector_);
  }

  // For one that a driver can do without. An overflow would cost it the device.
  void offer(hw::EqeType type, std::uint32_t value) noexcept {
    constexpr std::uint32_t kMostBetweenDoorbells = 512;
    if (offered_++ < kMostBetweenDoorbells) push(type, value);
  }

  void ring(std::uint64_t doorbell) noexcept {
    offered_ = 0;
    const std::scoped_lock lock(mutex_);
    if (writer_.ring(doorbell)) interrupt_(vector_);
  }

 private:
  std::mutex mutex_;
  EntryWriter<hw::Eqe> writer_;
  std::atomic<std::uint32_t> offered_ = 0;
  hw::DoorbellPageId page_;
  std::uint32_t vector_;
  const Interrupt& interrupt_;
};

// What an RDMA CQE says, as in hw::Cqe. That is too large for the compiler to keep in registers.
struct CqeFields {
  std::uint32_t kind = 0;
  std::uint32_t value = 0;
  std::uint32_t sequence = 0;
  std::uint32_t immediate = 0;
  std::uint32_t position = 0;
};

// A CQ belongs to the thread of its doorbell page.
class CompletionQueue : Immovable {
 public:
  struct Identity {
    hw::QueueId id;
    hw::DoorbellPageId page;
    std::shared_ptr<EventQueue> events;  // null if it raises none
  };

  CompletionQueue(RingMemory memory, Identity identity, bool armed) noexcept
      : writer_(std::move(memory), armed), identity_(std::move(identity)) {}

  [[nodiscard]] hw::QueueId id() const noexcept { return identity_.id; }
  [[nodiscard]] hw::DoorbellPageId page() const noexcept { return identity_.page; }

  // An RDMA CQE has nothing in `rest`, which stays as the driver zeroed it.
  void push(hw::CqeSource source, const CqeFields& cqe) noexcept {
    write(source, [&](hw::Cqe& slot) {
      slot.kind = cqe.kind;
      slot.value = cqe.value;
      slot.sequence = cqe.sequence;
      slot.immediate = cqe.immediate;
      slot.position = cqe.position;
    });
  }
  // For the channel's and the Ethernet device's own formats.
  template <class Format>
  void push_whole(hw::CqeSource source, const Format& cqe) noexcept {
    static_assert(sizeof cqe == sizeof(hw::Cqe));
    write(source, [&](hw::Cqe& slot) {
      std::ranges::copy(bytes_of(cqe).first(offsetof(hw::Cqe, tag)),
                        writable_bytes_of(slot).begin());
    });
  }

  void ring(std::uint64_t doorbell) noexcept {
    if (writer_.ring(doorbell)) notify();
  }

 private:
  template <class Fill>
  void write(hw::CqeSource source, Fill fill) noexcept {
    if (writer_.push(raw(source), fill)) [[unlikely]]
      notify();
  }

  void notify() const noexcept {
    if (identity_.events != nullptr) identity_.events->push(hw::EqeType::completion, raw(id()));
  }

  EntryWriter<hw::Cqe> writer_;
  Identity identity_;
};

}  // namespace manaq::softnic
