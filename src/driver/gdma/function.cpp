#include "driver/gdma/function.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "hw/extensions.hpp"
#include "manaq/version.hpp"

namespace manaq::driver {

Function::Function(std::unique_ptr<bus::Bus> bus, std::chrono::milliseconds command_timeout)
    : bus_(std::move(bus)),
      bar_(*bus_, command_timeout),
      health_([this] { bus_->reset(); }),
      channel_(*bus_, bar_, health_, command_timeout) {
  agree_on_version();
  devices_ = channel_.call(hw::ListDevices{});
  vectors_ = std::min(channel_.call(hw::QueryResources{}).vectors, bus_->vectors());
  if (vectors_ < 2) {
    throw Error(std::errc::operation_not_supported,
                {.action = "open the device",
                 .cause = fmt::format("it has {} MSI-X vectors, and 2 are needed", vectors_)});
  }
  for (const hw::DeviceId& id : devices_.devices) {
    if (raw(id.type) != 0) log::debug("the function has a device of type {}", raw(id.type));
  }
}

void Function::agree_on_version() {
  using Request = hw::VerifyVersion;
  Request request{.driver_flags = {Request::kTimeoutCanChange | Request::kTakesLinkEvents |
                                   Request::kSkipsDeviceListGaps | Request::kResetsOnRequest |
                                   Request::kScatteredRings}};
  // Not format_to_n: it needs a template of libfmt that clang and g++ name differently.
  fmt::format("manaq {}", version()).copy(request.strings[0].data(), request.strings[0].size() - 1);
  const Request::Response response = channel_.call(request);
  log::debug("protocol {}, device flags {:#x}", response.protocol, response.device_flags[0]);
  if (response.protocol != Request::kProtocol) {
    throw Error(std::errc::protocol_not_supported,
                {.action = std::string(Request::kCommand.action),
                 .cause = fmt::format("the device speaks version {}, and manaq version {}",
                                      response.protocol, Request::kProtocol)});
  }
  has_extensions_ =
      response.device_flags[hw::extension::kSignatureWord] == hw::extension::kSignature;
  if ((response.device_flags[0] & Request::kHasTimeoutQuery) == 0) return;
  const hw::QueryTimeout ours{.timeout_ms = static_cast<std::uint32_t>(channel_.timeout().count())};
  channel_.adopt_timeout(std::chrono::milliseconds(channel_.call(ours).timeout_ms));
}

void Function::await(std::string_view action, std::string_view what,
                     const std::function<bool()>& has_come) {
  for (const Backoff backoff(kWaitForDevice);;) {
    const bool last_look = !backoff.sleep_within(channel_.timeout());
    if (has_come()) return;
    channel_.heed_removal();
    health_.require_alive(action);
    if (last_look) break;
  }
  throw Error(std::errc::timed_out, {.action = std::string(action),
                                     .cause = fmt::format("{} did not come within {} ms", what,
                                                          channel_.timeout().count())});
}

std::optional<hw::DeviceId> Function::find(hw::DeviceType type) const noexcept {
  // The count leaves out the gaps, so it does not say where the list ends.
  const auto* found = std::ranges::find(devices_.devices, type, &hw::DeviceId::type);
  return found != devices_.devices.end() ? std::optional(*found) : std::nullopt;
}

Registration::Registration(Function& function, hw::DeviceId id)
    : function_(function),
      id_(id),
      grant_(call(hw::RegisterDevice{})),
      held_(function, hw::DeregisterDevice{}, id) {}

}  // namespace manaq::driver
