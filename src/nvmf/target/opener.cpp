#include "nvmf/target/opener.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "nvmf/target/config_check.hpp"
#include "nvmf/target/naming.hpp"
#include "nvmf/target/ram.hpp"
#include "nvmf/target/succession.hpp"

namespace manaq::nvmf::target {
namespace {

bool has_same_blocks(const Namespace& volume, const Namespace* before) noexcept {
  return before != nullptr && volume.has_blocks_of(*before);
}

// A file that was renamed keeps its names while it is served.
bool keeps_names(const Namespace& volume, const Namespace* before) noexcept {
  return has_same_blocks(volume, before) && volume.config.uuid == before->config.uuid &&
         volume.config.nguid == before->config.nguid;
}

bool names_hosts(const SubsystemConfig& config) noexcept {
  return config.hosts || !config.secrets.empty();
}

}  // namespace

Opener::Opener(const Runtime& runtime, std::shared_ptr<Disks> disks, Subsystems served,
               const UsedIds& used_ids)
    : runtime_(runtime), disks_(std::move(disks)), served_(std::move(served)), used_ids_(used_ids) {
  for (const std::shared_ptr<const Subsystem>& subsystem : served_) {
    for (const std::shared_ptr<const Namespace>& volume : subsystem->volumes()) {
      if (volume->image) open_files_.emplace(volume->image->file_id(), volume->image);
    }
  }
}

Subsystems Opener::open(const std::vector<SubsystemConfig>& configs, const Subsystems& others) {
  UniqueNames given(others);
  for (const SubsystemConfig& config : configs) {
    check_subsystem(config, runtime_.device());
    given.add(config);
  }
  const Subsystems predecessors = predecessors_of(configs, served_);
  UniqueNames made(others);
  Subsystems opened;
  for (std::size_t i = 0; i < configs.size(); ++i)
    made.add(*opened.emplace_back(open_subsystem(configs[i], predecessors[i])));
  return opened;
}

std::shared_ptr<const Subsystem> Opener::open_subsystem(
    const SubsystemConfig& config, const std::shared_ptr<const Subsystem>& before) {
  if (before != nullptr && names_hosts(before->config()) && !names_hosts(config) &&
      !config.allow_any_host) {
    fail_invalid({.action = "change " + before->nqn(),
                  .cause = "with no list of hosts, any host would get in",
                  .remedy = "give it `hosts = []`, or `allow_any_host = true`"});
  }
  const auto old = [&](std::uint32_t id) { return before != nullptr ? before->find(id) : nullptr; };
  std::vector<std::shared_ptr<Namespace>> fresh;
  for (const std::uint32_t id : ids_of(config))
    fresh.push_back(open_volume(config.namespaces[fresh.size()], id, old(id)));
  std::string nqn = before != nullptr ? before->nqn() : config.nqn;
  if (nqn.empty()) nqn = default_nqn(fresh);

  Subsystem::Volumes volumes;
  bool changes = before == nullptr || before->config() != config;
  for (const std::shared_ptr<Namespace>& volume : fresh) {
    const Namespace* was = old(volume->id);
    volume->name = fmt::format("namespace {} of {}", volume->id, nqn);
    if (keeps_names(*volume, was)) {
      volume->uuid = was->uuid;
      volume->nguid = was->nguid;
    } else {
      name_volume(*volume, nqn);
    }
    if (was != nullptr && was->is_same_disk(*volume)) {
      volume->known_to = was->known_to;
    } else if (const auto used = used_ids_.find(nqn);
               used != used_ids_.end() && used->second[volume->id]) {
      volume->known_to = std::make_shared<std::set<std::string>>();
    }
    const bool stays = was != nullptr && was->config == volume->config &&
                       was->store == volume->store && was->blocks == volume->blocks;
    volumes.push_back(stays ? was->shared_from_this() : volume);
    changes = changes || !stays;
  }
  if (!changes) return before;
  if (config.nqn.empty() && nqn != default_nqn(fresh) &&
      std::ranges::none_of(config.namespaces, is_ram)) {
    log::warning(
        "with its new namespaces, {0} would get another NQN at a restart; "
        "to keep it, give the subsystem `nqn = \"{0}\"`",
        nqn);
  }
  return std::make_shared<Subsystem>(config, std::move(nqn), std::move(volumes), before.get());
}

std::shared_ptr<Namespace> Opener::open_volume(const NamespaceConfig& config, std::uint32_t id,
                                               const Namespace* before) {
  auto volume = std::make_shared<Namespace>();
  volume->config = config;
  volume->id = id;
  volume->block_shift = static_cast<std::uint8_t>(std::countr_zero(config.block_bytes));
  volume->read_only = config.read_only;
  volume->allows_in_place = runtime_.workers() == 1 || config.read_only;
  volume->blocks = config.bytes >> volume->block_shift;
  if (config.store) {
    volume->store = config.store;
  } else if (is_ram(config)) {
    volume->store = volume->ram = open_ram(config, before);
  } else {
    volume->store = volume->image = open_file(config, before);
    volume->blocks = volume->image->measure(config) >> volume->block_shift;
  }
  volume->needs_flush = !config.read_only || (volume->image && !volume->image->is_read_only()) ||
                        (has_same_blocks(*volume, before) && before->needs_flush);
  volume->meters = has_same_blocks(*volume, before) ? before->meters
                                                    : std::make_shared<Meters>(runtime_.workers());
  const bool is_known =
      has_same_blocks(*volume, before) && (volume->ram || config.uuid == before->config.uuid);
  volume->identity = is_known ? before->identity : identity_of(*volume);
  return volume;
}

std::shared_ptr<Ram> Opener::open_ram(const NamespaceConfig& config,
                                      const Namespace* before) const {
  const ProtectionDomain& domain = runtime_.worker().domain();
  if (before == nullptr || before->ram == nullptr) {
    return std::make_shared<Ram>(
        domain, config.bytes,
        runtime_.workers() == 1 ? Ram::Sharing::none : Ram::Sharing::between_threads);
  }
  const std::uint64_t had = before->config.bytes;
  if (config.bytes < had) {
    fail_invalid(
        {.action = fmt::format("shrink {} from {} bytes to {}", before->name, had, config.bytes),
         .cause = "its RAM would lose data",
         .remedy = "to start it afresh, remove it, reload, and add it again"});
  }
  return config.bytes == had ? before->ram
                             : std::make_shared<Ram>(*before->ram, domain, config.bytes - had);
}

std::shared_ptr<Image> Opener::open_file(const NamespaceConfig& config, const Namespace* before) {
  const std::optional<FileId> file = FileId::of(config.path);
  if (!file || !open_files_.contains(*file)) return std::make_shared<Image>(config, disks_);
  const bool stays = before != nullptr && before->image && before->image->file_id() == file;
  std::shared_ptr<Image> image = stays ? before->image : open_files_.at(*file);
  const auto [use, is_first] = is_written_.emplace(*file, !config.read_only);
  if (!is_first && (use->second || !config.read_only)) {
    throw Error(
        std::errc::device_or_resource_busy,
        {.action = "serve " + config.path, .cause = "it is in use: another namespace has it"});
  }
  if (image->is_read_only() && !config.read_only) {
    fail_invalid({.action = "let hosts write to " + config.path,
                  .cause = "it is open and locked for reading only",
                  .remedy = "remove it, reload, and add it again"});
  }
  return image;
}

}  // namespace manaq::nvmf::target
