// The one place that picks a back end.
#include <memory>
#include <random>

#include "api/device_telemetry.hpp"
#include "api/renewable.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"
#include "bus/vfio/vfio_bus.hpp"
#include "bus/vfio_user/vfio_user_bus.hpp"
#include "config/config.hpp"
#include "driver/gdma/control_plane.hpp"
#include "driver/uverbs/control_plane.hpp"
#include "eal/eal.hpp"
#include "hw/registers.hpp"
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

// A device that a program opens finds its own neighbours.
std::shared_ptr<driver::Device> open_function(const Config& config) {
  const auto device = std::make_shared<driver::Device>(
      std::make_unique<driver::GdmaControlPlane>(open_bus(config), config.device), config);
  const bus::LocalLink* link = device->control().local_link();
  if (const std::optional<int> interface =
          link != nullptr ? link->host_interface() : std::nullopt) {
    device->attach(std::make_unique<net::HostResolver>(*interface, device->limits().active_mtu));
  } else {
    device->attach(std::make_unique<net::Service>(*device));
  }
  return device;
}

// `lost` is the device to open again, with all that the program has told it.
std::shared_ptr<driver::Device> open_driver(Config config, driver::Device* lost) {
  const FileSizeSignalDropped dropped;
  if (config.device.name.starts_with("kernel"))
    return driver::uverbs::open_device(std::make_shared<driver::uverbs::System>(), config, lost);
  if (lost == nullptr) return open_function(config);
  config.neighbours = lost->routing().given_neighbours();
  std::shared_ptr<driver::Device> device = open_function(config);
  const std::vector<std::uint16_t> pkeys = lost->pkeys().values();
  for (std::uint16_t index = 1; index < lost->pkeys().size(); ++index) {
    if (pkeys[index] != 0) device->pkeys().set(index, pkeys[index]);
  }
  return device;
}

// No host takes away the adapter of this process.
api::RenewableDevice::Reopen reopening(const Config& config) {
  if (config.device.name == "soft") return {};
  return [config](driver::Device& lost) { return open_driver(config, &lost); };
}

// Telemetry ends before the device does, and never keeps it open.
struct WatchedDevice {
  explicit WatchedDevice(const Config& config)
      : device(open_driver(config, nullptr), reopening(config)),
        telemetry(api::telemetry_of(view, config)) {}

  api::RenewableDevice device;
  Device view{std::shared_ptr<api::RenewableDevice>(std::shared_ptr<void>(), &device)};
  eal::Telemetry telemetry;
};

std::shared_ptr<api::RenewableDevice> open_device(const Config& config) {
  settings::validate(config);
  log::set_level(config.log.level);
  eal::start_eal(config.eal);
  // With its link and a first worker. DPDK's drivers would blame something else for a lack.
  require_room("open the device", {.descriptors = 40});
  const auto watched = std::make_shared<WatchedDevice>(config);
  return {watched, &watched->device};
}

}  // namespace

Device::Device(const Config& config) : Handle(open_device(config)) {}

}  // namespace manaq
