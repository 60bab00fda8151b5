// Tests replicated_store.hpp under loss, a partition and a crash, with one seed after another.
//   simulated_store FIRST-SEED LAST-SEED [BACKUPS-NEEDED]
// With 0 for the third, the primary has a bug: it answers before a backup has the entry.
#include <algorithm>
#include <iostream>
#include <manaq/simulation.hpp>
#include <optional>

#include "replicated_store.hpp"

namespace {

using namespace std::chrono_literals;

// Counts up under a key of its own, and notes each put that is said to be safe.
manaq::Task<> client(manaq::Worker& worker, std::string key, store::Log& acknowledged) try {
  manaq::Connection primary = co_await worker.connect("10.0.0.1", store::kPort, store::kOptions);
  for (int count = 0; count < 8; ++count) {
    const std::string entry = key + "=" + std::to_string(count);
    const std::string answer = co_await store::ask(primary, entry);
    if (answer != "ok") continue;
    acknowledged.push_back(entry);
    const std::string value = co_await store::ask(primary, key);
    if (value != std::to_string(count)) throw std::logic_error("a get has missed " + entry);
  }
} catch (const manaq::Error&) {  // NOLINT(bugprone-empty-catch): the primary is out of reach
}

// Returns the puts that were acknowledged. Throws if one is lost.
std::size_t try_seed(std::uint64_t seed, std::size_t backups_needed) {
  std::array<store::Log, 3> logs;
  store::Log acknowledged;
  std::optional<store::Primary> primary;
  manaq::Simulation simulation(
      {.seed = seed, .network = {.jitter = 10us, .loss = 0.01, .reorder = 0.01}});

  const std::array servers{
      &simulation.add_node("10.0.0.1",
                           [&](manaq::Worker& worker) {
                             primary.emplace(worker, logs[0], backups_needed);
                             return primary->run("10.0.0.2", "10.0.0.3");
                           }),
      &simulation.add_node("10.0.0.2",
                           [&](auto& worker) { return store::backup(worker, logs[1]); }),
      &simulation.add_node("10.0.0.3",
                           [&](auto& worker) { return store::backup(worker, logs[2]); })};
  simulation.add_node("10.0.0.4", [&](manaq::Worker& worker) {
    return manaq::all(client(worker, "a", acknowledged), client(worker, "b", acknowledged));
  });

  simulation.run_for(1us * simulation.random(400));
  simulation.partition({servers[simulation.random(3)]});
  simulation.run_for(1us * simulation.random(200));
  const std::size_t victim = simulation.random(3);
  servers[victim]->crash();
  logs[victim].clear();
  simulation.heal();
  simulation.run_for(3s);

  for (const std::string& entry : acknowledged) {
    const auto has_it = [&](const store::Log& log) { return std::ranges::count(log, entry) != 0; };
    if (std::ranges::none_of(logs, has_it)) throw std::logic_error(entry + " is lost");
  }
  return acknowledged.size();
}

}  // namespace

int main(int argc, char** argv) {
  const auto number = [&](int place, std::uint64_t usual) {
    return place < argc ? std::strtoull(argv[place], nullptr, 10) : usual;
  };
  std::size_t puts = 0;
  for (std::uint64_t seed = number(1, 1); seed <= number(2, 1000); ++seed) {
    try {
      puts += try_seed(seed, number(3, 1));
    } catch (const std::exception& failure) {
      std::cout << "seed " << seed << ": " << failure.what() << '\n';
      return 1;
    }
  }
  std::cout << puts << " puts, none lost\n";
}
