#include "sim/device.hpp"

#include <sys/mman.h>

#include <utility>

#include "api/renewable.hpp"
#include "base/addresses.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "driver/gdma/control_plane.hpp"
#include "driver/objects/resolver.hpp"
#include "softnic/embedded/embedded_bus.hpp"

namespace manaq::sim {
namespace {

// Just below where Linux puts a program, and free under the sanitizers too.
constexpr std::uintptr_t kFirstAddress = 0x5500'0000'0000;
constexpr std::uintptr_t kAddresses = std::uintptr_t{1} << 38;

class SimulatedLink final : public softnic::Link {
 public:
  SimulatedLink(std::uint32_t link_mtu, const MacAddress& address,
                std::shared_ptr<DeviceState> state)
      : Link(link_mtu, address), state_(std::move(state)) {}

  [[nodiscard]] bool is_up() const noexcept override { return true; }
  [[nodiscard]] bool send(softnic::QueueIndex /*from*/,
                          std::span<const std::byte> frame) noexcept override {
    if (state_->has_power) state_->sent.emplace_back(frame.begin(), frame.end());
    return true;
  }

 private:
  std::shared_ptr<DeviceState> state_;
};

class SimulatedBus final : public softnic::EmbeddedBus {
 public:
  SimulatedBus(const Config& config, const softnic::Traits& traits,
               const std::shared_ptr<DeviceState>& state, const Random& random)
      : EmbeddedBus(config, traits,
                    {.clock = Clock(state->now),
                     .seed = random.next<std::uint32_t>(),
                     .progress_thread = false,
                     .threading = softnic::Threading::single,
                     .random = random,
                     .link = std::make_unique<SimulatedLink>(
                         config.adapter.mtu.value_or(traits.default_link_mtu),
                         mac_for(config.device.addresses.front()), state)}),
        memory_(state->memory) {}

  [[nodiscard]] bus::Pages allocate(std::size_t bytes) override { return memory_->allocate(bytes); }
  // A short run touches few of its pages, and faulting all in would take most of its time.
  [[nodiscard]] std::unique_ptr<bus::DmaMapping> map(std::span<std::byte> pages,
                                                     bus::DmaAccess access) override {
    return AddressSpace::holds(pages) ? map_unchecked(pages, access)
                                      : EmbeddedBus::map(pages, access);
  }

 private:
  std::shared_ptr<AddressSpace> memory_;
};

// Every node's MAC address follows from its IP address.
class KnownNeighbours final : public driver::Resolver {
 public:
  [[nodiscard]] std::optional<MacAddress> resolve(const IpAddress& neighbour,
                                                  const IpAddress& /*source*/,
                                                  Deadline /*deadline*/) override {
    return find(neighbour);
  }
  [[nodiscard]] std::optional<MacAddress> find(const IpAddress& neighbour) override {
    return mac_for(neighbour);
  }
  void solicit(const IpAddress& /*neighbour*/, const IpAddress& /*source*/) override {}
  [[nodiscard]] std::optional<std::chrono::nanoseconds> echo(const queues::Path& /*path*/,
                                                             Deadline /*deadline*/) override {
    throw Error(std::errc::operation_not_supported,
                {.action = "ping", .cause = "no virtual time passes while a call blocks"});
  }
  [[nodiscard]] bool link_up() const noexcept override { return true; }
};

}  // namespace

bus::Pages AddressSpace::allocate(std::size_t bytes) {
  bytes = round_up(bytes, kPageBytes);
  if (used_ + bytes > kAddresses) used_ = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a hint, which the kernel passes over if it is taken
  void* const wanted = reinterpret_cast<void*>(kFirstAddress + used_);
  void* start = mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_with_errno(fmt::format("allocate {} bytes", bytes));
  used_ += bytes;
  return bus::Pages({static_cast<std::byte*>(start), bytes});
}

bool AddressSpace::holds(std::span<const std::byte> pages) noexcept {
  return address_of(pages.data()) - kFirstAddress < kAddresses;
}

SimulatedDevice open_device(const Config& config, const std::shared_ptr<DeviceState>& state,
                            std::uint64_t seed) {
  const Random random(seed);
  auto bus = std::make_unique<SimulatedBus>(config, softnic::traits_of(config.adapter.profile),
                                            state, random);
  softnic::Function& function = bus->function();
  const auto device = std::make_shared<driver::Device>(
      std::make_unique<driver::GdmaControlPlane>(
          std::move(bus), config.device,
          driver::GdmaOptions{.random = random, .event_thread = false}),
      config);
  device->attach(std::make_unique<KnownNeighbours>());
  return {Device(std::make_shared<api::RenewableDevice>(device)), &function};
}

}  // namespace manaq::sim
