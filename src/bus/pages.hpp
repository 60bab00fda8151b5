#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "base/immovable.hpp"

namespace manaq::bus {

inline constexpr std::size_t kHugePageBytes = 2U << 20;

// Owns a memory mapping.
class Pages {
 public:
  // What a bus has put under the pages. It is released just before they are unmapped.
  class Backing : Immovable {
   public:
    virtual ~Backing() = default;
  };

  // Zeroed, and in huge pages where the kernel gives them unasked.
  static Pages anonymous(std::size_t bytes);
  // The same for just one huge page.
  static Pages huge();

  Pages() = default;
  explicit Pages(std::span<std::byte> mapped) noexcept : bytes_(mapped) {}
  Pages(Pages&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), backing_(std::move(other.backing_)) {}
  Pages& operator=(Pages&& other) noexcept {
    Pages taken(std::move(other));
    std::swap(bytes_, taken.bytes_);
    std::swap(backing_, taken.backing_);
    return *this;
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  // Gives up its first pages. It has no backing.
  [[nodiscard]] Pages split_off(std::size_t bytes) noexcept {
    return Pages(std::exchange(bytes_, bytes_.subspan(bytes)).first(bytes));
  }
  void keep(std::unique_ptr<Backing> backing) noexcept { backing_ = std::move(backing); }

 private:
  std::span<std::byte> bytes_;
  std::unique_ptr<Backing> backing_;
};

// The whole pages that `memory` lies in.
[[nodiscard]] std::span<std::byte> pages_around(std::span<std::byte> memory) noexcept;

// Faults the pages in, as pinning them would. Throws Error if they are not mapped for such use.
void populate(std::span<std::byte> pages, bool writable);

}  // namespace manaq::bus
