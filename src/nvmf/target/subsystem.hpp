#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "manaq/nvmf_target.hpp"
#include "nvmf/names.hpp"
#include "nvmf/target/disk_queue.hpp"
#include "nvmf/target/namespace.hpp"

namespace manaq::nvmf::target {

// It never changes, so all workers share it.
class Subsystem {
 public:
  using Volumes = std::vector<std::shared_ptr<const Namespace>>;

  // Throws Error for what is wrong with the description itself, and touches no file.
  static void check(const SubsystemConfig& config, const Device& device);

  Subsystem(const SubsystemConfig& config, const Runtime& runtime,
            const std::shared_ptr<Disks>& disks);

  [[nodiscard]] const std::string& nqn() const noexcept { return nqn_; }
  // New each time the subsystem is opened: a crash may lie between.
  [[nodiscard]] const Uuid& cache_id() const noexcept { return cache_id_; }
  [[nodiscard]] bool allows(const std::string& host_nqn) const noexcept;
  // In the order of their ids.
  [[nodiscard]] const Volumes& volumes() const noexcept { return volumes_; }
  [[nodiscard]] const Namespace* find(std::uint32_t id) const noexcept {
    return id < by_id_.size() ? by_id_[id] : nullptr;
  }

 private:
  std::string nqn_;
  Uuid cache_id_ = random_uuid();
  std::optional<std::vector<std::string>> hosts_;
  Volumes volumes_;
  std::vector<const Namespace*> by_id_;
};

}  // namespace manaq::nvmf::target
