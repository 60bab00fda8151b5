#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "base/immovable.hpp"

namespace manaq::driver {

// Whether the function can still be trusted. Any thread may use it.
//
// A device that does not answer, or that refuses to give an object back, may go on writing to
// memory that is about to be freed. So the driver stops it and gives it up for good.
class Health : Immovable {
 public:
  // When `stop` returns, the device does no more DMA.
  explicit Health(std::function<void()> stop) noexcept : stop_(std::move(stop)) {}

  // `listener` is called once the function has stopped, at once if it already has. An empty one
  // ends that.
  void on_loss(std::function<void()> listener);

  // The first reason is the one that is kept.
  void give_up(std::string_view reason) noexcept;

  [[nodiscard]] bool lost() const noexcept { return lost_; }
  // "the device is lost: ...", once it is.
  [[nodiscard]] std::string why_lost() const;
  void require_alive(std::string_view action) const;

 private:
  std::function<void()> stop_;
  mutable std::mutex mutex_;
  std::atomic<bool> lost_ = false;
  std::string reason_;
  std::function<void()> listener_;
};

}  // namespace manaq::driver
