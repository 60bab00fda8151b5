#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace manaq::bus {

inline constexpr std::size_t kHugePageBytes = 2U << 20;

// Owns a memory mapping.
class Pages {
 public:
  // Zeroed, and in huge pages where the kernel gives them unasked.
  static Pages anonymous(std::size_t bytes);

  Pages() = default;
  explicit Pages(std::span<std::byte> mapped) noexcept : bytes_(mapped) {}
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&& other) noexcept {
    const Pages old(std::exchange(bytes_, std::exchange(other.bytes_, {})));
    return *this;
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

// The whole pages that `memory` lies in.
[[nodiscard]] std::span<std::byte> pages_around(std::span<std::byte> memory) noexcept;

// Faults the pages in, as pinning them would. Throws Error if they are not mapped for such use.
void populate(std::span<std::byte> pages, bool writable);

}  // namespace manaq::bus
