// What can be said of a list of subsystems without touching a file.
#pragma once

#include <cstdint>
#include <set>
#include <string>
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
  void add_nqn(const std::string& nqn);

  std::set<std::string> nqns_;
  std::set<Uuid> uuids_;
  std::set<Uuid> nguids_;
};

}  // namespace manaq::nvmf::target
