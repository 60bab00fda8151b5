// What the public Device, ProtectionDomain and MemoryRegion stand for. The driver's objects end
// with the device that they were made on. These outlast it: once it is back, each makes its own
// anew.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "base/immovable.hpp"
#include "base/log.hpp"
#include "base/service_thread.hpp"
#include "driver/objects/memory.hpp"
#include "manaq/requests.hpp"

namespace manaq::api {

class RenewableDomain;
class RenewableRegion;

// Any thread may use it.
class RenewableDevice : Immovable {
 public:
  // Opens the device that has been lost. Throws Error while it is away.
  using Reopen = std::function<std::shared_ptr<driver::Device>(driver::Device& lost)>;

  // With no `reopen`, a loss is final.
  explicit RenewableDevice(std::shared_ptr<driver::Device> first, Reopen reopen = {});

  // While this lives, a thread looks for the device after each loss, and calls `on_change` at the
  // loss, and once the domains and regions are on it again.
  class Recovery : Immovable {
   public:
    Recovery(std::shared_ptr<RenewableDevice> device, std::function<void()> on_change);
    ~Recovery();

   private:
    void run(const EventFd& stop) noexcept;
    [[nodiscard]] bool tries_to_reopen() noexcept;

    std::shared_ptr<RenewableDevice> device_;
    std::function<void()> on_change_;
    log::DistinctWarnings obstacles_;
    EventFd loss_;
    ServiceThread thread_;
  };

  [[nodiscard]] std::shared_ptr<driver::Device> current() const noexcept;
  [[nodiscard]] bool can_return() const noexcept { return reopen_ != nullptr; }
  [[nodiscard]] bool will_return() const noexcept { return has_recovery_; }

  // As at first, since programs keep references to them.
  [[nodiscard]] const Limits& limits() const noexcept { return limits_; }
  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept { return addresses_; }
  [[nodiscard]] driver::EventLog& events() const noexcept { return *events_; }

  struct RegionFacts {
    std::uint64_t iova;
    std::size_t bytes;
    unsigned access;
    std::uint32_t lkey;
    std::uint32_t rkey;
  };
  [[nodiscard]] std::vector<RegionFacts> regions() const;

 private:
  friend class RenewableDomain;
  friend class RenewableRegion;

  // All or nothing.
  void move_to(std::shared_ptr<driver::Device> next);

  Reopen reopen_;
  Limits limits_;
  std::vector<IpAddress> addresses_;
  std::shared_ptr<driver::EventLog> events_;
  std::atomic<bool> has_recovery_ = false;
  // Shared while a domain or a region is made or destroyed, so that `move_to` misses none.
  std::shared_mutex moving_;
  // For the lists, and for each `current_`.
  mutable std::mutex mutex_;
  std::list<RenewableDomain*> domains_;
  std::list<RenewableRegion*> regions_;
  std::shared_ptr<driver::Device> current_;
};

class RenewableDomain : Immovable {
 public:
  explicit RenewableDomain(std::shared_ptr<RenewableDevice> device);
  ~RenewableDomain();

  [[nodiscard]] std::shared_ptr<driver::ProtectionDomain> current() const noexcept;
  [[nodiscard]] RenewableDevice& device() const noexcept { return *device_; }

 private:
  friend class RenewableDevice;

  std::shared_ptr<RenewableDevice> device_;
  std::shared_ptr<driver::ProtectionDomain> current_;
  std::list<RenewableDomain*>::iterator place_;
};

class RenewableRegion : Immovable {
 public:
  // While the device is away, a region that is closed to peers gets its keys only at its return.
  RenewableRegion(std::shared_ptr<RenewableDomain> domain, driver::MemoryRegion::Terms terms);
  ~RenewableRegion();

  // Throws Error if it has never had keys.
  [[nodiscard]] std::shared_ptr<driver::MemoryRegion> current() const;
  [[nodiscard]] const driver::MemoryRegion::Terms& terms() const noexcept { return terms_; }
  void swap_keys(RenewableRegion& other);
  [[nodiscard]] const detail::Keys& keys() const noexcept { return keys_; }

 private:
  friend class RenewableDevice;

  std::shared_ptr<RenewableDomain> domain_;
  driver::MemoryRegion::Terms terms_;
  detail::Keys keys_;
  std::shared_ptr<driver::MemoryRegion> current_;
  std::list<RenewableRegion*>::iterator place_;
};

}  // namespace manaq::api
