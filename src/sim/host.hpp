#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/simulation.hpp"
#include "sim/device.hpp"

namespace manaq::sim {

// What a Node stands for.
class Host : Immovable {
 public:
  // `now` is the simulation's clock.
  Host(Config config, Simulation::Main main, const Time& now, std::uint64_t seed,
       std::shared_ptr<AddressSpace> memory);
  ~Host() { crash(); }

  // Throws Error.
  void restart();
  void crash() noexcept;
  [[nodiscard]] bool is_running() const noexcept { return state_ != nullptr && state_->has_power; }
  // Throws Error unless it is running.
  [[nodiscard]] Runtime& runtime();
  [[nodiscard]] const IpAddress& address() const noexcept { return config_.device.addresses[0]; }

  // Call it whenever the clock has moved: one host's task may use another's worker.
  void follow_clock() noexcept;
  // When it next has something to do, unless a frame comes.
  [[nodiscard]] Time next_due() const noexcept;
  // The program may have posted to a burst queue.
  void run_soon() noexcept { due_ = now_; }
  void receive(std::span<const std::byte> frame) noexcept;
  // A turn of each worker and of the adapter. Throws what a worker does.
  void run();
  [[nodiscard]] std::vector<Frame> take_sent() noexcept;

  Node node{*this};

 private:
  Config config_;
  Simulation::Main main_;
  const Time& now_;
  std::mt19937_64 seeds_;
  std::shared_ptr<AddressSpace> memory_;
  std::shared_ptr<DeviceState> state_;
  softnic::Function* function_ = nullptr;
  std::optional<Runtime> runtime_;
  Time due_{};
  Time earliest_{};  // when its last turn has ended
  Time active_at_{};
  bool is_in_turn_ = false;
};

}  // namespace manaq::sim
