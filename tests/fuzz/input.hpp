// A fuzzer's input is a list of decisions: what real parts are asked to do, and what happens to the
// bytes that pass between them. Keys, numbers and states are thus right until a decision spoils
// one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace manaq::fuzz {

// Past its end it gives zeros, and a zero never does harm.
class Input {
 public:
  explicit Input(std::span<const std::uint8_t> bytes) noexcept : rest_(bytes) {}

  [[nodiscard]] bool empty() const noexcept { return rest_.empty(); }
  [[nodiscard]] std::span<const std::uint8_t> take(std::size_t most) noexcept;
  [[nodiscard]] std::uint8_t byte() noexcept { return empty() ? 0 : take(1)[0]; }
  // `bound` is from 1 to 65,536.
  [[nodiscard]] std::uint32_t below(std::size_t bound) noexcept;
  [[nodiscard]] bool one_in(unsigned count) noexcept { return below(count) == count - 1; }
  template <class Value, std::size_t Count>
  [[nodiscard]] Value pick(const std::array<Value, Count>& values) noexcept {
    return values[below(Count)];
  }

  // Makes one or more small changes, unless there are no bytes.
  void damage(std::span<std::byte> bytes) noexcept;

 private:
  std::span<const std::uint8_t> rest_;
};

}  // namespace manaq::fuzz
