#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "nvmf/target/disk_queue.hpp"
#include "nvmf/target/subsystem.hpp"

namespace manaq::nvmf::target {

// Makes subsystems of their descriptions. It changes nothing that is served, so dropping the result
// undoes all. It blocks, and is for any thread.
class Opener {
 public:
  // The result is to replace `served`, whose stores and names it takes over where it can.
  Opener(const Runtime& runtime, std::shared_ptr<Disks> disks, Subsystems served,
         const UsedIds& used_ids);

  // `others` are served beside the result. Throws Error.
  [[nodiscard]] Subsystems open(const std::vector<SubsystemConfig>& configs,
                                const Subsystems& others = {});

 private:
  // `before` is what has the same NQN or id now, or null.
  std::shared_ptr<const Subsystem> open_subsystem(const SubsystemConfig& config,
                                                  const std::shared_ptr<const Subsystem>& before);
  std::shared_ptr<Namespace> open_volume(const NamespaceConfig& config, std::uint32_t id,
                                         const Namespace* before);
  std::shared_ptr<Ram> open_ram(const NamespaceConfig& config, const Namespace* before) const;
  std::shared_ptr<Image> open_file(const NamespaceConfig& config, const Namespace* before);

  const Runtime& runtime_;
  std::shared_ptr<Disks> disks_;
  Subsystems served_;
  const UsedIds& used_ids_;
  // The target's own locks would keep it from opening these again.
  std::map<FileId, std::shared_ptr<Image>> open_files_;
  std::map<FileId, bool> is_written_;  // those that have been taken over
};

}  // namespace manaq::nvmf::target
