#include "driver/objects/device.hpp"

#include <utility>

#include "manaq/error.hpp"

namespace manaq::driver {

Device::Device(std::unique_ptr<ControlPlane> control, const Config& config)
    : control_(std::move(control)),
      link_is_local_(config.device.name == "soft" &&
                     (config.port.kind == PortKind::shm || config.port.kind == PortKind::none)),
      quotas_{.pds = {"protection domain", limits().max_pd},
              .mrs = {"memory region", limits().max_mr},
              .cqs = {"completion queue", limits().max_cq},
              .qps = {"queue pair", limits().max_qp},
              .srqs = {"shared receive queue", limits().max_srq}},
      routing_(control_->facts().mac, control_->local_link(), config),
      vectors_(control_->dma()),
      pkeys_(*control_),
      wire_switches_(config),
      monitor_(*control_, pkeys_) {
  control_->use_addresses(routing_.addresses());
}

void Device::require_datagrams(std::string_view action) const {
  if (limits().datagrams) return;
  Error::Text text = control_->why_no_datagrams();
  text.action = action;
  throw Error(std::errc::operation_not_supported, text);
}

}  // namespace manaq::driver
