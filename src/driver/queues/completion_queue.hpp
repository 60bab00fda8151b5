#pragma once

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "driver/queues/entry_reader.hpp"
#include "driver/queues/outstanding.hpp"
#include "driver/queues/routes.hpp"
#include "manaq/time.hpp"

namespace manaq::queues {

// The hot path of a CQ: reads CQEs, and has each one's queue turn it into completions.
class CompletionQueue : Immovable {
 public:
  using Now = Instant (*)() noexcept;

  // `stop` must move a queue pair to ERR on the device before it returns. A poll calls it once for
  // each failure, before it hands back any buffer: a device may stop only the queue that failed.
  // `now` times the wait for error CQEs.
  CompletionQueue(Ring ring, bus::DoorbellPage page, std::function<void(QueuePair&)> stop,
                  Now now = std::chrono::steady_clock::now);

  [[nodiscard]] std::size_t poll(std::span<ibv_wc> completions) noexcept;

  // Whether a poll would find nothing, unless the turn that it lends the adapter brings something.
  [[nodiscard]] bool idle() const noexcept {
    return reader_.empty() && half_retired_ == nullptr && !unusual_.load(std::memory_order_relaxed);
  }

  // `wake` stands in for the device's event when there is something to poll that no new CQE will
  // announce. It is called at most once for each arm.
  void on_backlog(std::function<void()> wake) noexcept { wake_ = std::move(wake); }
  void arm() noexcept;

  [[nodiscard]] std::uint32_t entries() const noexcept { return reader_.entries(); }
  [[nodiscard]] std::uint64_t solicited() const noexcept { return solicited_; }
  [[nodiscard]] bool overflowed() const noexcept { return overflowed_; }

 private:
  friend class Inspector;
  friend class QueuePair;

  // For one more queue pair, so that neither attaching it nor flushing it allocates.
  void make_room();
  void attach(QueuePair& qp, Side side) noexcept;
  void detach(QueuePair& qp, Side side) noexcept;
  // Drops all that is still to be reported about one side of a queue pair.
  void forget(QueuePair& qp, Side side) noexcept;
  void wake() noexcept;
  void flush_later(QueuePair& qp, Side side) noexcept;
  // Some queue pair has a report to act on. Any thread may say so.
  void alert() noexcept;

  void drain(Completions& out) noexcept;
  [[gnu::cold, gnu::noinline]] void act_on_alerts() noexcept;
  void read_sends(QueuePair& qp, CqReader::Run& run, Completions& out) noexcept;
  void read_receives(QueuePair& qp, CqReader::Run& run, Completions& out) noexcept;
  void after_retiring(QueuePair& qp, Completions& out) noexcept;
  [[gnu::cold, gnu::noinline]] ibv_wc* on_send_error(QueuePair& qp, Completions out) noexcept;
  [[gnu::noinline]] ibv_wc* on_other_receive(QueuePair& qp, const hw::Cqe& entry,
                                             Completions out) noexcept;
  [[gnu::cold, gnu::noinline]] void on_overflow() noexcept;
  void fail(QueuePair& qp) noexcept;
  [[nodiscard]] bool may_flush(QueuePair& qp, Side side) const noexcept;
  [[gnu::noinline]] ibv_wc* flush(Completions out) noexcept;

  CqReader reader_;
  // Whether a poll has more to do than read CQEs: a flush, an alert, a question or an overflow.
  std::atomic<bool> unusual_ = false;
  std::atomic<bool> alerted_ = false;
  bool overflowed_ = false;
  QueuePair* half_retired_ = nullptr;  // its last CQE gave more than the caller had room for
  Routes routes_;
  std::array<std::vector<QueuePair*>, 2> to_flush_;  // by side
  std::function<void(QueuePair&)> stop_;
  std::function<void()> wake_;
  Now now_;
  std::uint64_t solicited_ = 0;
  bool armed_ = false;
  // The inspector asks who polls, and the next poll says.
  std::atomic<bool> asked_ = false;
  std::atomic<pid_t> poller_ = 0;
};

}  // namespace manaq::queues
