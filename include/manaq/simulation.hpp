#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/config.hpp"
#include "manaq/runtime.hpp"

namespace manaq {

namespace sim {
class Host;
class World;
}  // namespace sim

/// What happens to each frame between two nodes.
struct NetworkOptions {
  Duration delay = std::chrono::microseconds(5);
  /// Up to so much longer. Frames between two nodes still keep their order.
  Duration jitter = {};
  // These are probabilities.
  double loss = 0;
  double reorder = 0;  ///< It takes up to three times as long, and later ones pass it.
  double duplicate = 0;
};

struct SimulationOptions {
  std::uint64_t seed = 1;
  NetworkOptions network = {};
  /// For every node. The simulation sets [port], and the device's name and addresses.
  Config config = {};
};

/// A machine of a simulation, with the real driver and the software adapter.
class Node {
 public:
  explicit Node(sim::Host& host) noexcept : host_(host) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  [[nodiscard]] const IpAddress& address() const noexcept;
  [[nodiscard]] bool is_running() const noexcept;
  /// These throw Error after a crash. The simulation polls the workers, so do not `run` them.
  [[nodiscard]] Runtime& runtime() const;
  [[nodiscard]] Worker& worker(std::size_t index = 0) const { return runtime().worker(index); }

  /// As at a power cut, no further frame leaves it. Its tasks are cancelled, and unwind in no time.
  void crash();
  /// Crashes it if it runs, and starts it with a new device and its `main` again. A task cannot
  /// restart its own node.
  void restart();

 private:
  sim::Host& host_;
};

/// Nodes and the network between them, in the calling thread and in virtual time. Tasks run as they
/// are, and the same seed gives the same run. Nothing happens between calls.
///
/// Destroying it crashes the nodes, so declare it after all that their tasks use.
class Simulation {
 public:
  using Main = std::function<Task<>(Worker&)>;

  /// These throw Error for bad arguments.
  explicit Simulation(const SimulationOptions& options = {});
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation();

  /// Starts a node, and spawns `main`, if there is one, on each of its workers.
  Node& add_node(const IpAddress& address, Main main = {});
  Node& add_node(std::string_view address, Main main = {}) {
    return add_node(IpAddress::parse(address), std::move(main));
  }

  /// These throw what leaves a spawned task or a callback, whose node has then crashed.
  void run_for(Duration time);
  /// False if `limit` passes first. `done` is asked after each turn of a node.
  [[nodiscard]] bool run_until(const std::function<bool()>& done,
                               Duration limit = std::chrono::hours(1));
  /// Runs until a task of that node has ended, and gives what it returns or throws. If `limit`
  /// passes first, it cancels the task, and throws Error with `std::errc::timed_out`.
  template <class T>
  T run(Node& node, Task<T> task, Duration limit = std::chrono::hours(1)) {
    const auto value = std::make_shared<detail::ValueOf<T>>();
    run_to_end(node, detail::keep_value(std::move(task), value), limit);
    if constexpr (!std::is_void_v<T>) return std::move(**value);
  }

  void set_network(const NetworkOptions& network);
  /// From now on no frame arrives that way.
  void cut(const Node& from, const Node& to);
  /// Cuts these nodes off from all others, both ways.
  void partition(const std::vector<const Node*>& side);
  /// Undoes every cut.
  void heal() noexcept;

  /// Since the start. Workers' clocks show the same.
  [[nodiscard]] Duration now() const noexcept;
  /// From 0 to `bound` - 1, by the seed: for the choices of a test.
  [[nodiscard]] std::uint64_t random(std::uint64_t bound);
  /// A CRC of every frame so far, with its time. Two runs that differ show it here.
  [[nodiscard]] std::uint64_t digest() const noexcept;
  /// Has `observer` called with each Ethernet frame that a node sends, before any fault.
  void observe(std::function<void(const Node& sender, std::span<const std::byte> frame)> observer);

 private:
  void run_to_end(Node& node, Task<> task, Duration limit);

  std::unique_ptr<sim::World> world_;
};

}  // namespace manaq
