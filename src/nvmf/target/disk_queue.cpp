#include "nvmf/target/disk_queue.hpp"

#include <liburing.h>

#include <cerrno>
#include <utility>

#include "base/log.hpp"

namespace manaq::nvmf::target {
namespace {

using Step = Work::Step;

constexpr std::uint32_t kRingEntries = 512;
// Submitting takes microseconds a job. In small batches, the disk and the host work meanwhile, and
// what has ended is answered in between.
constexpr std::uint32_t kJobsPerTurn = 8;

bool moves_data(Step step) noexcept {
  return step == Step::read || step == Step::write || step == Step::zero_by_writing;
}

}  // namespace

void DiskQueue::CloseRing::operator()(io_uring* ring) const noexcept {
  io_uring_queue_exit(ring);
  std::default_delete<io_uring>()(ring);
}

DiskQueue::Ring DiskQueue::open_ring() {
  auto ring = std::make_unique<io_uring>();
  // The worker polls, so the kernel need not interrupt it. Linux has this since 5.19.
  int status = io_uring_queue_init(kRingEntries, ring.get(),
                                   IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG);
  if (status == -EINVAL) status = io_uring_queue_init(kRingEntries, ring.get(), 0);
  if (status != 0) return nullptr;
  Ring opened(ring.release());
  // A seccomp profile may allow the one call and not the other.
  return io_uring_get_events(opened.get()) >= 0 ? std::move(opened) : nullptr;
}

void DiskQueue::start(Job& job) {
  if (!poller_) {
    ring_ = open_ring();
    if (ring_ == nullptr) threads_->start();
    poller_.emplace(worker_, [this] { return is_busy() && poll(); });
  }
  if (job.work.step == Step::flush) job.work.ticket = job.work.image->ticket();
  waiting_.push_back(&job);
}

bool DiskQueue::poll() {
  const std::shared_ptr<DiskQueue> self = shared_from_this();  // a job may be its last holder
  if (worker_.stopping()) abandon();
  if (in_ring_ != 0) reap();
  if (in_threads_ != 0) collect();
  const std::uint32_t enough = in_ring_ + kJobsPerTurn;
  for (std::size_t left = waiting_.size(); left != 0 && in_ring_ != enough; --left) {
    Job& job = *waiting_.front();
    waiting_.pop_front();
    advance(job);
  }
  // What the kernel does not take now stays in the ring for the next turn.
  if (in_ring_ != 0 && io_uring_sq_ready(ring_.get()) != 0) {
    io_uring_submit(ring_.get());
    reap();  // what the page cache has is done already
  }
  return is_busy();
}

void DiskQueue::reap() {
  io_uring_cqe* entry = nullptr;
  while (io_uring_peek_cqe(ring_.get(), &entry) == 0) {
    Job& job = *static_cast<Job*>(io_uring_cqe_get_data(entry));
    const int result = entry->res;
    io_uring_cqe_seen(ring_.get(), entry);
    --in_ring_;
    conclude(job, result);
  }
}

void DiskQueue::collect() {
  threads_->collect(inbox_, outcomes_);
  for (const auto& [job, result] : outcomes_) {
    --in_threads_;
    conclude(*job, result);
  }
  outcomes_.clear();
}

void DiskQueue::advance(Job& job) {
  const Work& work = job.work;
  Image& image = *work.image;
  const bool flushes = work.step == Step::flush;
  if (flushes && image.has_synced(work.ticket)) return job.end(image.sync_error());
  if (in_ring_ == kRingEntries || (flushes && !image.begin_sync())) return waiting_.push_back(&job);
  if (ring_ == nullptr || work.is_discard()) {
    threads_->submit(job, inbox_);
    ++in_threads_;
    return;
  }
  io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
  work.prepare(*entry);
  io_uring_sqe_set_data(entry, &job);
  ++in_ring_;
}

void DiskQueue::conclude(Job& job, int result) {
  Work& work = job.work;
  if (work.step == Step::flush) {
    Image& image = *work.image;
    image.end_sync(-result);
    return job.end(image.sync_error());
  }
  if (result < 0) return recover(job, -result);
  if (!moves_data(work.step)) return job.end(0);
  if (result == 0) return recover(job, ENODATA);  // somebody has cut the file short

  const auto moved = static_cast<std::uint64_t>(result);
  work.bytes -= moved;
  if (work.bytes == 0) return job.end(0);
  work.offset += moved;
  if (work.data != nullptr) work.data += moved;
  waiting_.push_back(&job);
}

void DiskQueue::recover(Job& job, int error) {
  Work& work = job.work;
  Image& image = *work.image;
  const bool unsupported = error == EOPNOTSUPP || error == EINVAL;
  if (unsupported && work.step == Step::deallocate) return job.end(0);  // it is only a hint
  if (unsupported && work.step == Step::zero) {
    work.step = Step::zero_by_hole;
  } else if (unsupported && work.step == Step::zero_by_hole) {
    work.step = Step::zero_by_writing;
  } else if (error == EINVAL && !std::exchange(work.retried, true)) {
    image.use_page_cache();
  } else if (error != EINTR && error != EAGAIN) {
    return job.end(error);
  }
  waiting_.push_back(&job);
}

// Ends every job now. It blocks for those that the kernel has.
void DiskQueue::abandon() {
  while (is_busy()) {
    for (Job* job : std::exchange(waiting_, {})) job->end(ECANCELED);
    if (in_threads_ != 0) {
      threads_->await(inbox_);
      collect();
    }
    if (in_ring_ == 0) continue;
    io_uring_submit_and_wait(ring_.get(), 1);
    reap();
  }
}

std::shared_ptr<DiskQueue> Disks::queue_of(Worker& worker) {
  std::shared_ptr<DiskQueue> queue = queues_[worker.index()].lock();
  if (queue == nullptr)
    queues_[worker.index()] = queue = std::make_shared<DiskQueue>(worker, threads_);
  return queue;
}

void Disks::prepare_for(const Image& image) {
  const bool has_ring = DiskQueue::has_ring();
  if (!has_ring) log::info("io_uring is not available, so threads do the I/O of {}", image.path());
  if (!has_ring || (image.is_device() && !image.is_read_only())) threads_->start();
}

}  // namespace manaq::nvmf::target
