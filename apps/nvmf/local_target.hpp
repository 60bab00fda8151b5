#pragma once

#include <optional>

#include "common/child_process.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/client.hpp"

namespace manaq::storage {

// A target in a second process, on another core and a local link of its own. It ends with this.
class LocalTarget {
 public:
  // Points `client` at it, and returns once it listens. No device may be open yet.
  LocalTarget(Client& client, nvmf::TargetConfig exports);
  ~LocalTarget() { process_->terminate(); }

  // Throws Error unless it ends well.
  void stop();

 private:
  std::optional<app::ChildProcess> process_;
};

}  // namespace manaq::storage
