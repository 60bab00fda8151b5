#include "nvmf/target/naming.hpp"

#include <filesystem>
#include <map>

#include "base/log.hpp"
#include "nvmf/names.hpp"
#include "nvmf/target/image.hpp"

namespace manaq::nvmf::target {
namespace {

constexpr const char* kDefaultNqnStart = "nqn.2026-01.invalid.manaq:";

}  // namespace

Identity identity_of(const Namespace& volume) {
  const NamespaceConfig& config = volume.config;
  if (config.uuid && volume.ram == nullptr) return {.unique = config.uuid->to_string()};
  if (volume.image == nullptr) return {.unique = random_uuid().to_string()};
  Identity identity = volume.image->identity();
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
std::string default_nqn(const std::vector<std::shared_ptr<Namespace>>& volumes) {
  std::map<std::uint32_t, std::string> by_id;
  for (const std::shared_ptr<Namespace>& volume : volumes)
    by_id[volume->id] = fmt::format("{} {}", 1U << volume->block_shift, volume->identity.unique);
  std::string text = identity_of_machine();
  for (const auto& [id, disk] : by_id) text += fmt::format("\n{} {}", id, disk);
  return kDefaultNqnStart + uuid_for(text).to_string();
}

bool is_default_nqn(const std::string& nqn) noexcept { return nqn.starts_with(kDefaultNqnStart); }

void name_volume(Namespace& volume, const std::string& nqn) {
  const NamespaceConfig& config = volume.config;
  const Identity& identity = volume.identity;
  const auto within = [&](std::string_view text) {
    return uuid_for(fmt::format("{} {} {}", nqn, volume.id, text));
  };
  if (config.uuid) {
    volume.uuid = *config.uuid;
  } else if (identity.label.empty()) {
    volume.uuid = within(identity.unique);
  } else if (volume.image->is_device()) {
    volume.uuid = within(identity.label);
  } else {
    const Uuid by_name = within(std::filesystem::path(config.path).filename().string());
    volume.uuid = uuid_for(by_name.to_string() + " " + identity.label);
  }
  const bool vouched_for = config.uuid && volume.ram == nullptr;
  volume.nguid = config.nguid.value_or(vouched_for ? volume.uuid : within(identity.unique));
}

}  // namespace manaq::nvmf::target
