// A device that a program opens finds its own neighbours.
#include "manaq/device.hpp"

#include <memory>

#include "net/service.hpp"
#include "runtime/open_device.hpp"

namespace manaq {

Device::Device(const Config& config) : Handle(runtime::open_device(config)) {
  object().attach(std::make_unique<net::Service>(object()));
}

}  // namespace manaq
