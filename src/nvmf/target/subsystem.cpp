#include "nvmf/target/subsystem.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "nvmf/names.hpp"

namespace manaq::nvmf::target {

Subsystem::Subsystem(SubsystemConfig config, std::string nqn, Volumes volumes,
                     const Subsystem* before)
    : config_(std::move(config)),
      nqn_(std::move(nqn)),
      cache_id_(before != nullptr ? before->cache_id_ : random_uuid()),
      volumes_(std::move(volumes)) {
  if (config_.hosts) hosts_.assign(config_.hosts->begin(), config_.hosts->end());
  std::ranges::sort(hosts_);
  std::ranges::sort(volumes_, {}, &Namespace::id);
  for (const std::shared_ptr<const Namespace>& volume : volumes_) {
    by_id_.resize(volume->id + 1);
    by_id_.back() = volume.get();
  }
}

bool Subsystem::allows(const std::string& host_nqn) const noexcept {
  if (config_.secrets.contains(host_nqn)) return true;
  if (!config_.hosts) return config_.secrets.empty();
  return std::ranges::binary_search(hosts_, std::string_view(host_nqn));
}

const HostSecrets* Subsystem::secrets_of(const std::string& host_nqn) const noexcept {
  const auto found = config_.secrets.find(host_nqn);
  return found != config_.secrets.end() ? &found->second : nullptr;
}

bool Subsystem::shares_a_store_with(const Subsystem& other) const {
  // RAM that has grown is another store, with the same meters.
  std::unordered_set<const void*> parts;
  for (const auto& volume : volumes_) parts.insert({volume->store.get(), volume->meters.get()});
  return std::ranges::any_of(other.volumes_, [&](const auto& volume) {
    return parts.contains(volume->store.get()) || parts.contains(volume->meters.get());
  });
}

}  // namespace manaq::nvmf::target
