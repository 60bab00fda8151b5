#pragma once

namespace manaq {

// Keeps the compiler from knowing where a value has come from. It may otherwise read it back from
// narrower stores, and such a load waits for every earlier store, also those to another core's
// lines.
template <class Value>
[[nodiscard]] Value opaque(Value value) noexcept {
  asm("" : "+r"(value));
  return value;
}

}  // namespace manaq
