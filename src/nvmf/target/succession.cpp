#include "nvmf/target/succession.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>
#include <variant>

#include "base/fail.hpp"
#include "nvmf/target/config_check.hpp"
#include "nvmf/target/image.hpp"
#include "nvmf/target/naming.hpp"

namespace manaq::nvmf::target {
namespace {

bool has_ram(const SubsystemConfig& config) noexcept {
  return std::ranges::any_of(config.namespaces, is_ram);
}

using Disk = std::variant<const Store*, FileId>;

std::vector<Disk> disks_of(const SubsystemConfig& config) {
  std::vector<Disk> disks;
  for (const NamespaceConfig& one : config.namespaces) {
    if (one.store) disks.emplace_back(one.store.get());
    if (const std::optional<FileId> file = FileId::of(one.path)) disks.emplace_back(*file);
  }
  return disks;
}

std::vector<Disk> disks_of(const Subsystem& subsystem) {
  std::vector<Disk> disks;
  for (const std::shared_ptr<const Namespace>& volume : subsystem.volumes()) {
    disks.emplace_back(volume->store.get());
    if (volume->image) disks.emplace_back(volume->image->file_id());
  }
  return disks;
}

// For each config, moves the one of `left` that has its NQN to `found`.
void pair_by_nqn(const std::vector<SubsystemConfig>& configs, Subsystems& left, Subsystems& found) {
  std::unordered_map<std::string_view, std::size_t> places(left.size());
  for (std::size_t place = 0; place < left.size(); ++place) places[left[place]->nqn()] = place;
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (const auto entry = places.find(configs[i].nqn); entry != places.end())
      found[i] = std::exchange(left[entry->second], nullptr);
  }
  std::erase(left, nullptr);
}

// For each config with no NQN, the first that has a disk of its.
void pair_by_disk(const std::vector<SubsystemConfig>& configs, Subsystems& left,
                  Subsystems& found) {
  std::set<std::pair<Disk, std::size_t>> places;
  for (std::size_t place = 0; place < left.size(); ++place) {
    for (const Disk& disk : disks_of(*left[place])) places.emplace(disk, place);
  }
  for (std::size_t i = 0; i < configs.size() && !places.empty(); ++i) {
    if (!configs[i].nqn.empty()) continue;
    std::size_t first = left.size();
    for (const Disk& disk : disks_of(configs[i])) {
      const auto entry = places.lower_bound({disk, 0});
      if (entry != places.end() && entry->first == disk) first = std::min(first, entry->second);
    }
    if (first == left.size()) continue;
    for (const Disk& disk : disks_of(*left[first])) places.erase({disk, first});
    found[i] = std::exchange(left[first], nullptr);
  }
  std::erase(left, nullptr);
}

// For each that has none yet, the first that is described alike. Where the order has been kept,
// each search ends at once.
void pair_by_description(const std::vector<SubsystemConfig>& configs, Subsystems& left,
                         Subsystems& found) {
  std::list rest(left.begin(), left.end());
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (found[i] != nullptr || !has_ram(configs[i])) continue;
    const auto old = std::ranges::find(rest, configs[i], &Subsystem::config);
    if (old == rest.end()) continue;
    found[i] = *old;
    rest.erase(old);
  }
  left.assign(rest.begin(), rest.end());
}

// RAM is known by nothing but its id, and a default id shifts when a namespace before it comes or
// goes.
void require_no_shifted_ram(const SubsystemConfig& config, const Subsystem& old) {
  const std::vector<std::uint32_t> ids = ids_of(config);
  std::map<std::uint32_t, const NamespaceConfig*> by_id;
  std::multimap<std::pair<std::optional<std::uint32_t>, std::uint64_t>, std::size_t> newcomers;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const NamespaceConfig& one = *by_id.emplace(ids[i], &config.namespaces[i]).first->second;
    const Namespace* there = old.find(ids[i]);
    if (there == nullptr || there->config != one) newcomers.insert({{one.id, one.bytes}, i});
  }
  const auto stays = [&](const Namespace& volume) {
    if (!by_id.contains(volume.id)) return false;
    const NamespaceConfig& one = *by_id.at(volume.id);
    return one == volume.config || (is_ram(one) && (one.id || ids.size() == old.volumes().size()));
  };
  for (const std::shared_ptr<const Namespace>& volume : old.volumes()) {
    if (volume->ram == nullptr || stays(*volume)) continue;
    const auto [first, end] = newcomers.equal_range({volume->config.id, volume->config.bytes});
    for (const auto& [key, i] : std::ranges::subrange(first, end)) {
      if (config.namespaces[i] != volume->config) continue;
      fail_invalid(
          {.action = "change " + volume->name,
           .cause = fmt::format("its RAM would become namespace {}, and lose its data", ids[i]),
           .remedy = fmt::format("give it `id = {}`", volume->id)});
    }
  }
}

}  // namespace

Subsystems predecessors_of(const std::vector<SubsystemConfig>& configs, const Subsystems& served) {
  Subsystems found(configs.size());
  Subsystems left = served;
  pair_by_nqn(configs, left, found);

  // With no NQN, a subsystem is known by its disks. One that has only RAM is known by its
  // description, or by being the only one that is left.
  std::erase_if(left, [](const auto& old) { return !is_default_nqn(old->nqn()); });
  pair_by_disk(configs, left, found);
  std::erase_if(left, [](const auto& old) { return !has_ram(old->config()); });
  pair_by_description(configs, left, found);
  std::vector<std::size_t> unpaired;
  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (!found[i] && configs[i].nqn.empty() && has_ram(configs[i])) unpaired.push_back(i);
  }
  const bool one_of_twins_goes = std::ranges::any_of(left, [&](const auto& old) {
    return std::ranges::find(configs, old->config()) != configs.end();
  });
  if (one_of_twins_goes || left.size() * unpaired.size() > 1) {
    fail_invalid({.action = "tell which subsystem is " + left.front()->nqn(),
                  .cause = "several have RAM and no NQN",
                  .remedy = "give each that is to stay the `nqn` that it has now"});
  }
  if (!left.empty() && !unpaired.empty()) found[unpaired.front()] = left.front();

  for (std::size_t i = 0; i < configs.size(); ++i) {
    if (found[i] != nullptr) require_no_shifted_ram(configs[i], *found[i]);
  }
  return found;
}

}  // namespace manaq::nvmf::target
