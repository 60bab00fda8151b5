#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "manaq/config.hpp"
#include "manaq/device.hpp"
#include "manaq/task.hpp"
#include "manaq/worker.hpp"

namespace manaq {

class MetricSource;
namespace async {
class ReactorPool;
}

/// A device and its workers. Destroying it stops them, and completes all that is still under way;
/// no other thread may poll one by then.
///
/// If the device is lost, its queue pairs close, and the runtime looks for it until it is back.
/// Then buffers, regions and listeners work again, and the device has the event
/// IBV_EVENT_PORT_ACTIVE.
class Runtime {
 public:
  /// These start the EAL if nobody has, and open the device. They throw Error.
  explicit Runtime(const Config& config = {});
  /// Takes `--config FILE`, the environment, `--set KEY=VALUE`, `--profile NAME` and `--device
  /// NAME`, and gives the words before a `--` to the EAL.
  Runtime(int argc, const char* const* argv);
  explicit Runtime(std::unique_ptr<async::ReactorPool> reactor_pool) noexcept;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  /// Spawns `main` on each worker, and polls each on its lcore, the first on the calling thread,
  /// until no worker has a task left. An exception in one stops all, and is thrown from here.
  void run(const std::function<Task<>(Worker&)>& main);
  /// The same for a program's `main`: Ctrl-C stops the workers, and a failure is printed. Returns
  /// the exit status: 0, 1 for a failure, or 2 for bad usage.
  int on_each_worker(const std::function<Task<>(Worker&)>& main) noexcept;
  /// A whole `main`: the same, on a runtime from the command line, which must have no other words.
  /// Its options override `defaults`.
  static int main(int argc, const char* const* argv, const std::function<Task<>(Worker&)>& task,
                  const Config& defaults = {}) noexcept;

  /// Has each worker close its queue pairs and cancel its waits, for good. Any thread may call it,
  /// and so may a signal handler.
  void stop() noexcept;

  /// To poll in loops of your own, each by one thread. The first also runs the connection manager.
  [[nodiscard]] Worker& worker(std::size_t index = 0) const;
  [[nodiscard]] std::size_t workers() const noexcept;
  [[nodiscard]] Device& device() const noexcept;
  /// The words of the command line that were not manaq's, without the program's name.
  [[nodiscard]] const std::vector<std::string>& arguments() const noexcept { return arguments_; }

 private:
  std::vector<std::string> arguments_;
  std::unique_ptr<async::ReactorPool> reactor_pool_;
  std::vector<MetricSource> metrics_;
};

}  // namespace manaq
