#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/nvmf.hpp"
#include "nvmf/wire.hpp"
#include "support/workers.hpp"

namespace manaq::test {

// A target that is not manaq's, on several ports of host 2. As in Linux's, a new controller waits
// for no old one, and the keep-alive timer takes any traffic and counts in seconds. It has neither
// Write Zeroes nor deallocation.
class ForeignTarget : Immovable {
 public:
  static constexpr std::uint16_t kPorts = 3;
  struct Volume {
    nvmf::Uuid uuid;
    std::string cached;
    std::string durable = cached;
  };

  explicit ForeignTarget(WorkerRig& rig, std::size_t bytes = 1 << 20);
  ~ForeignTarget();

  [[nodiscard]] static std::vector<Endpoint> addresses();
  [[nodiscard]] std::string& blocks() { return volumes.at(1).cached; }
  // Closes a port's queues. Its stalled writes stay.
  void drop(std::uint16_t port);
  // Drops all, and loses what is not durable.
  void crash();
  // Tells each controller that has asked, unless it has not read the log since the last time.
  void announce_change();

  std::map<std::uint32_t, Volume> volumes;
  std::set<std::uint16_t> closed_ports;
  // Their writes are not answered, and land when the test calls what they leave in `stalled`.
  std::set<std::uint16_t> stalling_ports;
  std::vector<std::function<void()>> stalled;
  std::map<std::uint16_t, int> flushes;  // by port
  int flushes_to_fail = 0;               // each also loses the cache
  std::uint16_t next_controller_id = 1;
  std::uint32_t most_queues = 8;
  std::vector<nvmf::Sgl> sgls;  // of reads and writes

 private:
  struct Queue;

  Task<> listen(std::uint16_t port);
  Task<> serve(std::shared_ptr<Queue> queue);
  Task<> execute(std::shared_ptr<Queue> queue, Buffer capsule);
  void administer(Queue& queue, const nvmf::Command& command);
  [[nodiscard]] std::string identity(const nvmf::Command& command) const;
  void flush(Queue& queue, const nvmf::Command& command);

  WorkerRig& rig_;
  std::list<Listener> listeners_;
  std::vector<std::shared_ptr<Queue>> queues_;
};

}  // namespace manaq::test
