#pragma once

#include <optional>
#include <string>

#include "base/immovable.hpp"
#include "hw/extensions.hpp"
#include "softnic/device/message.hpp"
#include "softnic/engine/pages.hpp"

namespace manaq::softnic {

// The commands that look into a queue pair, and that switch the wire's capture and faults.
class DebugCommands : Immovable {
 public:
  DebugCommands(Adapter& adapter, DoorbellPages& pages) noexcept
      : adapter_(adapter), pages_(pages) {}
  // The next driver inherits neither this one's faults nor its capture.
  ~DebugCommands();

  void execute(Message& message);

  [[nodiscard]] hw::extension::QueryQpCounters::Response run(
      const hw::extension::QueryQpCounters& request) const;
  hw::extension::QueryQpProgress::Response run(const hw::extension::QueryQpProgress& request);
  void run(const hw::extension::SetFaults& request);
  hw::extension::SetCapture::Response run(const hw::extension::SetCapture& request);
  [[nodiscard]] hw::extension::QueryCapture::Response run(
      const hw::extension::QueryCapture& request) const noexcept;

 private:
  [[nodiscard]] const QueuePair* find(std::uint64_t number) const noexcept;
  [[nodiscard]] bool is_capturing() const noexcept;
  // These return 0 or an errno.
  [[nodiscard]] int start_capture(std::string path);
  [[nodiscard]] int stop_capture();

  Adapter& adapter_;
  DoorbellPages& pages_;
  std::optional<FaultConfig> configured_faults_;  // once the driver has set others
  bool owns_capture_ = false;
};

}  // namespace manaq::softnic
