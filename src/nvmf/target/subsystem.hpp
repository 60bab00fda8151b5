#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/target/namespace.hpp"

namespace manaq::nvmf::target {

// It never changes, so all workers share it. A reload makes another, with the same objects for the
// namespaces that stay as they are.
class Subsystem : Immovable {
 public:
  using Volumes = std::vector<std::shared_ptr<const Namespace>>;

  // `before` is the one that it replaces, or null.
  Subsystem(SubsystemConfig config, std::string nqn, Volumes volumes, const Subsystem* before);

  [[nodiscard]] const SubsystemConfig& config() const noexcept { return config_; }
  [[nodiscard]] const std::string& nqn() const noexcept { return nqn_; }
  // New each time the subsystem is opened: a crash may lie between.
  [[nodiscard]] const Uuid& cache_id() const noexcept { return cache_id_; }
  [[nodiscard]] bool allows(const std::string& host_nqn) const noexcept;
  // Null unless the host must authenticate.
  [[nodiscard]] const HostSecrets* secrets_of(const std::string& host_nqn) const noexcept;
  // In the order of their ids.
  [[nodiscard]] const Volumes& volumes() const noexcept { return volumes_; }
  [[nodiscard]] const Namespace* find(std::uint32_t id) const noexcept {
    return id < by_id_.size() ? by_id_[id] : nullptr;
  }
  [[nodiscard]] bool shares_a_store_with(const Subsystem& other) const;

 private:
  SubsystemConfig config_;
  std::vector<std::string_view> hosts_;  // those of `config_`, sorted
  std::string nqn_;
  Uuid cache_id_;
  Volumes volumes_;
  std::vector<const Namespace*> by_id_;
};

using Subsystems = std::vector<std::shared_ptr<const Subsystem>>;
// By NQN, the namespace ids that have been served. A host may remember those of a subsystem that is
// gone.
using UsedIds = std::unordered_map<std::string, std::bitset<kMaxNamespaceId + 1>>;

}  // namespace manaq::nvmf::target
