#pragma once

#include <cstdint>

#include "base/psn.hpp"
#include "hw/faults.hpp"
#include "softnic/queues/rings.hpp"

namespace manaq::softnic {

class QueuePair;

// The queue of an RC queue pair that registers, binds and invalidates keys.
class MemoryQueue {
 public:
  MemoryQueue(QueuePair& qp, WorkQueue& requests) noexcept : qp_(qp), requests_(requests) {}

  [[nodiscard]] WorkQueue& requests() noexcept { return requests_; }
  [[nodiscard]] Psn next_number() const noexcept { return next_; }
  [[nodiscard]] bool has_done_before(Psn number) const noexcept {
    return !requests_.exists() || number <= next_;
  }

  // Carries out WQEs, up to one that waits for sends. The sends before `undone` are complete.
  void run(Psn undone) noexcept;
  // Writes a CQE if there is anything new to say.
  void report_progress() noexcept;
  void reset() noexcept;

 private:
  [[nodiscard]] hw::Fault execute(const hw::SendWqe& wqe) const noexcept;

  QueuePair& qp_;
  WorkQueue& requests_;
  Psn next_{1};
  Psn reported_{1};
};

}  // namespace manaq::softnic
