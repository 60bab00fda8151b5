#pragma once

#include <sched.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "api/renewable.hpp"
#include "async/environment.hpp"
#include "async/lcores.hpp"
#include "async/reactor.hpp"
#include "base/immovable.hpp"
#include "manaq/config.hpp"

namespace manaq::async {

// What the first worker runs for all: the connection manager.
class Service : Immovable {
 public:
  virtual ~Service() = default;
  // Returns whether it did anything.
  virtual bool poll(Instant now) = 0;
  // Has the worker's context woken by events, and says when to poll at the latest.
  [[nodiscard]] virtual Instant arm() = 0;
  // Whether peers are still owed a word.
  [[nodiscard]] virtual bool busy() const noexcept = 0;
  [[nodiscard]] virtual Counters counters() const = 0;
};

// The workers of one device.
class ReactorPool : Immovable {
 public:
  ReactorPool(Device device, const WorkersConfig& config,
              std::unique_ptr<Environment> environment = std::make_unique<Environment>());
  ~ReactorPool();

  void run(const std::function<Task<>(Worker&)>& main);
  void stop() noexcept;

  // Counts the workers that have tasks, the submissions on their way, and what lingers.
  void add_work() noexcept { ++unfinished_; }
  void finish_work() noexcept;
  [[nodiscard]] bool is_idle() const noexcept { return unfinished_ == 0; }
  // Once a run has been idle it is over, for all: a worker may have left already.
  [[nodiscard]] bool is_done() const noexcept { return done_; }
  [[nodiscard]] bool is_stopping() const noexcept { return stopping_; }
  // Whether workers share CPUs.
  [[nodiscard]] bool is_crowded() const noexcept { return lcores_.crowded(); }

  // For the first worker's thread.
  [[nodiscard]] Service* service() const noexcept { return service_.get(); }
  void start(std::unique_ptr<Service> service) noexcept { service_ = std::move(service); }

  // For what may outlive the reactor pool.
  [[nodiscard]] std::weak_ptr<ReactorPool> while_open() const noexcept { return self_; }
  [[nodiscard]] Environment& environment() const noexcept { return *environment_; }
  [[nodiscard]] Instant now() const noexcept { return environment_->now(); }
  [[nodiscard]] std::size_t size() const noexcept { return reactors_.size(); }
  [[nodiscard]] Reactor& reactor(std::size_t index) const noexcept { return *reactors_[index]; }
  [[nodiscard]] Device& device() noexcept { return device_; }
  [[nodiscard]] const ProtectionDomain& domain() const noexcept { return *domain_; }
  [[nodiscard]] const auto& shared_domain() const noexcept { return domain_; }
  [[nodiscard]] const WorkersConfig& config() const noexcept { return config_; }
  [[nodiscard]] const cpu_set_t& spare_cpus() const noexcept { return lcores_.spare(); }

 private:
  void on_device_change();
  void close() noexcept;

  Device device_;
  WorkersConfig config_;
  std::unique_ptr<Environment> environment_;
  std::shared_ptr<const ProtectionDomain> domain_;
  Lcores lcores_;
  alignas(64) std::atomic<bool> stopping_ = false;
  std::atomic<bool> done_ = false;
  alignas(64) std::atomic<std::size_t> unfinished_ = 0;
  alignas(64) std::vector<std::unique_ptr<Reactor>> reactors_;
  std::unique_ptr<Service> service_;
  std::shared_ptr<ReactorPool> self_{this, [](const ReactorPool*) {}};
  std::optional<api::RenewableDevice::Recovery> recovery_;
};

}  // namespace manaq::async
