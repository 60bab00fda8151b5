#include "net/service.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <tuple>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/gdma/control_plane.hpp"
#include "manaq/time.hpp"

namespace manaq::net {
namespace {

using Clock = std::chrono::steady_clock;

// Vector 0 is the monitor's, and the contexts need at least one.
constexpr std::uint32_t kVector = 1;
constexpr std::uint32_t kVectorsNeeded = 3;

// How soon a lost interrupt or a lost device is noticed, how soon a link that a tentative address
// waits for, and how soon a frame with no interrupt.
constexpr std::chrono::milliseconds kLookEvery{250};
constexpr std::chrono::milliseconds kLookForLinkEvery{20};
constexpr std::chrono::milliseconds kPollEvery{2};

}  // namespace

Service::Service(driver::Device& device)
    : device_(device),
      interrupt_(driver::GdmaControlPlane::of(device).function().vectors() >= kVectorsNeeded
                     ? &driver::GdmaControlPlane::of(device).function().bus().interrupt(kVector)
                     : nullptr),
      port_(driver::GdmaControlPlane::of(device).ethernet(), interrupt_ != nullptr ? kVector : 0),
      host_(device.routing().mac(), device.routing().addresses(),
            [this](Bytes frame) { port_.send(frame); }) {
  if (!device.link_is_local()) join_network();
  thread_.emplace("manaq-net", [this](const EventFd& stop) { run(stop); });
}

// It does not wait for a link that is down: the thread goes on once that is up.
void Service::join_network() {
  path_mtus_.emplace(host_, device_.limits().active_mtu,
                     driver::EthernetPort::kMaxFrameBytes - hw::kEthernetHeaderBytes);
  host_.join_network();
  device_.monitor().catch_up();
  const DuplicateDetection& detection = host_.detection();
  for (Time due = attend(); detection.state() == AddressState::tentative && link_up();
       due = attend())
    std::ignore = sleep_until(due, -1);
  if (detection.state() != AddressState::duplicate) return;
  throw Error(std::errc::address_in_use,
              {.action = "use the address " + detection.holder().ip.to_string(),
               .cause = detection.holder().mac.to_string() + " has it on this link",
               .remedy = "give each device its own device.addresses"});
}

void Service::run(const EventFd& stop) noexcept {
  driver::Health& health = device_.health();
  for (Time due = Clock::now(); !health.lost() && sleep_until(due, stop.get());
       news_.notify_all()) {
    const std::scoped_lock lock(mutex_);
    if (health.lost()) continue;
    due = attend();
    if (host_.detection().state() != AddressState::duplicate) continue;
    const Neighbour& holder = host_.detection().holder();
    health.give_up(fmt::format("{} has its address {}; give each its own device.addresses",
                               holder.mac.to_string(), holder.ip.to_string()));
  }
  const std::scoped_lock lock(mutex_);  // so that nobody is just about to wait
  news_.notify_all();
}

// Returns when to call it next, if no frame comes.
Time Service::attend() noexcept {
  const auto sparing_memory = [](const auto& step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      log::warning("out of memory: dropped a frame");
    }
  };
  port_.receive([&](Bytes frame) { sparing_memory([&] { host_.receive(frame, Clock::now()); }); });
  const Time now = Clock::now();
  const bool tentative = host_.detection().state() == AddressState::tentative;
  // Nothing is lost or due on a local link, since its adapter is in this process.
  Time due =
      device_.link_is_local() ? Time::max() : now + (tentative ? kLookForLinkEvery : kLookEvery);
  sparing_memory([&] { due = std::min(due, host_.run(now, link_up())); });
  return interrupt_ != nullptr ? due : std::min(due, now + kPollEvery);
}

// Or until a frame comes. False once `stop` is readable.
bool Service::sleep_until(Time due, int stop) const noexcept {
  std::array<pollfd, 2> watched{
      {{stop, POLLIN, 0}, {interrupt_ != nullptr ? interrupt_->get() : -1, POLLIN, 0}}};
  wait_for_any(watched,
               due == Time::max() ? Duration::max() : std::max<Duration>(due - Clock::now(), {}));
  if (watched[1].revents != 0) interrupt_->clear();
  return watched[0].revents == 0;
}

void Service::wait(std::unique_lock<std::mutex>& lock, const IpAddress& peer, Time until,
                   const std::function<bool()>& answered) {
  const driver::Health& health = device_.health();
  while (!news_.wait_until(lock, std::min(until, Clock::now() + kLookEvery), [&] {
    return answered() || health.lost();
  }) && Clock::now() < until) {
  }
  health.require_alive("reach " + peer.to_string());
}

std::optional<MacAddress> Service::resolve(const IpAddress& neighbour, const IpAddress& source,
                                           Deadline deadline) {
  if (!is_unicast(neighbour)) {
    fail_invalid(
        {.action = "reach " + neighbour.to_string(), .cause = "it is not the address of one host"});
  }
  std::unique_lock lock(mutex_);
  std::optional<MacAddress> mac = host_.find(neighbour, Clock::now());
  const Clock::duration allowed = deadline - Clock::now();
  for (unsigned requests = 0; !mac; ++requests) {
    host_.solicit(neighbour, source, Clock::now());
    wait(lock, neighbour, std::min(Clock::now() + pause_after(requests, allowed), deadline), [&] {
      mac = host_.find(neighbour, Clock::now());
      return mac.has_value();
    });
    if (Clock::now() >= deadline) break;
  }
  return mac;
}

std::optional<MacAddress> Service::find(const IpAddress& neighbour) {
  const std::scoped_lock lock(mutex_);
  return host_.find(neighbour, Clock::now());
}

std::map<IpAddress, std::optional<MacAddress>> Service::neighbours() {
  const std::scoped_lock lock(mutex_);
  return host_.neighbours().all(Clock::now());
}

void Service::solicit(const IpAddress& neighbour, const IpAddress& source) {
  const std::scoped_lock lock(mutex_);
  if (!device_.health().lost()) host_.solicit(neighbour, source, Clock::now());
}

std::optional<Error::Text> Service::why_unreachable(const IpAddress& peer) {
  const std::scoped_lock lock(mutex_);
  const std::optional<std::string> refusal = port_.last_refusal();
  if (!refusal) return std::nullopt;
  return Error::Text{.action = "reach " + peer.to_string(),
                     .cause = fmt::format("the device refuses to send {}: {}",
                                          peer.is_ipv4() ? "ARP" : "NDP", *refusal),
                     .remedy = "check device.mac, and that the NIC is attached and accelerated"};
}

std::optional<ibv_mtu> Service::path_mtu(const queues::Path& path) {
  const std::scoped_lock lock(mutex_);
  if (!path_mtus_ || device_.routing().owns(path.destination) || device_.health().lost())
    return device_.limits().active_mtu;
  return path_mtus_->find(path.source, {path.destination_mac, path.destination}, Clock::now());
}

std::optional<std::chrono::nanoseconds> Service::echo(const queues::Path& path, Deadline deadline) {
  std::unique_lock lock(mutex_);
  const Host::Echo echo(host_, path.source, {path.destination_mac, path.destination}, Clock::now());
  wait(lock, path.destination, deadline, [&] { return echo.round_trip().has_value(); });
  return echo.round_trip();
}

}  // namespace manaq::net
