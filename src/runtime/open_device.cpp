// The one place that knows both the driver and the software adapter.
#include <memory>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/control/device.hpp"
#include "manaq/device.hpp"
#include "runtime/config.hpp"
#include "runtime/eal.hpp"
#include "softnic/embedded_bus.hpp"

namespace manaq {
namespace {

std::unique_ptr<bus::Bus> open_bus(const Config& config) {
  if (config.device.name == "soft") {
    return std::make_unique<softnic::EmbeddedBus>(config, softnic::traits_of(config.adapter.profile));
  }
  fail_invalid({.action = fmt::format("open the device \"{}\"", config.device.name),
                .cause = "this release has only the embedded bus",
                .remedy = "use the device \"soft\""});
}

std::shared_ptr<driver::Device> open_device(const Config& config) {
  runtime::validate(config);
  log::set_level(config.log.level);
  runtime::start_eal(config.eal);
  return std::make_shared<driver::Device>(open_bus(config), config);
}

}  // namespace

Device::Device(const Config& config) : Handle(open_device(config)) {}

}  // namespace manaq
