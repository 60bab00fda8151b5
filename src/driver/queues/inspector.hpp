#pragma once

#include <sys/types.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "driver/queues/completion_queue.hpp"
#include "driver/queues/queue_pair.hpp"
#include "manaq/queue_pair_options.hpp"
#include "manaq/ring_dump.hpp"

namespace manaq::queues {

// Reads the queues' own state, from any thread and with no help from their owner. The caller only
// keeps them from being destroyed.
//
// The owner writes with plain instructions, so whatever it changes is read here as a single aligned
// word, by `sample`. No such word is followed as a pointer: it becomes an index, which is reduced
// to its ring. Words that belong together are read again until the queue has not moved meanwhile.
class Inspector {
 public:
  // What one side of a queue pair has outstanding.
  struct Backlog {
    std::uint32_t requests = 0;
    std::uint64_t oldest_wr_id = 0;
    std::uint32_t unread_cqes = 0;
    bool overflowed = false;
    std::optional<ibv_wc> failure = {};  // the first that was no flush, polled or not
  };
  struct Backlogs {
    ibv_qp_state state = IBV_QPS_UNKNOWN;
    Backlog sends;
    Backlog receives;
    ibv_wc_opcode oldest_send = {};
    bool device_lost = false;
    bool failure_reported = false;
  };
  // The little that is cheap enough to read of every queue pair.
  struct Summary {
    ibv_qp_state state = IBV_QPS_UNKNOWN;
    std::uint32_t sends = 0;  // outstanding
    std::uint32_t receives = 0;
    std::uint32_t send_cq = 0;  // ids
    std::uint32_t recv_cq = 0;
  };
  struct Poller {
    pid_t thread = 0;           // the last that has answered `ask_who_polls`, if any has
    bool has_answered = false;  // the latest question
  };

  // A ring's entries as bytes. Copying them is quick, and decoding them needs no queue.
  struct RingCopy {
    using Decoder = inspect::Fields (*)(const WqeRing& ring, std::uint32_t start,
                                        std::uint32_t end);
    struct Entry {
      std::uint64_t position = 0;
      bool pending = false;
      std::optional<std::uint64_t> wr_id = {};
      std::uint32_t bytes = 0;
    };

    [[nodiscard]] inspect::Ring decoded() const;

    inspect::Ring ring;  // but for its entries
    Decoder decode = nullptr;
    bool moved = false;  // during every attempt, so the entries may be of different moments
    std::vector<Entry> entries = {};
    std::vector<std::uint32_t> words = {};  // of one entry after the other
  };

  [[nodiscard]] static Backlogs backlogs(const QueuePair& qp);
  [[nodiscard]] static Summary summary(const QueuePair& qp);
  [[nodiscard]] static QueuePairCounters counters(const QueuePair& qp) noexcept {
    return {.sends = sample(qp.send_.posted_),
            .send_doorbells = sample(qp.send_.doorbells_),
            .read_doorbells = sample(qp.send_.read_doorbells_),
            .receives = sample(qp.receive_.posted_),
            .receive_doorbells = sample(qp.receive_.doorbells_)};
  }
  [[nodiscard]] static CompletionQueue& cq_of(const QueuePair& qp, Side side) noexcept {
    return side == Side::send ? qp.send_cq_ : qp.recv_cq_;
  }
  [[nodiscard]] static std::uint32_t id_of(const CompletionQueue& cq) noexcept {
    return raw(cq.reader_.id_);
  }
  [[nodiscard]] static bool overflowed(const CompletionQueue& cq);

  // Has the next poll name its thread, by way of the flag that each poll reads anyway.
  static void ask_who_polls(CompletionQueue& cq) noexcept;
  [[nodiscard]] static Poller poller(CompletionQueue& cq) noexcept;

  // inspector_dumps.cpp. None if the queue pair has no such queue.
  [[nodiscard]] static std::optional<RingCopy> copy(const QueuePair& qp, inspect::WorkQueue queue,
                                                    std::size_t limit);
  [[nodiscard]] static RingCopy copy(const CompletionQueue& cq, std::size_t limit);

 private:
  // A work queue's slots at one moment.
  template <class Request>
  struct Slots {
    // From the newest that is retired; it may be negative.
    [[nodiscard]] const Request& operator[](std::ptrdiff_t steps) const noexcept {
      return all[(retired + all.size() + steps) % all.size()];
    }
    [[nodiscard]] std::ptrdiff_t steps_to(const Request* slot) const noexcept {
      return static_cast<std::ptrdiff_t>((slot - all.data() + all.size() - retired) % all.size());
    }

    std::span<const Request> all;
    std::size_t retired = 0;
    std::ptrdiff_t pending = 0;
  };

  // The value is at worst a little old. ThreadSanitizer cannot know that this will do.
  template <class Word>
  [[gnu::no_sanitize_thread]] static Word sample(const Word& word) noexcept {
    static_assert(std::atomic<Word>::is_always_lock_free);
    return *static_cast<const volatile Word*>(&word);
  }
  static Psn sample(const Psn& psn) noexcept {
    return std::bit_cast<Psn>(sample(reinterpret_cast<const std::uint32_t&>(psn)));
  }

  // Calls `read` until `mark` is the same before and after. False if a millisecond brings no such
  // moment.
  template <class Mark, class Read>
  static bool read_at_rest(const Mark& mark, const Read& read) {
    using Clock = std::chrono::steady_clock;
    for (std::optional<Clock::time_point> deadline; !deadline || Clock::now() < *deadline;) {
      const auto before = mark();
      bus::after_dma_flag_read();
      read();
      bus::after_dma_flag_read();
      if (mark() == before) return true;
      if (!deadline) deadline = Clock::now() + std::chrono::milliseconds(1);
    }
    return false;
  }

  template <class Request>
  static Slots<Request> slots_of(const Outstanding<Request>& requests) {
    Slots<Request> slots{requests.slots_.all()};
    const auto retired = [&] { return sample(requests.retired_); };
    read_at_rest(retired, [&] {
      slots.retired = static_cast<std::size_t>(retired() - slots.all.data());
      slots.pending = slots.steps_to(sample(requests.newest_));
    });
    return slots;
  }

  static ibv_qp_state state_of(const QueuePair& qp) noexcept;
  static std::uint64_t consumer_of(const CqReader& reader) noexcept;
  static std::uint32_t owner_at(const CqReader& reader, std::uint64_t index) noexcept;
  // None unless the device has written that entry, and not yet the one a lap later.
  static std::optional<hw::Cqe> entry_at(const CqReader& reader, std::uint64_t index) noexcept;
  template <class Request>
  static Backlog backlog(const Outstanding<Request>& requests, const CompletionQueue& cq,
                         const std::vector<hw::CqeSource>& sources);

  template <class Request>
  static RingCopy copy(const Outstanding<Request>& requests, const std::uint64_t& posted,
                       const WqeRing& ring, std::uint32_t Request::* end, std::size_t limit);
  static RingCopy copy_memory_queue(const SendQueue& queue, std::size_t limit);
  static void copy_wqes(const WqeRing& ring, RingCopy& copy);
};

}  // namespace manaq::queues
