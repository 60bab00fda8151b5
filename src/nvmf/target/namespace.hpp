#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <set>
#include <string>

#include "manaq/nvmf_target.hpp"
#include "nvmf/status.hpp"
#include "nvmf/target/identity.hpp"
#include "nvmf/target/meters.hpp"

namespace manaq::nvmf::target {

class Image;
class Ram;

inline constexpr std::uint32_t kMaxNamespaceId = 1024;

// A store, as hosts see it. It never changes once it is served, so all workers share it.
struct Namespace : std::enable_shared_from_this<Namespace> {
  [[nodiscard]] bool holds(std::uint64_t first, std::uint64_t count) const noexcept {
    return first <= blocks && count <= blocks - first;
  }
  // RAM that has grown is another object.
  [[nodiscard]] bool has_blocks_of(const Namespace& other) const noexcept {
    return store == other.store || (ram && other.ram);
  }
  [[nodiscard]] bool is_same_disk(const Namespace& other) const noexcept {
    return has_blocks_of(other) && uuid == other.uuid && nguid == other.nguid &&
           block_shift == other.block_shift;
  }
  // To a host.
  [[nodiscard]] bool looks_like(const Namespace& other) const noexcept {
    return is_same_disk(other) && blocks == other.blocks && read_only == other.read_only;
  }
  // For the target's own ends. It logs a failure, and returns it.
  Task<std::exception_ptr> flush(Worker& worker) const;
  // For what the store has thrown; `otherwise` if that has no status of its own. It logs the cause,
  // unless the last failure had the same code.
  [[nodiscard]] Code status_for(const std::exception_ptr& failure, Code otherwise) const noexcept;

  std::uint32_t id = 0;
  std::uint64_t blocks = 0;
  std::uint8_t block_shift = 0;
  bool read_only = false;
  bool needs_flush = false;      // hosts may write to it, or could before a reload
  bool allows_in_place = false;  // no two workers can meet on a block that one of them writes
  std::shared_ptr<Store> store = {};
  std::shared_ptr<Meters> meters = {};
  std::shared_ptr<Image> image = {};  // `store`, if it is one of these
  std::shared_ptr<Ram> ram = {};
  NamespaceConfig config = {};
  Identity identity = {};
  Uuid uuid = {};
  Uuid nguid = {};
  std::string name = {};  // for the log
  // If another disk has had its id: the hosts that have identified it since. For the first worker.
  std::shared_ptr<std::set<std::string>> known_to = {};
  mutable std::atomic<int> last_failure = 0;
};

}  // namespace manaq::nvmf::target
