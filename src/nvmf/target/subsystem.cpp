#include "nvmf/target/subsystem.hpp"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <limits>
#include <map>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "nvmf/names.hpp"
#include "nvmf/target/identity.hpp"
#include "nvmf/target/ram.hpp"

namespace manaq::nvmf::target {
namespace {

std::vector<std::uint32_t> ids_of(const SubsystemConfig& config) {
  std::vector<std::uint32_t> ids;
  ids.reserve(config.namespaces.size());
  for (const NamespaceConfig& one : config.namespaces)
    ids.push_back(one.id.value_or(ids.empty() ? 1 : ids.back() + 1));
  return ids;
}

bool is_ram(const NamespaceConfig& config) noexcept { return config.path.empty() && !config.store; }

// What is wrong with it, if anything.
std::string flaw_of(const NamespaceConfig& config, std::uint32_t id) {
  if (id == 0 || id > kMaxNamespaceId)
    return fmt::format("its id is not from 1 to {}", kMaxNamespaceId);
  if (!std::has_single_bit(config.block_bytes) || config.block_bytes < 512 ||
      config.block_bytes > 4096)
    return fmt::format("a block has 512, 1024, 2048 or 4096 bytes, not {}", config.block_bytes);
  if (config.store && !config.path.empty()) return "it has both a file and a store";
  if (config.store && config.bytes == 0) return "its store has no size";
  if (config.path.empty() && config.bytes == 0) return "it has neither a file nor a size";
  if (config.path.find('\0') != std::string::npos) return "its path has a NUL in it";
  if (config.bytes % config.block_bytes != 0)
    return fmt::format("{} bytes are no whole blocks of {}", config.bytes, config.block_bytes);
  if (config.bytes > std::uint64_t{std::numeric_limits<off_t>::max()}) return "it is too large";
  if (config.uuid == Uuid{}) return "its UUID is all zeros";
  if (config.nguid == Uuid{}) return "its NGUID is all zeros";
  if (config.nguid && is_ram(config))
    return "RAM is another disk at each start, so it takes no NGUID";
  return {};
}

void check_hosts(const SubsystemConfig& config, const std::string& name, const Device& device) {
  if (config.hosts) {
    for (const std::string& host : *config.hosts) require_nqn(host, "host");
    if (!config.allow_any_host) return;
    fail_invalid({.action = "serve " + name,
                  .cause = "it has a list of hosts, and also allows any host",
                  .remedy = "give one of the two"});
  }
  if (config.allow_any_host || device.link_is_local()) return;
  fail_invalid({.action = "serve " + name,
                .cause = "other machines can reach this device, and there is no list of hosts",
                .remedy = "name each host with --allow HOST-NQN, or let all in with "
                          "--allow-any-host; in an exports file or a SubsystemConfig, these are "
                          "`hosts` and `allow_any_host`"});
}

// What cannot be recognised counts as another disk at each start, as RAM does.
Identity identity_of(const Image* image, const NamespaceConfig& config) {
  if (config.uuid && !is_ram(config)) return {.unique = config.uuid->to_string()};
  if (image == nullptr) return {.unique = random_uuid().to_string()};
  Identity identity = image->identity();
  if (identity.unique.empty() || !identity.outlasts_boot) {
    log::warning(
        "{} has no lasting identifier, so hosts will take it for another disk after {}; "
        "to vouch for it, give it a uuid in an exports file",
        config.path, identity.unique.empty() ? "a restart" : "a reboot");
  }
  if (identity.unique.empty()) identity.unique = random_uuid().to_string();
  return identity;
}

// The NQN is all that Linux checks before it sends a reconnecting host's queued writes.
std::string nqn_for(const std::vector<std::shared_ptr<Namespace>>& volumes) {
  std::map<std::uint32_t, std::string> by_id;
  for (const std::shared_ptr<Namespace>& volume : volumes)
    by_id[volume->id] = fmt::format("{} {}", 1U << volume->block_shift, volume->identity.unique);
  std::string text = identity_of_machine();
  for (const auto& [id, disk] : by_id) text += fmt::format("\n{} {}", id, disk);
  return "nqn.2026-01.invalid.manaq:" + uuid_for(text).to_string();
}

void name_volume(Namespace& volume, const std::string& nqn, const NamespaceConfig& config) {
  const Identity& identity = volume.identity;
  volume.name = fmt::format("namespace {} of {}", volume.id, nqn);
  const auto within = [&](std::string_view text) {
    return uuid_for(fmt::format("{} {} {}", nqn, volume.id, text));
  };
  if (config.uuid) {
    volume.uuid = *config.uuid;
  } else if (identity.label.empty()) {
    volume.uuid = within(identity.unique);
  } else if (static_cast<const Image&>(*volume.store).is_device()) {
    volume.uuid = within(identity.label);
  } else {
    const Uuid by_name = within(std::filesystem::path(config.path).filename().string());
    volume.uuid = uuid_for(by_name.to_string() + " " + identity.label);
  }
  const bool vouched_for = config.uuid && !is_ram(config);
  volume.nguid = config.nguid.value_or(vouched_for ? volume.uuid : within(identity.unique));
}

}  // namespace

void Subsystem::check(const SubsystemConfig& config, const Device& device) {
  if (!config.nqn.empty() || config.namespaces.empty()) require_nqn(config.nqn, "subsystem");
  if (config.nqn == kDiscoveryNqn)
    fail_invalid({.action = "serve " + config.nqn, .cause = "that is the discovery service's NQN"});
  const std::string name = config.nqn.empty() ? "the subsystem" : config.nqn;
  const std::vector<std::uint32_t> ids = ids_of(config);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::string flaw = std::ranges::count(ids, ids[i]) > 1
                                 ? "two namespaces have that id"
                                 : flaw_of(config.namespaces[i], ids[i]);
    if (flaw.empty()) continue;
    fail_invalid({.action = fmt::format("serve namespace {} of {}", ids[i], name), .cause = flaw});
  }
  check_hosts(config, name, device);
}

