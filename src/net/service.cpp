#include "net/service.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::net {
namespace {

using Clock = std::chrono::steady_clock;

// Vector 0 is the monitor's, and the contexts need at least one.
constexpr std::uint32_t kVector = 1;
constexpr std::uint32_t kVectorsNeeded = 3;

// How soon a lost interrupt or a lost device is noticed, and how soon a frame with no interrupt.
constexpr int kLookEveryMs = 250;
constexpr int kPollEveryMs = 2;

}  // namespace

Service::Service(driver::Device& device)
    : device_(device),
      interrupt_(device.function().vectors() >= kVectorsNeeded
                     ? &device.function().bus().interrupt(kVector)
                     : nullptr),
      port_(device.ethernet(), interrupt_ != nullptr ? kVector : 0),
      host_(device.routing().mac(), device.routing().addresses(),
            [this](Bytes frame) { port_.send(frame); }),
      thread_("manaq-net", [this](const EventFd& stop) { run(stop); }) {}

void Service::run(const EventFd& stop) noexcept {
  std::array<pollfd, 2> watched{
      {{stop.get(), POLLIN, 0}, {interrupt_ != nullptr ? interrupt_->get() : -1, POLLIN, 0}}};
  for (bool lost = false; !lost && watched[0].revents == 0;) {
    if (watched[1].revents != 0) interrupt_->clear();
    {
      const std::scoped_lock lock(mutex_);
      lost = device_.function().health().lost();
      if (!lost) receive();
    }
    news_.notify_all();
    poll(watched.data(), watched.size(), interrupt_ != nullptr ? kLookEveryMs : kPollEveryMs);
  }
}

void Service::receive() noexcept {
  port_.receive([this](Bytes frame) {
    try {
      host_.receive(frame, Clock::now());
    } catch (const std::bad_alloc&) {
      log::warning("out of memory: dropped a frame");
    }
  });
}

void Service::wait(std::unique_lock<std::mutex>& lock, const IpAddress& peer, Time until,
                   const std::function<bool()>& answered) {
  const driver::Health& health = device_.function().health();
  news_.wait_until(lock, until, [&] { return answered() || health.lost(); });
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
  if (!device_.function().health().lost()) host_.solicit(neighbour, source, Clock::now());
}

std::optional<std::chrono::nanoseconds> Service::echo(const queues::Path& path, Deadline deadline) {
  std::unique_lock lock(mutex_);
  const Host::Echo echo(host_, path.source, {path.destination_mac, path.destination}, Clock::now());
  wait(lock, path.destination, deadline, [&] { return echo.round_trip().has_value(); });
  return echo.round_trip();
}

}  // namespace manaq::net
