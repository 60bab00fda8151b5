// What can be said of a list of subsystems without touching a file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "nvmf/target/subsystem.hpp"

namespace manaq::nvmf::target {

// Those of its namespaces, in the order in which they are given.
[[nodiscard]] std::vector<std::uint32_t> ids_of(const SubsystemConfig& config);
[[nodiscard]] inline bool is_ram(const NamespaceConfig& config) noexcept {
  return config.path.empty() && !config.store;
}

// Throws Error for what is wrong with the description itself.
void check_subsystem(const SubsystemConfig& config, const Device& device);

// The NQNs, UUIDs and NGUIDs of one target. Adding one for the second time throws Error.
class UniqueNames {
 public:
  explicit UniqueNames(const Subsystems& served);

  void add(const SubsystemConfig& config);
  void add(const Subsystem& subsystem);

 private:
  struct Hash {
    std::size_t operator()(const Uuid& uuid) const noexcept {
      return std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(uuid.bytes.data()), uuid.bytes.size()});
    }
  };

  void add_nqn(const std::string& nqn);

  std::unordered_set<std::string_view> nqns_;  // of what has been added, which outlives this
  std::unordered_set<Uuid, Hash> uuids_;
  std::unordered_set<Uuid, Hash> nguids_;
};

}  // namespace manaq::nvmf::target
