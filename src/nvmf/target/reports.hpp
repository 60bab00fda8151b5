// What the target says of itself: the pages of Identify, and the logs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "nvmf/names.hpp"
#include "nvmf/pages.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf::target {

// With no subsystem, a discovery controller's.
[[nodiscard]] ControllerPage controller_page(const TargetConfig& config, const Subsystem* subsystem,
                                             std::uint16_t controller_id);
[[nodiscard]] NamespaceList namespaces_after(const Subsystem& subsystem, std::uint32_t id) noexcept;
[[nodiscard]] NamespacePage namespace_page(const Namespace& volume) noexcept;
[[nodiscard]] std::vector<std::byte> names_page(const Namespace& volume);

[[nodiscard]] std::vector<std::byte> error_log();
// Of one namespace, or of kAllNamespaces.
[[nodiscard]] std::vector<std::byte> health_log(const Subsystem& subsystem,
                                                std::uint32_t namespace_id);
[[nodiscard]] std::vector<std::byte> firmware_log();
[[nodiscard]] std::vector<std::byte> changes_log(const std::set<std::uint32_t>& namespace_ids);

// The subsystems that one host may use. Reading a slice costs no more than that slice.
class DiscoveryLog {
 public:
  // Returns whether it has changed.
  bool update(const TargetImpl& target, const std::string& host_nqn);
  // Zeros past the end. `local` is where the host has reached the target.
  [[nodiscard]] std::vector<std::byte> slice(std::uint64_t offset, std::size_t bytes,
                                             const Endpoint& local) const;

 private:
  std::uint64_t generation_ = 0;
  std::vector<std::string> nqns_;
};

}  // namespace manaq::nvmf::target
