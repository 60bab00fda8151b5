#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/immovable.hpp"
#include "driver/objects/context.hpp"
#include "driver/objects/dma_memory.hpp"
#include "driver/objects/memory.hpp"
#include "driver/queues/shared_receive_queue.hpp"
#include "manaq/queue_pair_options.hpp"

namespace manaq::driver {

// For a device with no shared receive queues of its own.
[[nodiscard]] Limits with_lent_receives(Limits limits) noexcept;

class SharedReceiveQueue : Immovable {
 public:
  SharedReceiveQueue(std::shared_ptr<ProtectionDomain> domain, std::shared_ptr<Context> context,
                     const SharedReceiveQueueOptions& options);

  void set_limit(std::uint32_t limit);
  [[nodiscard]] std::uint32_t limit();

  // What a queue pair with these options needs in order to use it. Throws Error.
  [[nodiscard]] QueuePairOptions for_member(QueuePairOptions options,
                                            const ProtectionDomain& domain,
                                            const Context& context) const;

  [[nodiscard]] Context& context() const noexcept { return *context_; }
  [[nodiscard]] const SharedReceiveQueueOptions& options() const noexcept { return options_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  // Null if its receives are lent.
  [[nodiscard]] const ControlPlane::Srq* created() const noexcept { return created_.get(); }
  [[nodiscard]] queues::SharedReceiveQueue& queue() noexcept { return queue_; }

 private:
  [[nodiscard]] SharedReceiveQueueOptions checked(SharedReceiveQueueOptions options) const;
  [[nodiscard]] queues::Ring create_on_device();

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<Context> context_;
  SharedReceiveQueueOptions options_;
  std::uint32_t number_;
  Quota::Share share_;
  std::optional<DmaMemory> memory_;
  std::unique_ptr<ControlPlane::Srq> created_;
  queues::SharedReceiveQueue queue_;
};

}  // namespace manaq::driver
