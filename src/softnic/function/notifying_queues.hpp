#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/pinned.hpp"
#include "hw/entries.hpp"
#include "hw/messages.hpp"
#include "softnic/function/rings.hpp"

namespace manaq::softnic {

// Raises an MSI-X vector. Any thread may call it.
using Interrupt = std::function<void(std::uint32_t vector)>;

// Any thread may use an EQ. Events are rare, or end in a system call anyway, so it takes a lock.
class EventQueue : Pinned {
 public:
  EventQueue(RingMemory memory, hw::DoorbellPageId page, std::uint32_t vector, const Interrupt& interrupt) noexcept
      : writer_(std::move(memory), true), page_(page), vector_(vector), interrupt_(interrupt) {}

  [[nodiscard]] hw::DoorbellPageId page() const noexcept { return page_; }

  [[gnu::noinline]] void push(hw::EqeType type, std::uint32_t value) noexcept {
    const std::scoped_lock lock(mutex_);
    if (writer_.push({.value = value, .rest = {}, .tag = raw(type)})) interrupt_(vector_);
  }

  void ring(std::uint64_t doorbell) noexcept {
    const std::scoped_lock lock(mutex_);
    if (writer_.ring(doorbell)) interrupt_(vector_);
  }

 private:
  std::mutex mutex_;
  EntryWriter<hw::Eqe> writer_;
  hw::DoorbellPageId page_;
  std::uint32_t vector_;
  const Interrupt& interrupt_;
};

// A CQ belongs to the thread of its doorbell page.
class CompletionQueue : Pinned {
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

  void push(hw::CqeSource source, hw::Cqe cqe) noexcept {
    cqe.tag = raw(source);
    if (writer_.push(cqe)) [[unlikely]] notify();
  }

  void ring(std::uint64_t doorbell) noexcept {
    if (writer_.ring(doorbell)) notify();
  }

 private:
  void notify() const noexcept {
    if (identity_.events != nullptr) identity_.events->push(hw::EqeType::completion, raw(id()));
  }

  EntryWriter<hw::Cqe> writer_;
  Identity identity_;
};

}  // namespace manaq::softnic
