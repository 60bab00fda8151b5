#include "verbs/shard.hpp"

#include <algorithm>
#include <thread>
#include <tuple>

#include "base/log.hpp"
#include "manaq/error.hpp"

namespace manaq::verbs {

Shard::Shard(const Device& device, const EventFd& wake)
    : context_(device), turns_(context_, 1), wake_(wake) {}

bool Shard::try_lock() noexcept {
  Lock* held = current_lock();
  if (!held->try_lock()) return false;
  if (held == current_lock()) return true;
  held->unlock();
  return false;
}

// A thread often has two groups, as for the two ends of a test.
Shards::Shards(const Device& device, const EventFd& wake)
    : device_(device),
      wake_(wake),
      limit_(
          std::clamp<std::size_t>(std::size_t{2} * std::thread::hardware_concurrency(), 4, kMost)),
      shards_{std::make_unique<Shard>(device, wake)} {}

Shard& Shards::join(std::span<QueueGroup* const> groups) {
  const std::scoped_lock lock(mutex_);
  const auto placed = std::ranges::find(groups, true, &QueueGroup::is_placed_);
  Shard& shard = placed != groups.end() ? (*placed)->shard() : least_used();
  for (QueueGroup* group : groups)
    group->is_placed_ ? share_lock(shard, group->shard()) : group->move_to(shard);
  return shard;
}

// Past the limit, a thread's further queues go where its earlier ones are.
Shard& Shards::least_used() {
  const auto rank = [](const std::unique_ptr<Shard>& shard) {
    return std::tuple(shard->groups_ != 0, shard->first_user_ != this_thread(), shard->groups_);
  };
  Shard* shard = std::ranges::min_element(all(), {}, rank)->get();
  if (shard->groups_ != 0 && count_ < limit_) {
    try {
      shard = (shards_[count_] = std::make_unique<Shard>(device_, wake_)).get();
      ++count_;
      wake_.signal();  // to watch its descriptor
    } catch (const Error& error) {
      log::info("some queues share a lock: {}", error.what());
    }
  }
  if (shard->groups_ != 0) return *shard;
  shard->first_user_ = this_thread();
  give_own_lock(*shard);
  return *shard;
}

// There are as many locks as shards, so one is spare if any is shared.
void Shards::give_own_lock(Shard& shard) noexcept {
  const auto users_of = [this](const Lock* lock) {
    return std::ranges::count(all(), lock, &Shard::current_lock);
  };
  if (users_of(shard.current_lock()) == 1) return;
  const auto spare = std::ranges::find_if(
      all(), [&](const std::unique_ptr<Shard>& owner) { return users_of(&owner->own_lock_) == 0; });
  const std::lock_guard held(*shard.current_lock());
  shard.lock_ = &(*spare)->own_lock_;
}

// Only the holder of `mutex_` takes two locks, or changes one.
void Shards::share_lock(const Shard& kept, const Shard& other) const noexcept {
  Lock* const staying = kept.current_lock();
  Lock* const going = other.current_lock();
  if (staying == going) return;
  const std::lock_guard first_held(*staying);
  const std::lock_guard second_held(*going);
  for (const std::unique_ptr<Shard>& shard : all()) {
    if (shard->current_lock() == going) shard->lock_ = staying;
  }
}

// A CQ's entries may come in any shard that has its lock.
std::optional<Time> Shards::attend(Shard& woken) const {
  woken.context_.wait(std::chrono::milliseconds(0));
  std::optional<Time> first;
  for (const std::unique_ptr<Shard>& shard : all()) {
    if (shard->current_lock() != woken.current_lock()) continue;
    for (BackgroundWork* work : shard->background_work_) {
      const std::optional<Time> next = work->attend();
      if (next && (!first || *next < *first)) first = next;
    }
  }
  return first;
}

void Shards::run_others(const Shard& polled) const noexcept {
  for (const std::unique_ptr<Shard>& shard : all()) {
    if (shard.get() == &polled ||
        shard->last_user_.load(std::memory_order_relaxed) != this_thread())
      continue;
    if (const std::unique_lock lock(*shard, std::try_to_lock); lock)
      std::ignore = shard->turns_.poll({});
  }
}

QueueGroup::~QueueGroup() {
  const std::scoped_lock lock(shards_.mutex_);
  if (is_placed_) --shard().groups_;
}

void QueueGroup::add(BackgroundWork& work) {
  background_work_.insert(&work);
  shard().add(work);
}

void QueueGroup::remove(BackgroundWork& work) noexcept {
  background_work_.erase(&work);
  shard().remove(work);
}

void QueueGroup::move_to(Shard& shard) {
  Shard& first = shards_.first();
  const std::lock_guard first_held(first);
  std::unique_lock second_held(shard, std::defer_lock);
  if (shard.current_lock() != first.current_lock()) second_held.lock();
  for (BackgroundWork* work : background_work_)
    shard.background_work_.insert(first.background_work_.extract(work));
  shard_ = &shard;
  is_placed_ = true;
  ++shard.groups_;
}

}  // namespace manaq::verbs
