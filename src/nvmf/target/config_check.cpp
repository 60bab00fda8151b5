#include "nvmf/target/config_check.hpp"

#include <sys/types.h>

#include <bit>
#include <limits>

#include "base/fail.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf::target {
namespace {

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
  for (const auto& [host, secrets] : config.secrets) {
    require_nqn(host, "host");
    if (!secrets.host) fail_invalid({"serve " + name, "the secrets of " + host + " lack its own"});
    // A host could then have the subsystem answer its own challenge.
    if (secrets.host == secrets.controller)
      fail_invalid({"serve " + name, host + " and the controller have the same secret"});
  }
  if (config.hosts || !config.secrets.empty()) {
    for (const std::string& host : config.hosts.value_or(std::vector<std::string>()))
      require_nqn(host, "host");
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

[[noreturn]] void refuse_twins(const std::string& nqn, const std::string& cause) {
  fail_invalid({.action = "serve " + (nqn.empty() ? "the subsystem" : nqn), .cause = cause});
}

void require_new(const std::string& nqn, const char* kind, const std::optional<Uuid>& name,
                 auto& names) {
  if (name && !names.insert(*name).second)
    refuse_twins(nqn, fmt::format("two namespaces have the {} {}", kind, name->to_string()));
}

}  // namespace

std::vector<std::uint32_t> ids_of(const SubsystemConfig& config) {
  std::vector<std::uint32_t> ids;
  ids.reserve(config.namespaces.size());
  for (const NamespaceConfig& one : config.namespaces)
    ids.push_back(one.id.value_or(ids.empty() ? 1 : ids.back() + 1));
  return ids;
}

void check_subsystem(const SubsystemConfig& config, const Device& device) {
  if (!config.nqn.empty() || config.namespaces.empty()) require_nqn(config.nqn, "subsystem");
  if (config.nqn == kDiscoveryNqn)
    fail_invalid({.action = "serve " + config.nqn, .cause = "that is the discovery service's NQN"});
  const std::string name = config.nqn.empty() ? "the subsystem" : config.nqn;
  const std::vector<std::uint32_t> ids = ids_of(config);
  std::unordered_set<std::uint32_t> seen;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::string flaw = seen.insert(ids[i]).second ? flaw_of(config.namespaces[i], ids[i])
                                                        : "two namespaces have that id";
    if (flaw.empty()) continue;
    fail_invalid({.action = fmt::format("serve namespace {} of {}", ids[i], name), .cause = flaw});
  }
  check_hosts(config, name, device);
}

UniqueNames::UniqueNames(const Subsystems& served) {
  for (const std::shared_ptr<const Subsystem>& subsystem : served) add(*subsystem);
}

void UniqueNames::add(const SubsystemConfig& config) {
  if (!config.nqn.empty()) add_nqn(config.nqn);
  for (const NamespaceConfig& one : config.namespaces) {
    require_new(config.nqn, "UUID", one.uuid, uuids_);
    require_new(config.nqn, "NGUID", one.nguid, nguids_);
  }
}

void UniqueNames::add(const Subsystem& subsystem) {
  add_nqn(subsystem.nqn());
  for (const std::shared_ptr<const Namespace>& volume : subsystem.volumes()) {
    require_new(subsystem.nqn(), "UUID", volume->uuid, uuids_);
    require_new(subsystem.nqn(), "NGUID", volume->nguid, nguids_);
  }
}

void UniqueNames::add_nqn(const std::string& nqn) {
  if (!nqns_.insert(nqn).second) refuse_twins(nqn, "two subsystems have that NQN");
}

}  // namespace manaq::nvmf::target
