#include "sim/network.hpp"

#include <algorithm>
#include <chrono>

#include "base/fail.hpp"

namespace manaq::sim {

Network::Network(const NetworkOptions& options, std::uint64_t seed) : random_(seed) {
  set(options);
}

void Network::set(const NetworkOptions& options) {
  constexpr const char* kAction = "simulate a network";
  for (const auto& [name, value] : {std::pair("loss", options.loss),
                                    {"reorder", options.reorder},
                                    {"duplicate", options.duplicate}}) {
    if (value >= 0 && value <= 1) continue;
    fail_invalid({kAction, fmt::format("{} is {}, and must be from 0 to 1", name, value)});
  }
  for (const auto& [name, value] :
       {std::pair("delay", options.delay), {"jitter", options.jitter}}) {
    if (value >= Duration::zero() && value <= std::chrono::hours(1)) continue;
    fail_invalid({kAction, fmt::format("{} must be from 0 to an hour", name)});
  }
  options_ = options;
}

// The standard's distributions differ between libraries.
double Network::fraction() noexcept { return static_cast<double>(random_() >> 11) * 0x1p-53; }

Duration Network::part_of(Duration time) noexcept {
  return std::chrono::duration_cast<Duration>(fraction() * time);
}

Time Network::arrival_time(Way way, Time now) {
  const Time earliest = now + options_.delay + part_of(options_.jitter);
  if (fraction() < options_.reorder)
    return earliest + part_of(2 * std::max<Duration>(earliest - now, std::chrono::microseconds(1)));
  Time& latest = latest_arrivals_[way];
  return latest = std::max(latest, earliest);
}

void Network::send(Way way, Frame frame, Time now) {
  if (cuts_.contains(way) || fraction() < options_.loss) return;
  if (fraction() < options_.duplicate)
    in_flight_.emplace(arrival_time(way, now), Arrival{way, frame});
  in_flight_.emplace(arrival_time(way, now), Arrival{way, std::move(frame)});
}

std::optional<Network::Arrival> Network::take_due(Time now) {
  while (next_due() <= now) {
    Arrival arrival = std::move(in_flight_.extract(in_flight_.begin()).mapped());
    if (!cuts_.contains(arrival.way)) return arrival;
  }
  return std::nullopt;
}

}  // namespace manaq::sim
