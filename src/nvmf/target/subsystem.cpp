#include "nvmf/target/subsystem.hpp"

#include <algorithm>
#include <utility>

#include "nvmf/names.hpp"

namespace manaq::nvmf::target {

Subsystem::Subsystem(SubsystemConfig config, std::string nqn, Volumes volumes,
                     const Subsystem* before)
    : config_(std::move(config)),
      nqn_(std::move(nqn)),
      cache_id_(before != nullptr ? before->cache_id_ : random_uuid()),
      volumes_(std::move(volumes)) {
  std::ranges::sort(volumes_, {}, &Namespace::id);
  for (const std::shared_ptr<const Namespace>& volume : volumes_) {
    by_id_.resize(volume->id + 1);
    by_id_.back() = volume.get();
  }
}

bool Subsystem::allows(const std::string& host_nqn) const noexcept {
  if (config_.secrets.contains(host_nqn)) return true;
  if (!config_.hosts) return config_.secrets.empty();
  return std::ranges::find(*config_.hosts, host_nqn) != config_.hosts->end();
}

const HostSecrets* Subsystem::secrets_of(const std::string& host_nqn) const noexcept {
  const auto found = config_.secrets.find(host_nqn);
  return found != config_.secrets.end() ? &found->second : nullptr;
}

bool Subsystem::shares_a_store_with(const Subsystem& other) const noexcept {
  // RAM that has grown is another store, with the same meters.
  const auto share = [&](const auto& part) {
    return std::ranges::find_first_of(volumes_, other.volumes_, {}, part, part) != volumes_.end();
  };
  return share(&Namespace::store) || share(&Namespace::meters);
}

}  // namespace manaq::nvmf::target
