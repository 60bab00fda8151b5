// The control plane's objects that others are made from, with the device's handles for them.
#pragma once

#include "driver/gdma/control_plane.hpp"

namespace manaq::driver {

class GdmaPage final : public ControlPlane::Page {
 public:
  explicit GdmaPage(const Registration& rnic);

  [[nodiscard]] bus::DoorbellPage doorbells() const noexcept override { return doorbells_; }
  [[nodiscard]] int interrupt() const override;
  [[nodiscard]] int poll_request() const override;
  [[nodiscard]] bool discard_events() noexcept override {
    events_.discard();
    return false;
  }

  [[nodiscard]] hw::DoorbellPageId id() const noexcept { return held_->first; }
  [[nodiscard]] hw::QueueId event_queue() const noexcept { return events_.id(); }

 private:
  Function& function_;
  Held<hw::FreeResources> held_;
  bus::DoorbellPage doorbells_;
  EventQueue events_;
};

// An object of the kind `Base`, which `Undo` destroys.
template <class Base, class Undo>
struct GdmaObject : Base {
  explicit GdmaObject(Function& function, hw::DeviceId device = {}) noexcept
      : held(function, device) {}

  Held<Undo> held;
};

using GdmaPd = GdmaObject<ControlPlane::Pd, hw::DestroyPd>;
using GdmaCq = GdmaObject<ControlPlane::Cq, hw::DestroyCq>;

inline const GdmaPage& own(const ControlPlane::Page& page) noexcept {
  return static_cast<const GdmaPage&>(page);
}
inline hw::PdHandle handle_of(const ControlPlane::Pd& pd) noexcept {
  return static_cast<const GdmaPd&>(pd).held->pd;
}
inline hw::CqHandle handle_of(const ControlPlane::Cq& cq) noexcept {
  return static_cast<const GdmaCq&>(cq).held->cq;
}

}  // namespace manaq::driver
