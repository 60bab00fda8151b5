#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "base/immovable.hpp"
#include "nvmf/host/group.hpp"

namespace manaq::nvmf::host {

// Keeps a controller at one address of a group: connects it, keeps it alive, takes its events, and
// connects another when it is lost.
class Path final : public Group::Observer, Immovable {
 public:
  Path(Worker& worker, std::shared_ptr<Group> group, std::size_t index);

  // Ends with the group.
  static Task<> run(std::shared_ptr<Path> self);

 private:
  void on_change() override;
  Task<> keep_connected();
  // One controller's life. Gives what has ended it.
  Task<std::exception_ptr> associate(Duration connect_limit);
  Task<> check_other_caches(std::optional<Uuid> cache_id);
  Task<> watch(ControllerInfo& controller);
  Task<> shut_down();
  Task<> dissociate();
  // Throws Error if the group is to fail.
  void judge(const std::exception_ptr& failure);

  [[nodiscard]] const PathState& own() const noexcept { return state_.paths[index_]; }

  Worker& worker_;
  std::shared_ptr<Group> group_;
  std::size_t index_;
  std::string name_;
  Condition changed_;
  GroupState state_;
  std::optional<Association> association_;
  bool was_up_ = false;  // the last controller
  bool has_warned_ = false;
  std::string why_lost_;
};

}  // namespace manaq::nvmf::host
