// The one place that picks a back end.
#include <memory>
#include <random>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"
#include "bus/vfio/vfio_bus.hpp"
#include "bus/vfio_user/vfio_user_bus.hpp"
#include "config/config.hpp"
#include "driver/gdma/control_plane.hpp"
#include "eal/eal.hpp"
#include "eal/telemetry.hpp"
#include "hw/registers.hpp"
#include "manaq/inspection.hpp"
#include "net/host_resolver.hpp"
#include "net/service.hpp"
#include "softnic/embedded/embedded_bus.hpp"

namespace manaq {
namespace {

std::unique_ptr<bus::Bus> open_bus(const Config& config) {
  if (config.device.name == "soft") {
    return std::make_unique<softnic::EmbeddedBus>(
        config, softnic::traits_of(config.adapter.profile),
        softnic::EmbeddedOptions{.seed = std::random_device()()});
  }
  if (constexpr std::string_view kVfio = "vfio:"; config.device.name.starts_with(kVfio)) {
    return std::make_unique<bus::vfio::VfioBus>(config.device.name.substr(kVfio.size()),
                                                bus::vfio::PciIds{hw::kPciVendor, hw::kPciDevice});
  }
  if (constexpr std::string_view kUser = "vfio-user:"; config.device.name.starts_with(kUser)) {
    return bus::vfio_user::open_bus({.socket = config.device.name.substr(kUser.size()),
                                     .vendor = hw::kPciVendor,
                                     .device = hw::kPciDevice,
                                     .timeout = config.device.command_timeout});
  }
  fail_invalid({.action = fmt::format("open the device \"{}\"", config.device.name),
                .cause = "that is no kind of device",
                .remedy = "see `manaq-cli --list-devices`"});
}

// Telemetry ends before the device does, and never keeps it open.
struct WatchedDevice {
  explicit WatchedDevice(const Config& config)
      : device(std::make_unique<driver::GdmaControlPlane>(open_bus(config), config.device), config),
        telemetry(
            {.name = config.device.name,
             .counters = [this] { return inspect::counters(view); },
             .queue_pairs = [this] { return inspect::queue_pairs(view); },
             .counters_of = [this](std::uint32_t qp) { return inspect::counters(view, qp); }}) {}

  driver::Device device;
  Device view{std::shared_ptr<driver::Device>(std::shared_ptr<void>(), &device)};
  eal::Telemetry telemetry;
};

std::shared_ptr<driver::Device> open_device(const Config& config) {
  settings::validate(config);
  log::set_level(config.log.level);
  eal::start_eal(config.eal);
  // With its link and a first worker. DPDK's drivers would blame something else for a lack.
  require_room("open the device", {.descriptors = 40});
  const FileSizeSignalDropped dropped;
  const auto watched = std::make_shared<WatchedDevice>(config);
  return {watched, &watched->device};
}

}  // namespace

// A device that a program opens finds its own neighbours.
Device::Device(const Config& config) : Handle(open_device(config)) {
  const bus::LocalLink* link = object().control().local_link();
  if (const std::optional<int> interface =
          link != nullptr ? link->host_interface() : std::nullopt) {
    object().attach(std::make_unique<net::HostResolver>(*interface, limits().active_mtu));
  } else {
    object().attach(std::make_unique<net::Service>(object()));
  }
}

}  // namespace manaq
