#pragma once

#include <sys/random.h>

#include <cstdint>
#include <memory>
#include <random>
#include <span>

#include "base/fail.hpp"

namespace manaq {

// Where keys and first numbers come from: the kernel, unless a run is to be repeated. Only the
// kernel's is for several threads.
class Random {
 public:
  Random() = default;
  explicit Random(std::uint64_t seed) : seeded_(std::make_shared<std::mt19937_64>(seed)) {}

  // At most 256 bytes: a larger request can be cut short. Throws Error.
  template <class Value>
    requires(sizeof(Value) <= 256)
  [[nodiscard]] Value next() const {
    Value value;
    if (seeded_ != nullptr) {
      for (std::byte& byte : std::as_writable_bytes(std::span(&value, 1)))
        byte = static_cast<std::byte>((*seeded_)());
    } else if (getrandom(&value, sizeof value, 0) != sizeof value) {
      fail_with_errno("get random numbers");
    }
    return value;
  }

 private:
  std::shared_ptr<std::mt19937_64> seeded_;
};

}  // namespace manaq
