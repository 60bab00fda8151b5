#include "bus/pages.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::bus {
namespace {

// Linux has it from 5.14 on.
bool can_populate() noexcept {
  static const bool kSupported = madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
  return kSupported;
}

}  // namespace

Pages Pages::anonymous(std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_with_errno(fmt::format("allocate {} bytes", bytes));
  if (bytes >= kHugePageBytes) madvise(start, bytes, MADV_HUGEPAGE);
  return Pages({static_cast<std::byte*>(start), round_up(bytes, kPageBytes)});
}

Pages Pages::huge() {
  Pages around = anonymous(2 * kHugePageBytes);
  const Pages before = around.split_off(-address_of(around.bytes_.data()) % kHugePageBytes);
  return around.split_off(kHugePageBytes);
}

Pages::~Pages() {
  backing_.reset();
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

std::span<std::byte> pages_around(std::span<std::byte> memory) noexcept {
  const std::size_t lead = address_of(memory.data()) % kPageBytes;
  return {memory.data() - lead, round_up(lead + memory.size(), kPageBytes)};
}

void populate(std::span<std::byte> pages, bool writable) {
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  // MADV_WILLNEED at least finds holes.
  if (madvise(pages.data(), pages.size(), can_populate() ? advice : MADV_WILLNEED) == 0) return;
  throw Error(std::errc::bad_address,
              {.action = fmt::format("map {} bytes at {:#x} for DMA", pages.size(),
                                     address_of(pages.data())),
               .cause = errno == ENOMEM ? "part of that range is not mapped, or memory is short"
                        : writable      ? "part of that range is not writable"
                                        : "part of that range is not readable"});
}

}  // namespace manaq::bus
