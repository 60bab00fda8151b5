#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace manaq::nbd {

// A counted view of heap memory. A reply and the record of unflushed writes keep it with no copy.
class Bytes {
 public:
  Bytes() = default;
  // They hold whatever they held before.
  explicit Bytes(std::size_t size)
      : owner_(std::make_shared_for_overwrite<std::byte[]>(size)), view_(owner_.get(), size) {}

  [[nodiscard]] std::span<std::byte> view() const noexcept { return view_; }
  [[nodiscard]] std::size_t size() const noexcept { return view_.size(); }
  [[nodiscard]] Bytes part(std::size_t offset, std::size_t length) const noexcept {
    Bytes some = *this;
    some.view_ = view_.subspan(offset, length);
    return some;
  }

 private:
  std::shared_ptr<std::byte[]> owner_;
  std::span<std::byte> view_;
};

}  // namespace manaq::nbd
