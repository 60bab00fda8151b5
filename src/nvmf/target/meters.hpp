#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "base/prefetch.hpp"
#include "manaq/nvmf_statistics.hpp"
#include "nvmf/wire.hpp"

namespace manaq::nvmf::target {

// Counts a namespace's commands. Each worker has counters of its own, which any thread may read.
class Meters {
 public:
  explicit Meters(std::size_t workers) : shares_(workers) {}

  // For an I/O command that succeeded with no wait.
  void count(std::size_t worker, Opcode opcode, std::uint64_t bytes) noexcept {
    Meter& meter = shares_[worker].meters[index_of(opcode)];
    meter.latencies[0].add(1);
    meter.bytes.add(bytes);
  }
  void count(std::size_t worker, Opcode opcode, std::uint64_t bytes, Code code,
             Duration latency) noexcept;
  // Adds the counts of all workers to `sum`.
  void add_to(NamespaceStatistics& sum) const noexcept;

 private:
  // It has one writer, so adding needs no locked instruction.
  class Counter {
   public:
    void add(std::uint64_t more) noexcept { value_.store(get() + more, std::memory_order_relaxed); }
    [[nodiscard]] std::uint64_t get() const noexcept {
      return value_.load(std::memory_order_relaxed);
    }

   private:
    std::atomic<std::uint64_t> value_ = 0;
  };
  struct Meter {
    Counter bytes;
    Counter errors;
    Counter nanoseconds;
    std::array<Counter, std::tuple_size_v<decltype(CommandStatistics::latencies)>> latencies;
  };
  struct alignas(kCacheLineBytes) Share {
    std::array<Meter, 5> meters;
    Counter media_errors;
  };

  static constexpr std::size_t index_of(Opcode opcode) noexcept {
    static_assert(raw(Opcode::read) == 2 && raw(Opcode::write_zeroes) == 8 &&
                  raw(Opcode::manage_dataset) == 9);
    return opcode <= Opcode::read ? raw(opcode) : raw(opcode) - 5;
  }

  std::vector<Share> shares_;  // by worker
};

struct CommandKind {
  Opcode opcode;
  const char* name;
  CommandStatistics NamespaceStatistics::* statistics;
};
inline constexpr std::array kCommandKinds{
    CommandKind{Opcode::read, "read", &NamespaceStatistics::reads},
    CommandKind{Opcode::write, "write", &NamespaceStatistics::writes},
    CommandKind{Opcode::flush, "flush", &NamespaceStatistics::flushes},
    CommandKind{Opcode::write_zeroes, "write_zeroes", &NamespaceStatistics::zeroings},
    CommandKind{Opcode::manage_dataset, "deallocate", &NamespaceStatistics::deallocations},
};

}  // namespace manaq::nvmf::target
