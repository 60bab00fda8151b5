#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "base/immovable.hpp"
#include "driver/objects/control_plane.hpp"
#include "driver/objects/monitor.hpp"
#include "driver/objects/pkey_table.hpp"
#include "driver/objects/qp_registry.hpp"
#include "driver/objects/quota.hpp"
#include "driver/objects/routing.hpp"
#include "driver/objects/vector_pool.hpp"
#include "driver/objects/wire_switches.hpp"
#include "manaq/config.hpp"
#include "manaq/device_types.hpp"

namespace manaq::driver {

// An open device: what all of its objects share.
class Device : Immovable {
 public:
  struct Quotas {
    Quota pds;
    Quota mrs;
    Quota cqs;
    Quota qps;
    Quota srqs;
  };

  Device(std::unique_ptr<ControlPlane> control, const Config& config);

  // Once, before other threads use the device. Without a resolver, only given neighbours are known.
  void attach(std::unique_ptr<Resolver> resolver) noexcept {
    resolver_ = std::move(resolver);
    routing_.use(*resolver_);
  }

  [[nodiscard]] ControlPlane& control() const noexcept { return *control_; }
  [[nodiscard]] Health& health() const noexcept { return control_->health(); }
  [[nodiscard]] const Limits& limits() const noexcept { return control_->facts().limits; }
  void require_datagrams(std::string_view action) const;
  [[nodiscard]] bool link_is_local() const noexcept { return link_is_local_; }
  [[nodiscard]] Quotas& quotas() noexcept { return quotas_; }
  [[nodiscard]] QpRegistry& qp_registry() noexcept { return registry_; }
  [[nodiscard]] WireSwitches& wire_switches() noexcept { return wire_switches_; }
  [[nodiscard]] Routing& routing() noexcept { return routing_; }
  [[nodiscard]] VectorPool& vectors() noexcept { return vectors_; }
  [[nodiscard]] PkeyTable& pkeys() noexcept { return pkeys_; }
  [[nodiscard]] std::atomic<bool>& gsi_is_open() noexcept { return gsi_is_open_; }
  [[nodiscard]] Monitor& monitor() noexcept { return monitor_; }

 private:
  std::unique_ptr<ControlPlane> control_;
  bool link_is_local_;
  Quotas quotas_;
  Routing routing_;
  VectorPool vectors_;
  PkeyTable pkeys_;
  std::atomic<bool> gsi_is_open_ = false;
  QpRegistry registry_;
  WireSwitches wire_switches_;
  Monitor monitor_;
  std::unique_ptr<Resolver> resolver_;
};

}  // namespace manaq::driver
