#pragma once

#include <cstdint>

#include "base/immovable.hpp"
#include "driver/gdma/function.hpp"
#include "driver/objects/dma_memory.hpp"
#include "driver/queues/entry_reader.hpp"

namespace manaq::driver {

// An EQ of one of the function's devices, on that device's doorbell page as Linux's are.
class EventQueue : Immovable {
 public:
  EventQueue(const Registration& device, std::uint32_t vector);
  ~EventQueue();

  [[nodiscard]] hw::QueueId id() const noexcept { return held_->id; }
  [[nodiscard]] queues::EqReader& reader() noexcept { return reader_; }
  // Drops the unread events, also after an overflow.
  void discard() noexcept;

 private:
  hw::QueueId create(std::uint32_t vector);
  void test();

  const Registration& device_;
  DmaMemory memory_;
  Held<hw::DisableQueue> held_;
  queues::EqReader reader_;
};

// Calls `visit` with the type and the value of each unread event, and asks for an interrupt at the
// next. Returns false if events were lost.
template <class Visitor>
bool read_events(queues::EqReader& reader, Visitor visit) {
  bool any = false;
  for (; const hw::Eqe* entry = reader.peek(); any = true) {
    const hw::Eqe event = *entry;
    reader.pop();
    visit(static_cast<hw::EqeType>(hw::eqe::Type::of(event.tag)), event.value);
  }
  if (any) reader.arm();
  return !reader.overflowed();
}

}  // namespace manaq::driver
