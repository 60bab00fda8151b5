#include "nvmf/host/group.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"

namespace manaq::nvmf::host {

// Holds the lock, and tells the observers.
class Group::Change : Immovable {
 public:
  explicit Change(Group& group) : lock_(group.mutex_) {
    std::erase_if(group.observers_, [](const auto& one) { return one.second.expired(); });
    for (const auto& [worker, observer] : group.observers_) {
      worker->submit([weak = observer](Worker&) {
        if (const std::shared_ptr<Observer> alive = weak.lock()) alive->on_change();
      });
    }
  }

 private:
  std::scoped_lock<std::mutex> lock_;
};

bool GroupState::has_controller() const noexcept {
  return std::ranges::any_of(paths, [](const PathState& path) { return bool(path.controller); });
}

Group::Group(Terms terms) : terms_(std::move(terms)), free_queues_(terms_.paths.size()) {
  state_.paths.resize(terms_.paths.size());
  state_.caches.resize(terms_.paths.size());
}

GroupState Group::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

void Group::observe(Worker& worker, std::weak_ptr<Observer> observer) {
  const std::scoped_lock lock(mutex_);
  observers_.emplace_back(&worker, std::move(observer));
}

void Group::enter() {
  const std::scoped_lock lock(mutex_);
  const std::string action = "join the initiators of " + terms_.nqn;
  if (std::exchange(was_entered_, true) && state_.has_ended())
    throw Error(std::errc::not_connected, {.action = action, .cause = "they have disconnected"});
  if (state_.sessions == terms_.options.queues) {
    fail_invalid({.action = action,
                  .cause = fmt::format("all {} of their queues are taken", state_.sessions),
                  .remedy = "raise InitiatorOptions::queues"});
  }
  ++state_.sessions;
}

bool Group::leave(bool shuts_down) {
  const Change change(*this);
  state_.shuts_down = --state_.sessions == 0 && shuts_down;
  return state_.sessions == 0;
}

std::optional<std::uint16_t> Group::take_queue(std::size_t path) {
  const std::scoped_lock lock(mutex_);
  PathState& state = state_.paths[path];
  if (!state.controller || state.loss) return std::nullopt;
  const std::uint16_t id = free_queues_[path].front();
  free_queues_[path].pop_front();
  ++state.queues_taken;
  return id;
}

// The id is used last, since the target may not yet have heard that its queue has closed.
void Group::return_queue(std::size_t path, std::uint16_t id) {
  const Change change(*this);
  free_queues_[path].push_back(id);
  --state_.paths[path].queues_taken;
}

void Group::report_up(std::size_t path) {
  const Change change(*this);
  if (!state_.paths[path].controller) return;
  state_.paths[path].is_up = state_.was_up = true;
  state_.deadline = Instant::max();
}

void Group::report_loss(std::size_t path, std::exception_ptr cause) {
  const Change change(*this);
  PathState& state = state_.paths[path];
  if (state.controller && !state.loss) state.loss = std::move(cause);
}

std::shared_ptr<Ledger> Group::ledger_of(const NamespaceInfo& disk) {
  const std::scoped_lock lock(mutex_);
  for (auto [next, end] = disks_.equal_range(disk.id); next != end;) {
    std::shared_ptr<Ledger> ledger = next->second.ledger.lock();
    if (ledger && is_same_disk(next->second.info, disk)) return ledger;
    next = ledger ? std::next(next) : disks_.erase(next);
  }
  auto ledger = std::make_shared<Ledger>();
  disks_.emplace(disk.id, Disk{disk, ledger});
  return ledger;
}

Group::Flush Group::begin_flush(Ledger& ledger) {
  const std::scoped_lock lock(mutex_);
  Flush flush{.epoch = ledger.end_epoch(), .caches = {}};
  for (std::uint32_t slot = 0; slot < state_.caches.size(); ++slot) {
    const Cache cache{slot, state_.caches[slot].serial};
    if (ledger.is_dirty(cache)) flush.caches.push_back(cache);
  }
  return flush;
}

void Group::end_flush(Ledger& ledger, const Flush& flush) {
  const std::scoped_lock lock(mutex_);
  for (const Cache cache : flush.caches) ledger.note_flush(cache, flush.epoch);
}

std::uint64_t Group::check_controllers() {
  const Change change(*this);
  return ++state_.checks;
}

void Group::pass_check(std::size_t path, std::uint64_t check) {
  const Change change(*this);
  state_.paths[path].checks_passed = check;
}

void Group::publish(std::size_t path, ControllerInfo controller) {
  const Change change(*this);
  PathState& state = state_.paths[path];
  if (!state.controller) {
    lose_caches_but(controller.cache_id);
    state.cache = cache_for(controller.cache_id);
    state.checks_passed = state_.checks;
    free_queues_[path].resize(terms_.options.queues);
    std::iota(free_queues_[path].begin(), free_queues_[path].end(), 1);
  }
  state.controller = std::make_shared<const ControllerInfo>(std::move(controller));
}

// There is a slot for each path, and only caches that a path has are in use.
Cache Group::cache_for(const std::optional<Uuid>& id) {
  std::vector<CacheState>& caches = state_.caches;
  auto found = std::ranges::find_if(
      caches, [&](const auto& one) { return one.in_use && id && one.id == id; });
  if (found == caches.end()) found = std::ranges::find(caches, false, &CacheState::in_use);
  found->in_use = true;
  found->id = id;
  return {static_cast<std::uint32_t>(found - caches.begin()), found->serial};
}

// Once I/O goes on elsewhere, no flush can wait for a cache that no path reaches.
void Group::lose_caches_but(const std::optional<Uuid>& id) {
  for (std::uint32_t slot = 0; slot < state_.caches.size(); ++slot) {
    CacheState& state = state_.caches[slot];
    const Cache cache{slot, state.serial};
    const auto has_it = [&](const PathState& path) { return path.cache == cache; };
    if (!state.in_use || (id && state.id == id) || std::ranges::any_of(state_.paths, has_it))
      continue;
    for (const auto& [namespace_id, disk] : disks_) {
      if (const std::shared_ptr<Ledger> ledger = disk.ledger.lock()) ledger->lose(cache);
    }
    state = {.serial = state.serial + 1, .in_use = false, .id = {}};
  }
}

void Group::report_shutdown(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  state_.has_shut_down |= !failure;
  state_.shutdown_failure = state_.has_shut_down ? nullptr : std::move(failure);
}

void Group::withdraw(std::size_t path, Instant now) {
  const Change change(*this);
  PathState& state = state_.paths[path];
  state.controller.reset();
  state.loss = nullptr;
  const bool was_up = std::exchange(state.is_up, false);
  if (was_up && std::ranges::none_of(state_.paths, &PathState::is_up))
    state_.deadline = now + terms_.options.reconnect_for;
}

void Group::retire(std::size_t path, bool is_refused) {
  const Change change(*this);
  PathState& state = state_.paths[path];
  state.cache.reset();
  state.has_failed = true;
  state.is_refused = is_refused;
  if (state_.has_controller()) lose_caches_but({});
}

void Group::fail(std::exception_ptr failure) {
  const Change change(*this);
  if (!state_.failure) state_.failure = std::move(failure);
}

}  // namespace manaq::nvmf::host
