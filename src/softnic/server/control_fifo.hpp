#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "manaq/host_action.hpp"

namespace manaq::softnic {

// A FIFO for its owner alone, for as long as this lives. Each line names an action of the host.
class ControlFifo : Immovable {
 public:
  // Replaces a FIFO that nobody reads, and nothing else. Throws Error.
  explicit ControlFifo(std::string path);
  ~ControlFifo();

  // Those of the lines that have come whole. It never waits, and logs a line that names none.
  [[nodiscard]] std::vector<HostAction> read();
  [[nodiscard]] int get() const noexcept { return fifo_.get(); }

 private:
  std::string path_;
  Descriptor fifo_;
  struct stat file_{};
  std::string line_;  // as far as it has come
};

[[nodiscard]] std::string_view name_of(HostAction action) noexcept;

}  // namespace manaq::softnic
