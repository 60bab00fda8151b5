#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <span>

#include "base/immovable.hpp"
#include "sim/host.hpp"
#include "sim/network.hpp"

namespace manaq::sim {

// What a Simulation stands for: the hosts, their network and the clock.
class World : Immovable {
 public:
  // These throw Error.
  explicit World(const SimulationOptions& options);
  ~World();
  Host& add(const IpAddress& address, Simulation::Main main);
  [[nodiscard]] std::size_t number_of(const Node& node) const;
  bool run_until(const std::function<bool()>& done, Duration limit);

  [[nodiscard]] std::size_t size() const noexcept { return hosts_.size(); }

  std::mt19937_64 seeds;
  std::mt19937_64 choices{seeds()};
  Network network;
  Time now{};
  std::uint64_t digest = 0;
  std::function<void(const Node&, std::span<const std::byte>)> observer;

 private:
  void move_clock_to(Time time) noexcept;
  void carry_frames_of(std::size_t sender);

  Config config_;
  std::shared_ptr<AddressSpace> memory_ = std::make_shared<AddressSpace>();
  std::map<MacAddress, std::size_t> numbers_;
  std::deque<Host> hosts_;
  bool is_running_ = false;
};

}  // namespace manaq::sim
