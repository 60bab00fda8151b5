#include "bus/vfio/pins.hpp"

#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.hpp"
#include "bus/vfio/dma.hpp"
#include "bus/vfio/system.hpp"

namespace manaq::bus::vfio {
namespace {

constexpr std::uint32_t kSlotsPerRing = 1024;
constexpr std::size_t kMaxSlotBytes = std::size_t{1} << 30;  // the kernel's limit

Descriptor make_ring() noexcept {
  io_uring_params parameters{};
  return Descriptor(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)));
}

// No pages empty the slot.
bool fill_slot(int ring, std::uint32_t index, std::span<std::byte> pages) noexcept {
  const iovec buffer{pages.data(), pages.size()};
  io_uring_rsrc_update2 update{};
  update.offset = index;
  update.data = reinterpret_cast<std::uintptr_t>(&buffer);
  update.nr = 1;
  return syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS_UPDATE, &update,
                 sizeof update) == 1;
}

[[noreturn]] void fail_to_pin(const std::string& action, std::size_t bytes) {
  if (errno == ENOMEM) fail_to_lock(action, bytes);
  if (errno != EFAULT && errno != EOPNOTSUPP) fail_in_kernel(action);
  throw Error(std::errc::bad_address,
              {.action = action,
               .cause = "with no IOMMU, only writable memory that is no file's can be pinned",
               .remedy = "copy the data to the heap, or to a MemoryRegion::allocate"});
}

}  // namespace

bool Pins::available() noexcept {
  // A limit that is reached is for the first pin to report.
  return make_ring() || errno == ENOMEM || errno == EMFILE;
}

Pins::Pin::Pin(Pins& pins, std::span<std::byte> pages) : pins_(pins) {
  const std::string action = mapping_of(pages);
  slots_.reserve(pages.size() / kMaxSlotBytes + 1);
  try {
    for (std::span<std::byte> rest = pages; !rest.empty();) {
      const auto part = rest.first(std::min(rest.size(), kMaxSlotBytes));
      const Slot slot = slots_.emplace_back(pins.take());
      if (!fill_slot(slot.ring, slot.index, part)) fail_to_pin(action, rest.size());
      rest = rest.subspan(part.size());
    }
  } catch (...) {
    release();
    throw;
  }
}

void Pins::Pin::release() noexcept {
  const std::scoped_lock lock(pins_.mutex_);
  for (const Slot& slot : slots_) {
    fill_slot(slot.ring, slot.index, {});  // if this fails, the slot's next use empties it
    pins_.free_.push_back(slot);
  }
}

Pins::Slot Pins::take() {
  const std::scoped_lock lock(mutex_);
  if (free_.empty()) add_ring();
  const Slot slot = free_.back();
  free_.pop_back();
  return slot;
}

void Pins::add_ring() {
  const std::string action = "make an io_uring to pin memory with";
  const std::vector<iovec> empty(kSlotsPerRing);
  io_uring_rsrc_register table{};
  table.nr = kSlotsPerRing;
  table.data = reinterpret_cast<std::uintptr_t>(empty.data());
  Descriptor ring = make_ring();
  if (!ring || syscall(SYS_io_uring_register, ring.get(), IORING_REGISTER_BUFFERS2, &table,
                       sizeof table) != 0) {
    fail_in_kernel(action, "see that `ulimit -l` and `ulimit -n` leave room");
  }
  free_.reserve((rings_.size() + 1) * kSlotsPerRing);  // so that releasing cannot fail
  const int added = rings_.emplace_back(std::move(ring)).get();
  for (std::uint32_t index = 0; index < kSlotsPerRing; ++index) free_.push_back({added, index});
}

}  // namespace manaq::bus::vfio
