#pragma once

#include <cstdint>
#include <optional>

#include "base/psn.hpp"
#include "hw/extensions.hpp"
#include "softnic/function/keys.hpp"
#include "softnic/roce/packet.hpp"
#include "softnic/roce/small_queue.hpp"
#include "softnic/traits.hpp"

namespace manaq::softnic {

// A peer's compare-and-swap or fetch-and-add.
struct AtomicRequest {
  hw::Sge word;
  Memory::Update update;

  [[nodiscard]] static AtomicRequest of(const Packet& packet) noexcept {
    const auto header = packet.extension<wire::AtomicEth>();
    return {{swap64(header.address), swap32(header.rkey), hw::extension::kAtomicBytes},
            {swap64(header.swap_or_add),
             packet.shape.compares ? std::optional(swap64(header.compare)) : std::nullopt}};
  }
  [[nodiscard]] bool is_aligned() const noexcept { return word.address % word.length == 0; }
};

// What the latest atomics found. A repeat is answered from here, and never carried out again.
class AtomicResults {
 public:
  struct Result {
    Psn psn;
    std::uint64_t value;
  };

  explicit AtomicResults(ReadTable<Result>& table) noexcept : results_(table) {}

  void save(Psn psn, std::uint64_t value) noexcept {
    if (results_.full()) results_.pop_front();
    results_.push_back({psn, value});
  }
  [[nodiscard]] std::optional<std::uint64_t> find(Psn psn) noexcept {
    for (std::uint32_t i = results_.size(); i-- != 0;) {
      if (results_[i].psn == psn) return results_[i].value;
    }
    return std::nullopt;
  }

 private:
  ReadQueue<Result> results_;
};

}  // namespace manaq::softnic
