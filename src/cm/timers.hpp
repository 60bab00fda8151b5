#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "manaq/connection_manager.hpp"

namespace manaq::cm {

// At most one timer for each key. Only a poll knows the time, so a timer counts from the next one:
// the last may be long ago.
template <class Key>
class Timers {
 public:
  void start(const Key& key, Duration duration) {
    stop(key);
    starting_.emplace(key, duration);
  }

  void stop(const Key& key) noexcept {
    starting_.erase(key);
    if (const auto running = due_.extract(key)) order_.erase({running.mapped(), key});
  }

  [[nodiscard]] std::optional<Key> take_expired(Instant now) {
    while (!starting_.empty()) {
      const auto timer = starting_.extract(starting_.begin());
      due_.emplace(timer.key(), now + timer.mapped());
      order_.emplace(now + timer.mapped(), timer.key());
    }
    if (order_.empty() || order_.begin()->first > now) return std::nullopt;
    const Key key = order_.begin()->second;
    stop(key);
    return key;
  }

  // When to call `take_expired` again; `Instant::max()` is never.
  [[nodiscard]] Instant next(Instant now) const noexcept {
    if (!starting_.empty()) return now;
    return order_.empty() ? Instant::max() : order_.begin()->first;
  }

  [[nodiscard]] std::size_t size() const noexcept { return starting_.size() + due_.size(); }

 private:
  std::map<Key, Duration> starting_;
  std::map<Key, Instant> due_;
  std::set<std::pair<Instant, Key>> order_;
};

}  // namespace manaq::cm
