#include "verbs/pinning/pins.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <tuple>
#include <utility>

#include "manaq/relocation.hpp"

namespace manaq::verbs {
namespace {

using PageState = PageTable::State;

constexpr int kNothingPutOff = -1;

int access_needed(const PageState& page) noexcept {
  return page.writers != 0 ? PROT_READ | PROT_WRITE : PROT_READ;
}

int protection_put_off(const PageState& page) noexcept {
  return page.is_less_protected ? page.protection : kNothingPutOff;
}

bool protect_now(Range pages, int protection) noexcept {
  return pages.empty() || libc::kernel(SYS_mprotect, pages.begin, pages.size(), protection) == 0;
}

// The pages go to a new mapping, and the old one stays. Shared pages are then in both.
std::byte* move_pages(Range pages) noexcept {
  const long to = libc::kernel(SYS_mremap, pages.begin, pages.size(), pages.size(),
                               MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0);
  return to != -1 ? reinterpret_cast<std::byte*>(to) : nullptr;
}

}  // namespace

Pins& Pins::keep_for(const Device& device) {
  static std::atomic<Pins*> kept = nullptr;
  if (kept == nullptr || kept.load()->tag_.is_inherited()) kept = new Pins(device);
  Pins& pins = *kept;
  Device other(object_of(device));  // the earlier one is closed with no lock held
  const std::scoped_lock lock(pins.pages_mutex_);
  std::swap(pins.device_, other);
  return pins;
}

std::uint64_t Pins::add(Range bytes, bool writable) {
  const Range pages = bytes.pages();
  const std::scoped_lock lock(pages_mutex_, index_mutex_);
  pages_.reserve(pages);
  index_.add({++last_region_, bytes, writable});
  for (std::uintptr_t at = pages.begin; at < pages.end; at += kPageBytes) {
    ++pages_[at].pins;
    pages_[at].state.writers += writable ? 1 : 0;
  }
  instance() = this;
  return last_region_;
}

void Pins::remove(std::uint64_t region) noexcept {
  while (const std::optional<Range> part = unpin_a_part(region)) {
    while (void* block = take_free_block(*part)) libc::free(block);
  }
}

std::optional<Range> Pins::unpin_a_part(std::uint64_t region) noexcept {
  const std::scoped_lock lock(pages_mutex_);
  std::unique_lock index_lock(index_mutex_);
  const std::optional<RegionIndex::Part> part = index_.take(region);
  index_lock.unlock();
  if (!part) return std::nullopt;

  const auto alike = [](const PageTable::Page& page) {
    return std::tuple(page.pins == 1, page.state.writers == 1, access_needed(page.state),
                      protection_put_off(page.state), page.state.is_set_aside);
  };
  for (Range left = part->bytes.pages(); !left.empty();) {
    const Range run = pages_.first_run(left, alike);
    if (run.empty()) break;
    left.begin = run.end;
    PageState after = pages_[run.begin].state;
    after.writers -= part->writable ? 1 : 0;
    const bool is_last = pages_[run.begin].pins == 1;
    if (after.is_less_protected)
      protect_now(run, after.protection | (is_last ? 0 : access_needed(after)));
    for (std::uintptr_t at = run.begin; at < run.end; at += kPageBytes) {
      pages_[at].state.writers -= part->writable ? 1 : 0;
      if (--pages_[at].pins == 0) pages_[at].state = {};
    }
    if (is_last && after.is_set_aside) libc::kernel(SYS_munmap, run.begin, run.size());
  }
  return part->bytes;
}

bool Pins::is_registered(Range bytes) noexcept {
  const std::scoped_lock lock(index_mutex_);
  return index_.find(bytes).has_value();
}

std::size_t Pins::free_later(Range block) noexcept {
  const std::scoped_lock lock(index_mutex_);
  if (!index_.find(block)) return 0;
  freed_blocks_.emplace(block.end, block);
  return freed_blocks_.size();
}

void* Pins::take_free_block(Range near) noexcept {
  const std::scoped_lock lock(index_mutex_);
  for (auto next = freed_blocks_.upper_bound(near.begin);
       next != freed_blocks_.end() && next->second.overlaps(near); ++next) {
    if (!index_.find(next->second)) return freed_blocks_.extract(next).mapped().data();
  }
  return nullptr;
}

bool Pins::set_aside(Range pages, Transfer transfer) noexcept {
  if (in_library != 0) return false;
  const std::scoped_lock lock(pages_mutex_);
  const auto alike = [](const PageTable::Page& page) { return protection_put_off(page.state); };
  // The kernel may put what is set aside into a hole of this very range.
  while (pages_.first_pinned(pages) != 0) {
    for (Range run = pages_.first_run(pages, alike); !run.empty();) {
      const int protection = alike(pages_[run.begin]);
      const Range done = set_front_aside(run, transfer);
      if (done.empty()) return false;
      if (protection != kNothingPutOff) protect_now(done, protection);
      run = pages_.first_run({done.end, pages.end}, alike);
    }
  }
  return true;
}

// Returns as much of the run as one new mapping has taken.
Range Pins::set_front_aside(Range run, Transfer transfer) noexcept {
  bool is_mapped = true;
  std::byte* to = nullptr;
  const auto step = [&] {
    to = transfer == Transfer::moved ? move_pages(run) : libc::map_anonymous(run.size());
    if (transfer == Transfer::moved) is_mapped = to != nullptr || errno != EFAULT;
    if (transfer == Transfer::copied && is_mapped && to != nullptr)
      libc::copy_pages(to, {run.data(), run.size()});
    return to;
  };
  for (relocate_pages(device_, run.bytes(), std::ref(step)); to == nullptr;
       relocate_pages(device_, run.bytes(), std::ref(step))) {
    if (transfer == Transfer::copied) return {};
    if (!is_mapped && run.size() > kPageBytes) {
      run.end -= round_down(run.size() / 2, kPageBytes);  // it spans several mappings
    } else {
      transfer = Transfer::copied;  // hugetlbfs cannot be moved so, nor anything before Linux 5.7
    }
  }
  note_move(run, address_of(to), /*is_aside=*/true);
  return run;
}

std::byte* Pins::follow(Range pages, const std::function<std::byte*()>& move) noexcept {
  if (in_library != 0) {
    errno = ENOMEM;
    return nullptr;
  }
  const std::scoped_lock lock(pages_mutex_);
  std::byte* to = nullptr;
  int error = 0;
  const auto step = [&] {
    to = move();
    error = errno;
    return to;
  };
  relocate_pages(device_, pages.bytes(), std::ref(step));
  if (to != nullptr && to != pages.data()) note_move(pages, address_of(to), /*is_aside=*/false);
  errno = error;
  return to;
}

void Pins::note_move(Range from, std::uintptr_t to, bool is_aside) noexcept {
  pages_.reserve({to, to + from.size()});
  for (std::uintptr_t at = from.begin; (at = pages_.first_pinned({at, from.end})) != 0;) {
    PageTable::Page& moved = pages_[at - from.begin + to];
    const PageState state = std::exchange(pages_[at].state, {});
    moved.state = is_aside ? PageState{.writers = state.writers, .is_set_aside = true} : state;
    moved.pins += pages_[at].pins.exchange(0);
  }
  const std::scoped_lock lock(index_mutex_);
  index_.move(from, to);
}

int Pins::protect(Range pages, int protection) noexcept {
  const std::scoped_lock lock(pages_mutex_);
  const auto alike = [](const PageTable::Page& page) { return access_needed(page.state); };
  while (!pages.empty()) {
    const Range run = pages_.first_run(pages, alike);
    const int lacking = run.empty() ? 0 : alike(pages_[run.begin]) & ~protection;
    if (!protect_now({pages.begin, run.begin}, protection) ||
        !protect_now(run, protection | lacking))
      return -1;
    for (std::uintptr_t at = run.begin; at < run.end; at += kPageBytes) {
      pages_[at].state.protection = static_cast<std::uint8_t>(protection);
      pages_[at].state.is_less_protected = lacking != 0;
    }
    pages.begin = run.end;
  }
  return 0;
}

}  // namespace manaq::verbs
