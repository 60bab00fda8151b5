#include "manaq/simulation.hpp"

#include <tuple>
#include <utility>

#include "base/fail.hpp"
#include "sim/world.hpp"

namespace manaq {
namespace {

struct TaskEnd {
  bool has_come = false;
  std::exception_ptr failure;
};

Task<> note_end(Task<> task, std::shared_ptr<TaskEnd> end) {
  try {
    co_await task;
  } catch (...) {
    end->failure = std::current_exception();
  }
  end->has_come = true;
}

}  // namespace

const IpAddress& Node::address() const noexcept { return host_.address(); }
bool Node::is_running() const noexcept { return host_.is_running(); }
Runtime& Node::runtime() const { return host_.runtime(); }
void Node::crash() { host_.crash(); }
void Node::restart() { host_.restart(); }

Simulation::Simulation(const SimulationOptions& options)
    : world_(std::make_unique<sim::World>(options)) {}

Simulation::~Simulation() = default;

Node& Simulation::add_node(const IpAddress& address, Main main) {
  return world_->add(address, std::move(main)).node;
}

void Simulation::run_for(Duration time) {
  world_->run_until([] { return false; }, time);
}

bool Simulation::run_until(const std::function<bool()>& done, Duration limit) {
  return world_->run_until(done, limit);
}

void Simulation::run_to_end(Node& node, Task<> task, Duration limit) {
  std::ignore = world_->number_of(node);
  const auto end = std::make_shared<TaskEnd>();
  const TaskHandle handle = node.worker().spawn(note_end(std::move(task), end));
  const auto has_ended = [&] { return handle.done(); };
  std::exception_ptr failure;
  try {
    if (!run_until(has_ended, limit)) {
      throw Error(std::errc::timed_out, {.action = "run a task on " + node.address().to_string(),
                                         .cause = "it has not ended in the time given"});
    }
  } catch (...) {
    failure = std::current_exception();
  }
  if (!handle.done()) {
    // It may use what its caller has. One that will not end goes with its node.
    handle.cancel();
    if (!run_until(has_ended, std::chrono::minutes(1))) node.crash();
  }
  if (failure) std::rethrow_exception(failure);
  if (end->failure) std::rethrow_exception(end->failure);
  if (end->has_come) return;
  throw Error(std::errc::operation_canceled,
              {.action = "run a task on " + node.address().to_string(), .cause = "it has crashed"});
}

void Simulation::set_network(const NetworkOptions& network) { world_->network.set(network); }

void Simulation::cut(const Node& from, const Node& to) {
  world_->network.cut({world_->number_of(from), world_->number_of(to)});
}

void Simulation::partition(const std::vector<const Node*>& side) {
  std::vector<bool> is_inside(world_->size());
  for (const Node* node : side) is_inside[world_->number_of(*node)] = true;
  for (std::size_t from = 0; from < is_inside.size(); ++from) {
    for (std::size_t to = 0; to < is_inside.size(); ++to) {
      if (is_inside[from] != is_inside[to]) world_->network.cut({from, to});
    }
  }
}

void Simulation::heal() noexcept { world_->network.heal(); }

Duration Simulation::now() const noexcept { return world_->now; }

std::uint64_t Simulation::random(std::uint64_t bound) {
  if (bound == 0) fail_invalid({"pick a number below 0", "there is none"});
  return world_->choices() % bound;
}

std::uint64_t Simulation::digest() const noexcept { return world_->digest; }

void Simulation::observe(std::function<void(const Node&, std::span<const std::byte>)> observer) {
  world_->observer = std::move(observer);
}

}  // namespace manaq
