#include "nvmf/target/succession.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "nvmf/target/config_check.hpp"
#include "nvmf/target/image.hpp"
#include "nvmf/target/naming.hpp"

namespace manaq::nvmf::target {
namespace {

bool has_ram(const SubsystemConfig& config) noexcept {
  return std::ranges::any_of(config.namespaces, is_ram);
}

bool shares_a_disk(const SubsystemConfig& config, const Subsystem& old) {
  return std::ranges::any_of(config.namespaces, [&](const NamespaceConfig& one) {
    const std::optional<FileId> file = FileId::of(one.path);
    return std::ranges::any_of(old.volumes(), [&](const auto& volume) {
      return volume->store == one.store || (volume->image && volume->image->file_id() == file);
    });
  });
}

// RAM is known by nothing but its id, and a default id shifts when a namespace before it comes or
// goes.
void require_no_shifted_ram(const SubsystemConfig& config, const Subsystem& old) {
  const std::vector<std::uint32_t> ids = ids_of(config);
  const auto stays = [&](const Namespace& volume) {
    const auto id = std::ranges::find(ids, volume.id);
    if (id == ids.end()) return false;
    const NamespaceConfig& one = config.namespaces[id - ids.begin()];
    return one == volume.config || (is_ram(one) && (one.id || ids.size() == old.volumes().size()));
  };
  for (const std::shared_ptr<const Namespace>& volume : old.volumes()) {
    if (volume->ram == nullptr || stays(*volume)) continue;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Namespace* there = old.find(ids[i]);
      if (config.namespaces[i] != volume->config || (there && there->config == volume->config))
        continue;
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
  const auto pair_up = [&](const auto& is_same) {
    for (std::size_t i = 0; i < configs.size(); ++i) {
      if (found[i] != nullptr) continue;
      const auto old =
          std::ranges::find_if(left, [&](const auto& one) { return is_same(configs[i], *one); });
      if (old == left.end()) continue;
      found[i] = *old;
      left.erase(old);
    }
  };
  pair_up(
      [](const SubsystemConfig& config, const Subsystem& old) { return config.nqn == old.nqn(); });

  // With no NQN, a subsystem is known by its disks. One that has only RAM is known by its
  // description, or by being the only one that is left.
  std::erase_if(left, [](const auto& old) { return !is_default_nqn(old->nqn()); });
  pair_up([](const SubsystemConfig& config, const Subsystem& old) {
    return config.nqn.empty() && shares_a_disk(config, old);
  });
  std::erase_if(left, [](const auto& old) { return !has_ram(old->config()); });
  pair_up(
      [](const SubsystemConfig& config, const Subsystem& old) { return config == old.config(); });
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
