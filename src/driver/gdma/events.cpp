// The function's event queues: one for each doorbell page, and those of the device as a whole.
#include <poll.h>

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/service_thread.hpp"
#include "driver/gdma/objects.hpp"

namespace manaq::driver {
namespace {

// Vector 0 is the device's. Vector 1 is the Ethernet port's, if that leaves one for contexts.
std::uint32_t vector_for(hw::DoorbellPageId page, const Function& function) noexcept {
  const std::uint32_t first = std::min(2U, function.vectors() - 1);
  return first + raw(page) % (function.vectors() - first);
}

// The device does not say how many of its pages it keeps for itself, so only its refusal tells.
hw::DoorbellPageId allocate_page(Function& function) {
  try {
    return function.channel().call(hw::AllocateResources{}).first;
  } catch (const Error& error) {
    if (error.code() != std::errc::protocol_error || function.health().lost()) throw;
    throw Error(
        error.code(),
        {.action = "create a context",
         .cause = fmt::format("the device seems to have no doorbell page left ({})", error.what()),
         .remedy = "use one context for each lcore, and destroy the rest"});
  }
}

// Sleeps on vector 0, so that no poll loop has to read the device's events.
class EventThread final : public ControlPlane::Object {
 public:
  EventThread(GdmaControlPlane& control, ControlPlane::Listener& listener)
      : control_(control),
        listener_(listener),
        interrupt_(control.function().bus().interrupt(0)),
        thread_("manaq-events", [this](const EventFd& stop) { run(stop); }) {}

 private:
  void run(const EventFd& stop) noexcept {
    // How soon a lost interrupt or a vanished device is noticed.
    const int look_every_ms = control_.function().bus().is_reliable() ? -1 : 250;
    const EventFd* removal = control_.function().bus().removal();
    std::array<pollfd, 3> watched{{{interrupt_.get(), POLLIN, 0},
                                   {stop.get(), POLLIN, 0},
                                   {removal != nullptr ? removal->get() : -1, POLLIN, 0}}};
    while (!control_.health().lost()) {
      poll(watched.data(), watched.size(), look_every_ms);
      if (watched[1].revents != 0) return;
      interrupt_.clear();
      control_.catch_up(listener_);
      control_.function().channel().heed_removal();
      if (control_.function().bar().device_gone()) control_.health().give_up("it is gone");
    }
  }

  GdmaControlPlane& control_;
  ControlPlane::Listener& listener_;
  const EventFd& interrupt_;
  ServiceThread thread_;
};

}  // namespace

GdmaPage::GdmaPage(const Registration& rnic)
    : function_(rnic.function()),
      held_(function_, hw::FreeResources{.first = allocate_page(function_)}),
      doorbells_(function_.bar().doorbell_page(id())),
      events_(rnic, vector_for(id(), function_)) {}

int GdmaPage::interrupt() const {
  return function_.bus().interrupt(vector_for(id(), function_)).get();
}

int GdmaPage::poll_request() const { return function_.bar().poll_request(id()); }

std::unique_ptr<ControlPlane::Page> GdmaControlPlane::create_page() {
  return std::make_unique<GdmaPage>(rnic_);
}

std::unique_ptr<ControlPlane::Object> GdmaControlPlane::listen(Listener& listener) {
  function_.channel().hand_over_events();
  if (!options_.event_thread) return nullptr;
  return std::make_unique<EventThread>(*this, listener);
}

void GdmaControlPlane::catch_up(Listener& listener) noexcept {
  const std::scoped_lock lock(reading_events_);
  const auto visit = [&](hw::EqeType type, std::uint32_t value) {
    on_event(listener, type, value);
  };
  for (queues::EqReader* reader : {&function_.channel().events(), &errors_.reader()}) {
    if (!read_events(*reader, visit)) health().give_up("an event queue overflowed");
  }
}

void GdmaControlPlane::on_event(Listener& listener, hw::EqeType type,
                                std::uint32_t value) noexcept {
  const auto is_service = [&](hw::Service service) {
    return type == hw::EqeType::service && hw::eqe::Service::of(value) == raw(service);
  };
  const auto is_setting = [&](hw::Setting setting) {
    return type == hw::EqeType::setting && hw::eqe::Item::of(value) == raw(setting);
  };
  if (type == hw::EqeType::reset_request || type == hw::EqeType::reconfigure) {
    health().give_up("it asked to be reset");
  } else if (is_service(hw::Service::rdma_suspend)) {
    health().give_up("the host has suspended RDMA");
  } else if (is_service(hw::Service::rdma_resume)) {
    log::info("the host has resumed RDMA");
  } else if (type == hw::EqeType::qp_fatal) {
    listener.on_qp_failure(value == hw::kGsiQpn ? value : round_down(value, hw::kIdsPerQp));
  } else if (type == hw::extension::kQpEvent && facts_.limits.detailed_events) {
    listener.on_event({.type = static_cast<ibv_event_type>(hw::extension::EventType::of(value)),
                       .qp_num = hw::extension::EventQp::of(value)});
  } else if (type == hw::extension::kSrqLimit && facts_.limits.srq_on_device) {
    listener.on_event({.type = IBV_EVENT_SRQ_LIMIT_REACHED, .srq_num = value});
  } else if (type == hw::extension::kPkeyChange && facts_.limits.max_pkeys > 1) {
    listener.on_pkey_change();
  } else if (is_setting(hw::Setting::link_up) || is_setting(hw::Setting::link_down)) {
    if (hw::eqe::ItemValue::of(value) == ethernet_.vport_index())
      listener.on_link(is_setting(hw::Setting::link_up));
  } else if (!function_.channel().adopt_timeout_of(type, value)) {
    log::info("ignored an unknown event of the device: type {}, value {:#010x}", raw(type), value);
  }
}

}  // namespace manaq::driver
