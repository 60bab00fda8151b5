#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "manaq/nvmf_target.hpp"
#include "nvmf/names.hpp"
#include "nvmf/target/image.hpp"
#include "nvmf/target/ram.hpp"

namespace manaq::nvmf::target {

// A namespace. It has either `ram` or an `image`.
struct Namespace {
  [[nodiscard]] bool holds(std::uint64_t first, std::uint64_t count) const noexcept {
    return first <= blocks && count <= blocks - first;
  }

  std::uint32_t id = 0;
  std::uint64_t blocks = 0;
  std::uint8_t block_shift = 0;
  bool read_only = false;
  std::optional<Ram> ram = {};
  std::unique_ptr<Image> image = {};
  Uuid uuid = {};
  Uuid nguid = {};
};

// It never changes, so all workers share it.
class Subsystem {
 public:
  static constexpr std::uint32_t kMaxNamespaceId = 1024;

  // Throws Error for what is wrong with the description itself, and touches no file.
  static void check(const SubsystemConfig& config, const Device& device);

  Subsystem(const SubsystemConfig& config, const ProtectionDomain& domain, std::size_t workers);

  [[nodiscard]] const std::string& nqn() const noexcept { return nqn_; }
  // New each time the subsystem is opened: a crash may lie between.
  [[nodiscard]] const Uuid& cache_id() const noexcept { return cache_id_; }
  [[nodiscard]] bool allows(const std::string& host_nqn) const noexcept;
  [[nodiscard]] bool has_images() const noexcept;
  // In the order of their ids.
  [[nodiscard]] const std::vector<Namespace>& volumes() const noexcept { return volumes_; }
  [[nodiscard]] const Namespace* find(std::uint32_t id) const noexcept {
    return id < by_id_.size() ? by_id_[id] : nullptr;
  }

 private:
  std::string nqn_;
  Uuid cache_id_ = random_uuid();
  std::optional<std::vector<std::string>> hosts_;
  std::vector<Namespace> volumes_;
  std::vector<const Namespace*> by_id_;
};

}  // namespace manaq::nvmf::target
