#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "manaq/simulation.hpp"

namespace manaq::sim {

using Frame = std::vector<std::byte>;

// The frames that are on their way between hosts, and their faults.
class Network {
 public:
  // The numbers of two hosts: the sender's first.
  using Way = std::pair<std::size_t, std::size_t>;
  struct Arrival {
    Way way;
    Frame frame;
  };

  // These two throw Error.
  Network(const NetworkOptions& options, std::uint64_t seed);
  void set(const NetworkOptions& options);
  void cut(Way way) { cuts_.insert(way); }
  void heal() noexcept { cuts_.clear(); }

  void send(Way way, Frame frame, Time now);
  [[nodiscard]] Time next_due() const noexcept {
    return in_flight_.empty() ? Time::max() : in_flight_.begin()->first;
  }
  [[nodiscard]] std::optional<Arrival> take_due(Time now);

 private:
  [[nodiscard]] double fraction() noexcept;
  [[nodiscard]] Duration part_of(Duration time) noexcept;
  [[nodiscard]] Time arrival_time(Way way, Time now);

  NetworkOptions options_;
  std::mt19937_64 random_;
  std::multimap<Time, Arrival> in_flight_;  // equals keep their order
  std::map<Way, Time> latest_arrivals_;
  std::set<Way> cuts_;
};

}  // namespace manaq::sim
