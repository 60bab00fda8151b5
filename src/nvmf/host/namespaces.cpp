#include "nvmf/host/namespaces.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.hpp"

namespace manaq::nvmf::host {
namespace {

// Each list is in the order of the ids.
const NamespaceInfo* look_up(const std::vector<NamespaceInfo>& list, std::uint32_t id) noexcept {
  const auto found = std::ranges::lower_bound(list, id, {}, &NamespaceInfo::id);
  return found != list.end() && found->id == id ? &*found : nullptr;
}

}  // namespace

const NamespaceInfo& Namespaces::find(std::uint32_t id) const {
  if (const NamespaceInfo* found = look_up(subsystem_.namespaces, id)) return *found;
  fail_invalid({.action = fmt::format("use namespace {}", id),
                .cause = subsystem_.nqn + " has no such namespace"});
}

void Namespaces::describe(SubsystemInfo subsystem) {
  if (subsystem_.queue_depth == 0) {
    told_ = subsystem.namespaces;
    for (const NamespaceInfo& one : told_) spaces_.push_back(make_space(one));
  } else {
    subsystem.namespaces = std::move(subsystem_.namespaces);  // callers may hold references
  }
  subsystem_ = std::move(subsystem);
}

std::unique_ptr<Space> Namespaces::make_space(const NamespaceInfo& info) const {
  auto space = std::make_unique<Space>(Space{.info = info, .ledger = group_.ledger_of(info)});
  space->losses_told = space->ledger->losses();
  find_paths(*space);
  return space;
}

void Namespaces::compare(const GroupState& state) {
  if (!state.has_controller()) return;
  controllers_.clear();
  for (const PathState& path : state.paths) controllers_.push_back(path.controller);
  for (const std::unique_ptr<Space>& space : spaces_) find_paths(*space);
}

void Namespaces::find_paths(Space& space) const {
  for (std::size_t path = 0; path < controllers_.size(); ++path) {
    const NamespaceInfo* there =
        controllers_[path] ? look_up(controllers_[path]->subsystem.namespaces, space.info.id)
                           : nullptr;
    space.paths[path] =
        there != nullptr && is_same_disk(*there, space.info) && there->bytes >= space.info.bytes;
  }
}

void Namespaces::require_one_subsystem() const {
  const Terms& terms = group_.terms();
  for (std::size_t path = 0; path < controllers_.size(); ++path) {
    if (!controllers_[path]) continue;
    const SubsystemInfo& other = controllers_[path]->subsystem;
    for (const NamespaceInfo& known : subsystem_.namespaces) {
      const NamespaceInfo* there = look_up(other.namespaces, known.id);
      if (there == nullptr ||
          (is_same_disk(*there, known) && (known.uuid || other.serial == subsystem_.serial)))
        continue;
      fail_invalid(
          {.action = "connect to " + terms.name(terms.paths[path]),
           .cause = fmt::format("its namespace {} is another disk than on another path", known.id),
           .remedy = "give only the addresses of one subsystem"});
    }
  }
}

// Where the controllers differ, the disk that the program knows counts.
std::vector<NamespaceInfo> Namespaces::offered() const {
  std::map<std::uint32_t, NamespaceInfo> by_id;
  for (const auto& controller : controllers_) {
    if (!controller) continue;
    for (const NamespaceInfo& one : controller->subsystem.namespaces) {
      const NamespaceInfo* known = look_up(subsystem_.namespaces, one.id);
      NamespaceInfo& chosen = by_id.try_emplace(one.id, one).first->second;
      if (known != nullptr && !is_same_disk(chosen, *known) && is_same_disk(one, *known))
        chosen = one;
    }
  }
  std::vector<NamespaceInfo> list;
  list.reserve(by_id.size());
  for (const auto& [id, one] : by_id) list.push_back(one);
  return list;
}

std::vector<NamespaceChange> Namespaces::take_changes() {
  const std::vector<NamespaceInfo> before = std::exchange(told_, offered());
  std::vector<NamespaceChange> changes;
  for (const NamespaceInfo& old : before) {
    if (look_up(told_, old.id) == nullptr) changes.push_back({.id = old.id});
  }
  for (const NamespaceInfo& now : told_) {
    const NamespaceInfo* old = look_up(before, now.id);
    if (old != nullptr && *old == now) continue;
    const NamespaceInfo* known = look_up(subsystem_.namespaces, now.id);
    changes.push_back({now.id, now, known != nullptr && is_same_disk(now, *known)});
  }
  std::ranges::sort(changes, {}, &NamespaceChange::id);
  return changes;
}

void Namespaces::adopt(const NamespaceChange& change) {
  if (change.now && change.now->id != change.id) {
    fail_invalid({.action = fmt::format("adopt namespace {}", change.id),
                  .cause = fmt::format("the change describes namespace {}", change.now->id)});
  }
  std::vector<NamespaceInfo>& list = subsystem_.namespaces;
  auto place = std::ranges::lower_bound(list, change.id, {}, &NamespaceInfo::id);
  auto space = spaces_.begin() + (place - list.begin());
  if (place != list.end() && place->id == change.id) {
    if (change.now && is_same_disk(*place, *change.now)) {
      *place = (*space)->info = *change.now;
      return find_paths(**space);
    }
    (*space)->paths.reset();
    dropped_.push_back(std::move(*space));
    place = list.erase(place);
    space = spaces_.erase(space);
  }
  if (!change.now) return;
  spaces_.insert(space, make_space(*change.now));
  list.insert(place, *change.now);
}

}  // namespace manaq::nvmf::host
