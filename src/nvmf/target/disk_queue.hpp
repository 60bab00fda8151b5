#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/worker.hpp"
#include "nvmf/target/io_threads.hpp"
#include "nvmf/target/work.hpp"

struct io_uring;

namespace manaq::nvmf::target {

// One worker's way to files and block devices. It reaps and submits in each turn.
class DiskQueue : public std::enable_shared_from_this<DiskQueue>, Immovable {
 public:
  // Whether this process may use io_uring. If not, all I/O goes to the threads.
  [[nodiscard]] static bool has_ring() { return open_ring() != nullptr; }

  DiskQueue(Worker& worker, std::shared_ptr<IoThreads> threads) noexcept
      : worker_(worker), threads_(std::move(threads)) {}

  // The job ends in a later poll, and must stay until then. Throws Error.
  void start(Job& job);

 private:
  struct CloseRing {
    void operator()(io_uring* ring) const noexcept;
  };
  using Ring = std::unique_ptr<io_uring, CloseRing>;

  static Ring open_ring();
  [[nodiscard]] bool is_busy() const noexcept {
    return in_ring_ != 0 || in_threads_ != 0 || !waiting_.empty();
  }
  bool poll();
  void reap();
  void collect();
  void advance(Job& job);
  void conclude(Job& job, int result);
  void recover(Job& job, int error);
  void abandon();

  Worker& worker_;
  Ring ring_;
  std::uint32_t in_ring_ = 0;
  std::shared_ptr<IoThreads> threads_;
  IoThreads::Inbox inbox_;
  std::vector<IoThreads::Outcome> outcomes_;
  std::uint32_t in_threads_ = 0;
  std::deque<Job*> waiting_;
  std::optional<Poller> poller_;  // from the first job on
};

// What all images of a target share.
class Disks {
 public:
  explicit Disks(std::size_t workers) : queues_(workers) {}

  // On that worker's thread. It lasts while somebody there holds it.
  [[nodiscard]] std::shared_ptr<DiskQueue> queue_of(Worker& worker);
  // Starts the threads, if the image needs them. Throws Error.
  void prepare_for(const Image& image);

 private:
  std::shared_ptr<IoThreads> threads_ = std::make_shared<IoThreads>();
  std::vector<std::weak_ptr<DiskQueue>> queues_;  // by worker
};

}  // namespace manaq::nvmf::target
