#pragma once

#include <memory>
#include <utility>

namespace manaq::detail {

/// Owns one object of the driver. Each object also keeps alive those that it was made from, so
/// handles may be destroyed in any order. A handle that was moved from may only be destroyed or
/// assigned to.
template <class Object>
class Handle {
 public:
  explicit Handle(std::shared_ptr<Object> object) noexcept : object_(std::move(object)) {}
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&&) noexcept = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() = default;

  /// For manaq's own use: `Object` is not public.
  friend const std::shared_ptr<Object>& object_of(const Handle& handle) noexcept {
    return handle.object_;
  }

 protected:
  [[nodiscard]] Object& object() const noexcept { return *object_; }

 private:
  std::shared_ptr<Object> object_;
};

}  // namespace manaq::detail
