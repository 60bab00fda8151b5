#include "driver/uverbs/survey.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "base/fail.hpp"
#include "base/kernel_files.hpp"
#include "driver/uverbs/port_files.hpp"
#include "hw/registers.hpp"

namespace manaq::driver::uverbs {
namespace {

namespace fs = std::filesystem;
using Obstacle = KernelDevice::Obstacle;

// A context, a few queue pairs and their buffers.
constexpr std::size_t kLeastLockedBytes = 1 << 20;

rlim_t locked_memory_limit() noexcept {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

bool is_mana(const fs::path& function) {
  return first_line(function / "vendor") == fmt::format("{:#06x}", hw::kPciVendor) &&
         first_line(function / "device") == fmt::format("{:#06x}", hw::kPciDevice);
}

std::string rdma_device_of(const fs::path& root, const std::string& pci_address) {
  const fs::path devices = root / "sys/class/infiniband";
  for (const std::string& name : names_in(devices)) {
    if (link_target(devices / name / "device") == pci_address &&
        PortFiles(root, name).has_gid_table())
      return name;
  }
  return {};
}

fs::path node_of(const fs::path& root, const std::string& rdma_device) {
  const fs::path devices = root / "sys/class/infiniband_verbs";
  for (const std::string& name : names_in(devices)) {
    if (first_line(devices / name / "ibdev") == rdma_device) return root / "dev/infiniband" / name;
  }
  return {};
}

Obstacle no_rdma_device(const fs::path& root, const fs::path& function) {
  const bool offers_rdma = std::ranges::any_of(
      names_in(function), [](const std::string& name) { return name.starts_with("mana.rdma."); });
  if (offers_rdma && names_in(root / "sys/module/mana_ib").empty()) {
    return {std::errc::no_such_device, "the module mana_ib is not loaded",
            "as root, run `modprobe mana_ib`; Ubuntu has it in linux-modules-extra-azure"};
  }
  return {
      std::errc::operation_not_supported,
      "the function has Ethernet but no RDMA device, or the host is servicing that",
      "set enableGuestRdma and enableAcceleratedNetworking on the VM's NICs, use a VM size that "
      "offers RDMA, and run Linux 6.11 or Azure's 6.8.0-1044 or later"};
}

void check_node(KernelDevice& device) {
  if (device.node.empty()) {
    device.obstacles.push_back({std::errc::no_such_device, "the module ib_uverbs is not loaded",
                                "as root, run `modprobe -a ib_uverbs rdma_ucm`"});
  } else if (faccessat(AT_FDCWD, device.node.c_str(), R_OK | W_OK, AT_EACCESS) != 0) {
    const int number = errno;
    device.obstacles.push_back(
        {std::errc{number},
         fmt::format("{} cannot be opened: {}", device.node.string(),
                     std::generic_category().message(number)),
         number == ENOENT ? "give the container /dev/infiniband, as with `--device /dev/infiniband`"
                          : fmt::format("as root, run `chmod 666 {}`", device.node.string())});
  }
}

KernelDevice examine(const fs::path& root, const fs::path& function) {
  KernelDevice device{.pci_address = function.filename()};
  const auto mac_of = [&](const std::string& interface) {
    return first_line(root / "sys/class/net" / interface / "address").value_or("");
  };
  // On Azure, the function's own interface is enslaved to the one that has the addresses.
  if (const std::vector<std::string> own = names_in(function / "net"); !own.empty()) {
    const std::string master = link_target(function / "net" / own.front() / "master");
    device.interface = master.empty() ? own.front() : master;
    device.mac = mac_of(device.interface);
  }
  device.rdma_device = rdma_device_of(root, device.pci_address);
  if (device.rdma_device.empty()) {
    device.obstacles.push_back(no_rdma_device(root, function));
    return device;
  }
  device.node = node_of(root, device.rdma_device);
  check_node(device);
  if (const auto gids = PortFiles(root, device.rdma_device).gids(); !gids.empty()) {
    device.interface = gids.front().interface;
    device.mac = mac_of(device.interface);
  } else {
    device.obstacles.push_back({std::errc::address_not_available, "its interface has no IP address",
                                "bring it up, and check it with `ip address`"});
  }
  const bool may_lock_all =
      (status_field(root / "proc/self/status", "CapEff", 16) >> CAP_IPC_LOCK & 1) != 0;
  if (!may_lock_all && locked_memory_limit() < kLeastLockedBytes)
    device.obstacles.push_back(locked_memory_obstacle(root, kLeastLockedBytes));
  return device;
}

}  // namespace

std::vector<KernelDevice> survey(const fs::path& root) {
  std::vector<KernelDevice> devices;
  const fs::path functions = root / "sys/bus/pci/devices";
  for (const std::string& address : names_in(functions)) {
    if (is_mana(functions / address) && link_target(functions / address / "driver") == "mana")
      devices.push_back(examine(root, functions / address));
  }
  return devices;
}

KernelDevice require_device(const fs::path& root, std::string_view name) {
  const std::string action =
      fmt::format("open the device \"kernel{}{}\"", name.empty() ? "" : ":", name);
  std::vector<KernelDevice> devices = survey(root);
  if (devices.empty()) {
    throw Error(std::errc::no_such_device,
                {.action = action,
                 .cause = "Linux's driver mana has no MANA function here",
                 .remedy = "use an Azure VM with accelerated networking, or else `--device soft`; "
                           "see `manaq-cli --list-devices`"});
  }
  std::ranges::sort(devices, {}, [](const KernelDevice& one) {
    return std::pair(!one.obstacles.empty(), one.pci_address);
  });
  const auto found = std::ranges::find_if(devices, [&](const KernelDevice& one) {
    return name.empty() || name == one.interface || name == one.rdma_device ||
           name == one.pci_address || name == one.mac;
  });
  if (found == devices.end()) {
    throw Error(std::errc::no_such_device,
                {.action = action,
                 .cause = "no MANA function has that name or address",
                 .remedy = fmt::format("use kernel:{}", devices.front().name())});
  }
  if (found->obstacles.empty()) return *found;
  const Obstacle& first = found->obstacles.front();
  throw Error(first.code, {.action = action, .cause = first.cause, .remedy = first.remedy});
}

// The kernel counts a page once for each ring or region that it is in.
Obstacle locked_memory_obstacle(const fs::path& root, std::size_t bytes) {
  constexpr std::uint64_t kMostKib = std::uint64_t{1} << 54;  // all that an address can name
  const std::uint64_t pinned_kib =
      std::min(status_field(root / "proc/self/status", "VmPin", 10), kMostKib);
  const std::uint64_t more_kib = (bytes + 1023) / 1024;
  return {std::errc::not_enough_memory,
          fmt::format("{} KiB must be locked beside the {} KiB that are; the limit is {} KiB",
                      more_kib, pinned_kib, locked_memory_limit() / 1024),
          fmt::format("raise it with `ulimit -l {}`. Past the hard limit that takes `sudo prlimit "
                      "--pid $$ --memlock=unlimited`, or systemd's LimitMEMLOCK. For this process "
                      "while it runs, use `--pid {}`",
                      std::bit_ceil(2 * (pinned_kib + more_kib)), getpid())};
}

}  // namespace manaq::driver::uverbs
