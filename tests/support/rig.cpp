#include "support/rig.hpp"

#include <array>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "softnic/device/function.hpp"
#include "softnic/embedded/embedded_bus.hpp"
#include "support/devices.hpp"

namespace manaq::test {
namespace {

constexpr unsigned kHosts = 3;
constexpr std::uint32_t kMtu = 4200;
// More than the adapter takes to look at its timers, or to let go of a frame that it reorders.
constexpr unsigned kQuietSteps = 64;

Device open(unsigned host, Config config, const Tap& tap, const Time& now) {
  config.device.addresses = {address_of(host), address_of(host, Family::ipv6)};
  config.adapter.mac = mac_of(host);
  config.adapter.mtu = config.adapter.mtu.value_or(kMtu);
  config.faults.seed = config.faults.seed * kHosts + host;
  if (config.port.kind != PortKind::none) {
    config.port.kind = PortKind::dpdk;
    config.port.device = tap.device();
  }
  for (unsigned other = 1; other <= kHosts; ++other) {
    if (other == host) continue;
    config.neighbours[address_of(other)] = mac_of(other);
    config.neighbours[address_of(other, Family::ipv6)] = mac_of(other);
  }
  return device_on(std::make_unique<softnic::EmbeddedBus>(
                       config, softnic::traits_of(config.adapter.profile),
                       softnic::EmbeddedOptions{.clock = Clock(now), .progress_thread = false}),
                   config);
}

// Takes no more than is sure to fit, even if the meddler makes several frames of each.
bool carry(Host& from, Host& to, const Rig::Meddler& meddler) {
  std::vector<Frame> frames = from.tap.take(to.tap.room() / 4);
  for (Frame& frame : frames) {
    if (meddler) {
      for (const Frame& instead : meddler(from, std::move(frame))) to.tap.put(instead);
    } else {
      to.tap.put(frame);
    }
  }
  return !frames.empty();
}

}  // namespace

IpAddress address_of(unsigned host, Family family) {
  return IpAddress::parse((family == Family::ipv4 ? "192.0.2." : "2001:db8::") +
                          std::to_string(host));
}

MacAddress mac_of(unsigned host) { return {{2, 0, 0, 0, 0, static_cast<std::uint8_t>(host)}}; }

Host::Host(unsigned host_number, const Config& config, const Time& now)
    : number(host_number),
      tap(config.port.ring),
      device(open(number, config, tap, now)),
      function_(dynamic_cast<softnic::EmbeddedBus&>(gdma_of(device).function().bus()).function()) {}

void Host::poll() {
  std::ignore = unused_cq_.poll({});
  function_.serve_requests();  // in the place of the adapter's thread
}

Counters Host::counted() {
  Counters moved;
  for (const auto& [name, value] : device.counters()) {
    const std::uint64_t before = std::exchange(seen_[name], value);
    if (value != before) moved[name] = value - before;
  }
  return moved;
}

End::End(Host& owner, const Context& context, const QueuePairOptions& options, std::size_t bytes)
    : host(owner),
      cq(context, std::min(2 * (options.max_send_wr + options.max_recv_wr) + 3,
                           host.device.limits().max_cqe)),
      qp(host.domain, cq, cq, options),
      memory(MemoryRegion::allocate(host.domain, bytes, kAllAccess)) {}

std::vector<ibv_wc> End::completions() {
  std::vector<ibv_wc> all;
  std::array<ibv_wc, 16> batch{};
  // A flush can take one poll to stop the device, and another to report.
  for (int empty_polls = 0; empty_polls < 2;) {
    const std::size_t count = cq.poll(batch);
    all.insert(all.end(), batch.data(), batch.data() + count);
    empty_polls = count == 0 ? empty_polls + 1 : 0;
  }
  return all;
}

void connect(End& one, End& other, const ConnectOptions& options, Family family) {
  one.qp.connect({address_of(other.host.number, family), other.qp.number(), options.psn}, options);
  other.qp.connect({address_of(one.host.number, family), one.qp.number(), options.psn}, options);
}

Rig::Rig(const Config& config) : a(1, config, now), b(2, config, now) {}

bool Rig::step() {
  a.poll();
  const bool from_a = carry(a, b, meddler);
  b.poll();
  return carry(b, a, meddler) || from_a;
}

void Rig::settle() {
  for (unsigned quiet = 0; quiet < kQuietSteps;) quiet = step() ? 0 : quiet + 1;
}

bool Rig::run_until(const std::function<bool()>& done, Time limit, Time tick) {
  for (const Time end = now + limit; !done(); now += tick) {
    if (now >= end) return false;
    step();
  }
  return true;
}

}  // namespace manaq::test
