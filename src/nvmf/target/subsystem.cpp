#include "nvmf/target/subsystem.hpp"

#include <sys/sysmacros.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <limits>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "nvmf/names.hpp"
#include "nvmf/target/identity.hpp"

namespace manaq::nvmf::target {
namespace {

std::vector<std::uint32_t> ids_of(const SubsystemConfig& config) {
  std::vector<std::uint32_t> ids;
  ids.reserve(config.namespaces.size());
  for (const NamespaceConfig& one : config.namespaces)
    ids.push_back(one.id.value_or(ids.empty() ? 1 : ids.back() + 1));
  return ids;
}

// What is wrong with it, if anything.
std::string flaw_of(const NamespaceConfig& config, std::uint32_t id) {
  if (id == 0 || id > Subsystem::kMaxNamespaceId)
    return fmt::format("its id is not from 1 to {}", Subsystem::kMaxNamespaceId);
  if (!std::has_single_bit(config.block_bytes) || config.block_bytes < 512 ||
      config.block_bytes > 4096)
    return fmt::format("a block has 512, 1024, 2048 or 4096 bytes, not {}", config.block_bytes);
  if (config.path.empty() && config.bytes == 0) return "it has neither a file nor a size";
  if (config.path.find('\0') != std::string::npos) return "its path has a NUL in it";
  if (config.bytes % config.block_bytes != 0)
    return fmt::format("{} bytes are no whole blocks of {}", config.bytes, config.block_bytes);
  if (config.bytes > std::uint64_t{std::numeric_limits<off_t>::max()}) return "it is too large";
  if (config.uuid == Uuid{}) return "its UUID is all zeros";
  return {};
}

// `volume.uuid` follows from the name so far. But a new file of the same name is another disk, and
// a block device may have another name after each boot.
Uuid uuid_of_image(const std::string& nqn, const Volume& volume, const std::string& path) {
  const std::optional<dev_t> device = volume.image->block_device();
  if (!device) {
    const std::string birth = birth_of(volume.image->descriptor());
    return birth.empty() ? volume.uuid : uuid_for(volume.uuid.to_string() + " " + birth);
  }
  const std::string disk =
      identity_of_device(fmt::format("/sys/dev/block/{}:{}", major(*device), minor(*device)));
  if (!disk.empty()) return uuid_for(fmt::format("{} {} {}", nqn, volume.id, disk));
  log::warning("{} has no identifier, so hosts will not notice if another disk gets its name",
               path);
  return volume.uuid;
}

}  // namespace

void Subsystem::check(const SubsystemConfig& config) {
  require_nqn(config.nqn, "subsystem");
  if (config.nqn == kDiscoveryNqn)
    fail_invalid({.action = "serve " + config.nqn, .cause = "that is the discovery service's NQN"});
  for (const std::string& host : config.hosts.value_or(std::vector<std::string>{}))
    require_nqn(host, "host");
  const std::vector<std::uint32_t> ids = ids_of(config);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::string flaw = std::ranges::count(ids, ids[i]) > 1
                                 ? "two namespaces have that id"
                                 : flaw_of(config.namespaces[i], ids[i]);
    if (flaw.empty()) continue;
    fail_invalid(
        {.action = fmt::format("serve namespace {} of {}", ids[i], config.nqn), .cause = flaw});
  }
}

// With the file's name in it, a host notices when two images have changed places.
std::vector<Uuid> Subsystem::uuids(const SubsystemConfig& config) {
  std::vector<Uuid> uuids;
  for (const std::uint32_t id : ids_of(config)) {
    const NamespaceConfig& one = config.namespaces[uuids.size()];
    const std::string name = std::filesystem::path(one.path).filename();
    uuids.push_back(one.uuid.value_or(uuid_for(fmt::format("{} {} {}", config.nqn, id, name))));
  }
  return uuids;
}

Subsystem::Subsystem(const SubsystemConfig& config, const ProtectionDomain& domain)
    : nqn_(config.nqn), hosts_(config.hosts) {
  const std::vector<std::uint32_t> ids = ids_of(config);
  const std::vector<Uuid> names = uuids(config);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const NamespaceConfig& one = config.namespaces[i];
    Volume volume{.id = ids[i],
                  .block_shift = static_cast<std::uint8_t>(std::countr_zero(one.block_bytes)),
                  .read_only = one.read_only,
                  .uuid = names[i]};
    if (one.path.empty()) {
      volume.ram = MemoryRegion::allocate(domain, one.bytes, IBV_ACCESS_LOCAL_WRITE);
    } else {
      volume.image = std::make_unique<Image>(one);
      if (!one.uuid) volume.uuid = uuid_of_image(nqn_, volume, one.path);
    }
    volume.blocks = (volume.image ? volume.image->bytes() : one.bytes) >> volume.block_shift;
    volumes_.push_back(std::move(volume));
  }
  std::ranges::sort(volumes_, {}, &Volume::id);
  for (const Volume& volume : volumes_) {
    by_id_.resize(volume.id + 1);
    by_id_.back() = &volume;
  }
}

bool Subsystem::allows(const std::string& host_nqn) const noexcept {
  return !hosts_ || std::ranges::find(*hosts_, host_nqn) != hosts_->end();
}

bool Subsystem::has_images() const noexcept {
  return std::ranges::any_of(volumes_, [](const Volume& one) { return one.image != nullptr; });
}

}  // namespace manaq::nvmf::target
