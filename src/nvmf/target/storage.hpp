#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "base/pinned.hpp"
#include "manaq/waiting.hpp"
#include "nvmf/status.hpp"
#include "nvmf/target/subsystem.hpp"

struct io_uring;
struct io_uring_sqe;

namespace manaq::nvmf::target {

// Work on a volume. Storage changes it as it goes: what is left, and what to do next.
struct Work {
  enum class Step : std::uint8_t {
    read,
    write,
    zero,  // which falls back on the next two
    zero_by_hole,
    zero_by_writing,
    deallocate,
    flush,
  };

  const Volume* volume = nullptr;
  Step step = Step::flush;
  bool durable = false;  // end with a flush
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::byte* data = nullptr;
  bool retried = false;
  Image::Ticket ticket = {};
};

struct Job {
  Work work;
  std::function<void(Code)> done;
};

// One worker's way to the volumes, for all that takes time. It reaps and submits in each turn.
class Storage : Pinned {
 public:
  // Throws Error if this process may not use io_uring.
  static void require_ring();

  explicit Storage(Worker& worker) noexcept : worker_(worker) {}

  // Call it before the first job on an image. Throws Error.
  void need_ring() {
    if (ring_ == nullptr) ring_ = open_ring();
  }
  // RAM can only be zeroed or deallocated. `done` is called later, and the job must stay until
  // then.
  void start(Job& job);
  // Ends every job now. It blocks for those that the kernel has.
  void abandon();

 private:
  struct CloseRing {
    void operator()(io_uring* ring) const noexcept;
  };
  using Ring = std::unique_ptr<io_uring, CloseRing>;

  static Ring open_ring();
  static void prepare(io_uring_sqe& entry, const Work& work) noexcept;
  bool poll();
  void reap();
  void advance(Job& job);
  void clear_ram(Job& job);
  void conclude(Job& job, int result);
  void recover(Job& job, int error);
  void finish(Job& job);

  Worker& worker_;
  Ring ring_;
  std::uint32_t in_ring_ = 0;
  std::deque<Job*> waiting_;
  std::optional<Poller> poller_;  // from the first job on
};

}  // namespace manaq::nvmf::target
