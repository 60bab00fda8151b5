#pragma once

#include <cstdint>
#include <memory>

#include "base/pinned.hpp"
#include "driver/control/context.hpp"
#include "driver/queues/completion_queue.hpp"

namespace manaq::driver {

class CompletionQueue : Pinned {
 public:
  CompletionQueue(std::shared_ptr<Context> context, std::uint32_t min_entries);

  void arm() noexcept;

  [[nodiscard]] Context& context() const noexcept { return *context_; }
  [[nodiscard]] hw::CqHandle handle() const noexcept { return created_.cq; }
  [[nodiscard]] queues::CompletionQueue& queue() noexcept { return queue_; }

 private:
  [[nodiscard]] hw::CreateCq::Response create() const;

  std::shared_ptr<Context> context_;
  Quota::Share share_;
  DmaMemory memory_;
  hw::CreateCq::Response created_;
  Held<hw::DestroyCq> held_;
  queues::CompletionQueue queue_;
};

}  // namespace manaq::driver