Subsystem::Subsystem(const SubsystemConfig& config, const Runtime& runtime,
                     const std::shared_ptr<Disks>& disks)
    : nqn_(config.nqn), hosts_(config.hosts) {
  const bool alone = runtime.workers() == 1;
  std::vector<std::shared_ptr<Namespace>> volumes;
  for (const std::uint32_t id : ids_of(config)) {
    const NamespaceConfig& one = config.namespaces[volumes.size()];
    Namespace& volume = *volumes.emplace_back(std::make_shared<Namespace>());
    volume.id = id;
    volume.block_shift = static_cast<std::uint8_t>(std::countr_zero(one.block_bytes));
    volume.read_only = one.read_only;
    volume.allows_in_place = alone || one.read_only;
    const auto image = one.path.empty() ? nullptr : std::make_shared<Image>(one, disks);
    volume.store = image != nullptr ? image : one.store;
    if (is_ram(one)) {
      volume.store =
          std::make_shared<Ram>(runtime.worker().domain(), one.bytes,
                                alone ? Ram::Sharing::none : Ram::Sharing::between_threads);
    }
    volume.blocks = (image != nullptr ? image->bytes() : one.bytes) >> volume.block_shift;
    volume.identity = identity_of(image.get(), one);
  }
  if (nqn_.empty()) nqn_ = nqn_for(volumes);
  for (std::size_t i = 0; i < volumes.size(); ++i)
    name_volume(*volumes[i], nqn_, config.namespaces[i]);
  volumes_.assign(volumes.begin(), volumes.end());
  std::ranges::sort(volumes_, {}, &Namespace::id);
  for (const std::shared_ptr<const Namespace>& volume : volumes_) {
    by_id_.resize(volume->id + 1);
    by_id_.back() = volume.get();
  }
}

bool Subsystem::allows(const std::string& host_nqn) const noexcept {
  return !hosts_ || std::ranges::find(*hosts_, host_nqn) != hosts_->end();
}

}  // namespace manaq::nvmf::target
