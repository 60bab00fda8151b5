#pragma once

#include <cstdint>

#include "driver/queues/queue_pair.hpp"

namespace manaq::queues {

// Reads the queues' own state, and changes none of it.
class Inspector {
 public:
  // From any thread.
  [[nodiscard]] static QueuePairCounters counters(const QueuePair& qp) noexcept {
    return {.sends = sample(qp.send_.posted_),
            .send_doorbells = sample(qp.send_.doorbells_),
            .read_doorbells = sample(qp.send_.read_doorbells_),
            .receives = sample(qp.receive_.posted_),
            .receive_doorbells = sample(qp.receive_.doorbells_)};
  }

 private:
  // Its owner adds to it with a plain instruction, as DPDK's drivers do. An aligned word is read
  // whole, so the value is at worst a little old.
  [[gnu::no_sanitize_thread]] static std::uint64_t sample(const std::uint64_t& counter) noexcept {
    return *static_cast<const volatile std::uint64_t*>(&counter);
  }
};

}  // namespace manaq::queues
