#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
#include <vector>

#include "nvmf/host/group.hpp"

namespace manaq::nvmf::host {

// A namespace, as the program knows it.
struct Space {
  [[nodiscard]] bool is_replaced() const noexcept { return paths.none(); }

  NamespaceInfo info;
  std::shared_ptr<Ledger> ledger;
  std::uint64_t losses_told = 0;
  std::bitset<kMaxPaths> paths = {};  // whose controllers have it, or were the last to
  bool is_written = false;            // by this session
};

// One session's view of a subsystem. The program's I/O goes only to disks that it knows of, so a
// change at the target takes nothing but paths from them until the program adopts it.
class Namespaces {
 public:
  explicit Namespaces(Group& group) noexcept : group_(group) {}

  [[nodiscard]] const SubsystemInfo& subsystem() const noexcept { return subsystem_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Space>>& all() const noexcept { return spaces_; }
  // These throw Error if there is none.
  [[nodiscard]] const NamespaceInfo& find(std::uint32_t id) const;
  [[nodiscard]] Space& space_of(std::uint32_t id) const {
    return *spaces_[static_cast<std::size_t>(&find(id) - subsystem_.namespaces.data())];
  }

  // For each I/O queue that connects. Only the first gives the namespaces.
  void describe(SubsystemInfo subsystem);
  // For each change of the group.
  void compare(const GroupState& state);
  // Throws Error if two controllers have different disks under one id.
  void require_one_subsystem() const;

  [[nodiscard]] std::vector<NamespaceChange> take_changes();
  void adopt(const NamespaceChange& change);
  // Frees what `adopt` has put aside. No request may be under way.
  void forget_dropped() noexcept { dropped_.clear(); }

 private:
  [[nodiscard]] std::unique_ptr<Space> make_space(const NamespaceInfo& info) const;
  void find_paths(Space& space) const;
  [[nodiscard]] std::vector<NamespaceInfo> offered() const;

  Group& group_;
  SubsystemInfo subsystem_;
  std::vector<std::unique_ptr<Space>> spaces_;  // one for each of `subsystem_.namespaces`
  std::vector<std::unique_ptr<Space>> dropped_;
  std::vector<NamespaceInfo> told_;
  // By path, from the last time that there was any.
  std::vector<std::shared_ptr<const ControllerInfo>> controllers_;
};

}  // namespace manaq::nvmf::host
