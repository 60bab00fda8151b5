#include "softnic/link/ethdev/device_traits.hpp"

#include <net/if.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_kvargs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "softnic/link/frame.hpp"

namespace manaq::softnic {
namespace {

// Loopback's 65,536 would not fit an mbuf, and RoCE has no use for it.
constexpr std::uint32_t kMaxDefaultMtu = 9216;

constexpr std::string_view kMemif = "net_memif";
constexpr std::string_view kTap = "net_tap";

// af_packet cuts or drops, without a word, a frame that does not fit a slot of its ring.
constexpr std::uint32_t kDefaultSlotBytes = 2048;
constexpr std::uint32_t kSlotOverheadBytes = frame_bytes(80);  // with the kernel's own header

std::optional<std::string> argument(const char* arguments, const char* key) {
  const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> list(
      rte_kvargs_parse(arguments, nullptr), rte_kvargs_free);
  const char* const value = list ? rte_kvargs_get(list.get(), key) : nullptr;
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<std::uint32_t> number_argument(const char* arguments, const char* key) {
  const auto text = argument(arguments, key);
  if (!text) return std::nullopt;
  return static_cast<std::uint32_t>(std::strtoul(text->c_str(), nullptr, 10));
}

bool can_lock(std::size_t bytes) noexcept {
  void* const pages =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  return pages != MAP_FAILED && munmap(pages, bytes) == 0;
}

// The driver locks both its rings in memory, and a container's limit is too low for jumbo frames.
std::uint32_t lockable_slots(std::uint32_t wanted, std::uint32_t slot_bytes) {
  constexpr std::uint32_t kFewestSlots = 64;
  const auto bytes_for = [&](std::uint32_t slots) { return std::size_t{2} * slots * slot_bytes; };
  for (std::uint32_t slots = wanted; slots >= std::min(wanted, kFewestSlots); slots /= 2) {
    if (!can_lock(bytes_for(slots))) continue;
    if (slots != wanted) log::info("`ulimit -l` allows rings of only {} frames", slots);
    return slots;
  }
  const std::size_t kib = bytes_for(wanted) >> 10;
  throw Error(std::errc::not_enough_memory,
              {.action = "make af_packet's rings",
               .cause = fmt::format("{} KiB must be locked, and the limit is lower", kib),
               .remedy = fmt::format("raise it with `ulimit -l {}`", kib)});
}

}  // namespace

std::string with_ring_sizes(const PortConfig& config, std::optional<std::uint32_t> mtu) {
  std::string device = config.device;
  const std::size_t comma = device.find(',');
  if (!device.starts_with(kAfPacket) || comma == std::string::npos) return device;

  const char* const given = &config.device[comma + 1];
  const auto given_or_add = [&](const char* key, std::uint32_t value) {
    if (const auto number = number_argument(given, key)) return *number;
    device += fmt::format(",{}={}", key, value);
    return value;
  };
  const auto interface = KernelInterface::named(argument(given, "iface").value_or(""));
  const std::uint32_t needed = mtu.value_or(std::min(interface.mtu, kMaxDefaultMtu));
  // The driver wants slots that fill their blocks, and blocks of whole pages.
  const auto slot = given_or_add("framesz", std::bit_ceil(needed + kSlotOverheadBytes));
  const auto block = given_or_add("blocksz", std::max<std::uint32_t>(slot, getpagesize()));
  if (slot != 0 && !argument(given, "framecnt"))
    device +=
        fmt::format(",framecnt={}", std::max(lockable_slots(config.ring, slot), block / slot));
  return device;
}

DeviceTraits examine(const Ethdev& device, std::optional<std::uint32_t> asked_mtu) {
  rte_eth_dev_info info{};
  device.check(rte_eth_dev_info_get(device.id(), &info), "query");
  std::uint16_t device_mtu = 0;
  device.check(rte_eth_dev_get_mtu(device.id(), &device_mtu), "query");

  std::array<char, IF_NAMESIZE> name{};
  if (info.driver_name != kAfPacket || if_indextoname(info.if_index, name.data()) == nullptr) {
    const std::uint32_t mtu = asked_mtu.value_or(device_mtu);
    const std::uint32_t most =
        std::min<std::uint32_t>(info.max_mtu, info.max_rx_pktlen - frame_bytes(0));
    const bool is_virtual = rte_bus_name(rte_dev_bus(info.device)) == std::string_view("vdev");
    // memif carries more than it can be told.
    if (mtu > std::max<std::uint32_t>(most, device_mtu) && info.driver_name != kMemif) {
      fail_invalid(
          {.action = fmt::format("use an MTU of {} on a port of {}", mtu, info.driver_name),
           .cause = fmt::format("it takes {} at most", most),
           .remedy = "lower adapter.mtu, or leave it out"});
    }
    return {.mtu = mtu,
            .room = std::max<std::uint32_t>(mtu, RTE_MBUF_DEFAULT_DATAROOM),
            .mtu_settable = mtu >= info.min_mtu && mtu <= most,
            // memif's peer would have to know the number.
            .most_queues = info.driver_name == kMemif
                               ? std::uint16_t{1}
                               : std::min(info.max_rx_queues, info.max_tx_queues),
            // Of the virtual devices, the others have none, and complain if they are asked.
            .may_interrupt = !is_virtual || info.driver_name == kTap};
  }

  const auto interface = KernelInterface::named(name.data());
  const std::uint32_t slot =
      number_argument(rte_dev_devargs(info.device)->args, "framesz").value_or(kDefaultSlotBytes);
  const std::uint32_t slot_mtu = slot - std::min(slot, kSlotOverheadBytes);
  const std::uint32_t mtu = asked_mtu.value_or(std::min({interface.mtu, slot_mtu, kMaxDefaultMtu}));
  if (mtu > slot_mtu) {
    fail_invalid({.action = fmt::format("use an MTU of {} on {}", mtu, name.data()),
                  .cause = fmt::format("af_packet's framesz of {} allows {}", slot, slot_mtu),
                  .remedy = fmt::format("give the device framesz={0},blocksz={0}",
                                        std::bit_ceil(mtu + kSlotOverheadBytes))});
  }
  if (mtu > interface.mtu) {
    log::warning("{0} will lose packets above its MTU of {1}; run `ip link set {0} mtu {2}`",
                 name.data(), interface.mtu, mtu);
  }
  return {.mtu = mtu, .room = slot, .mtu_settable = false, .interface = interface};
}

}  // namespace manaq::softnic
