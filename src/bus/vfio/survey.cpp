#include "bus/vfio/survey.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <rte_pci.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "base/fail.hpp"
#include "base/kernel_files.hpp"

namespace manaq::bus::vfio {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDriver = "vfio-pci";
constexpr std::string_view kDevices = "sys/bus/pci/devices";
constexpr std::string_view kNoIommuSwitch = "sys/module/vfio/parameters/enable_unsafe_noiommu_mode";

std::optional<IommuGroup> group_of(const fs::path& folder) {
  const std::string name = link_target(folder / "iommu_group");
  if (name.empty()) return std::nullopt;
  return IommuGroup{.number = static_cast<int>(std::strtol(name.c_str(), nullptr, 10)),
                    .has_iommu = first_line(folder / "iommu_group/name") != "vfio-noiommu"};
}

// The drivers that the kernel lets share a group with VFIO, since they start no DMA.
bool leaves_dma_alone(std::string_view driver) {
  return driver.empty() || driver == "pci-stub" || driver == "pcieport" ||
         driver.find("vfio") != std::string_view::npos;
}

Obstacle wrong_driver(const PciFunction& function) {
  const bool bound = !function.driver.empty();
  const std::string folder = fmt::format("/{}/{}", kDevices, function.address);
  const std::string unbind =
      bound ? fmt::format("echo {} > {}/driver/unbind; ", function.address, folder) : "";
  return {
      bound ? std::errc::device_or_resource_busy : std::errc::no_such_device,
      bound ? fmt::format("it is still bound to the driver {}, not to {}", function.driver, kDriver)
            : fmt::format("it is bound to no driver, and needs {}", kDriver),
      fmt::format("as root, run `modprobe {0}; echo {0} > {1}/driver_override; {2}echo {3} > "
                  "/sys/bus/pci/drivers_probe`{4}",
                  kDriver, folder, unbind, function.address,
                  bound ? "; Linux then loses the function's network interfaces" : "")};
}

}  // namespace

std::string IommuGroup::node() const {
  return fmt::format("/dev/vfio/{}{}", has_iommu ? "" : "noiommu-", number);
}

std::string canonical_address(std::string_view text) {
  rte_pci_addr address{};
  // DPDK would take a sign, a space or an empty domain.
  if (text.starts_with(':') ||
      text.find_first_not_of("0123456789abcdefABCDEF:.") != std::string_view::npos ||
      rte_pci_addr_parse(std::string(text).c_str(), &address) != 0) {
    fail_invalid({.action = fmt::format("open the device \"vfio:{}\"", text),
                  .cause = "that is no PCI address",
                  .remedy = "write it as in vfio:7870:00:00.0; see `manaq-cli --list-devices`"});
  }
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", address.domain, address.bus, address.devid,
                     address.function);
}

Survey::Survey(PciIds ids, bool can_pin, fs::path root, const Cpuid& cpuid)
    : ids_(ids),
      can_pin_(can_pin),
      is_confidential_(is_confidential_vm(cpuid)),
      root_(std::move(root)) {}

std::vector<PciFunction> Survey::functions() const {
  std::vector<PciFunction> found;
  for (const std::string& address : names_in(root_ / kDevices)) {
    if (ids_of(address) == ids_) found.push_back(examine(address));
  }
  return found;
}

Survey::Ready Survey::require(std::string_view address) const {
  const std::string name = canonical_address(address);
  const std::string action = "open the PCI function " + name;
  if (const auto ids = ids_of(name); ids != ids_) {
    throw Error(std::errc::no_such_device,
                {.action = action,
                 .cause = ids ? fmt::format("it is {:04x}:{:04x}, and MANA is {:04x}:{:04x}",
                                            ids->vendor, ids->device, ids_.vendor, ids_.device)
                              : "there is no such device",
                 .remedy = alternatives()});
  }
  const PciFunction function = examine(name);
  if (function.group && function.obstacles.empty()) return {name, *function.group};
  const Obstacle& first = function.obstacles.front();
  throw Error(first.code, {.action = action, .cause = first.cause, .remedy = first.remedy});
}

fs::path Survey::folder_of(const std::string& address) const { return root_ / kDevices / address; }

std::optional<PciIds> Survey::ids_of(const std::string& address) const {
  const auto vendor = first_line(folder_of(address) / "vendor");
  const auto device = first_line(folder_of(address) / "device");
  if (!vendor || !device) return std::nullopt;
  const auto number = [](const std::string& text) {
    return static_cast<std::uint16_t>(std::strtoul(text.c_str(), nullptr, 16));
  };
  return PciIds{number(*vendor), number(*device)};
}

std::string Survey::alternatives() const {
  std::string remedy;
  for (const PciFunction& function : functions()) {
    remedy += (remedy.empty() ? "use vfio:" : " or vfio:") + function.address;
  }
  if (!remedy.empty()) return remedy;
  return "this machine has no MANA function: use an Azure VM with accelerated networking on MANA, "
         "or the device \"soft\"";
}

PciFunction Survey::examine(const std::string& address) const {
  PciFunction function{.address = address,
                       .driver = link_target(folder_of(address) / "driver"),
                       .group = group_of(folder_of(address)),
                       .obstacles = {}};
  Obstacles& found = function.obstacles;
  if (is_confidential_) {
    found.push_back({std::errc::operation_not_supported,
                     "this is a confidential VM, whose devices cannot reach a process's memory",
                     "use a VM size that is not confidential"});
  }
  // vfio-pci takes a function without a group only in no-IOMMU mode, and then makes one up.
  if (!function.group) check_no_iommu_mode(found);
  if (function.driver == kDriver && function.group) {
    check_nodes(*function.group, found);
  } else {
    found.push_back(wrong_driver(function));
  }
  if (function.group && function.group->has_iommu) {
    check_members(function, found);
  } else {
    check_physical_memory(found);
  }
  return function;
}

void Survey::check_no_iommu_mode(Obstacles& found) const {
  const auto mode = first_line(root_ / kNoIommuSwitch);
  if (mode == "Y") return;
  std::error_code ignored;
  if (!mode && fs::exists(root_ / "sys/module/vfio", ignored)) {
    found.push_back({std::errc::operation_not_supported,
                     "it is behind no IOMMU, and this kernel lacks VFIO's no-IOMMU mode",
                     "turn the IOMMU on (intel_iommu=on), or boot a kernel that was built with "
                     "CONFIG_VFIO_NOIOMMU"});
    return;
  }
  found.push_back({std::errc::operation_not_supported,
                   "it is behind no IOMMU, and VFIO's no-IOMMU mode is off",
                   fmt::format("turn the IOMMU on (intel_iommu=on); or let the device reach all "
                               "memory: as root, run `modprobe vfio; echo 1 > /{}`",
                               kNoIommuSwitch)});
}

void Survey::check_members(const PciFunction& function, Obstacles& found) const {
  const fs::path members = folder_of(function.address) / "iommu_group/devices";
  for (const std::string& other : names_in(members)) {
    const std::string driver = link_target(members / other / "driver");
    if (other == function.address || leaves_dma_alone(driver)) continue;
    found.push_back(
        {std::errc::device_or_resource_busy,
         fmt::format("its IOMMU group is not viable: it also holds {}, which is bound to {}", other,
                     driver),
         fmt::format("if Linux can do without that device, as root, run `echo {0} > "
                     "/{1}/{0}/driver/unbind`",
                     other, kDevices)});
  }
}

void Survey::check_nodes(const IommuGroup& group, Obstacles& found) const {
  for (const std::string& node : {std::string("/dev/vfio/vfio"), group.node()}) {
    const fs::path path = root_ / fs::path(node).relative_path();
    if (faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) == 0) continue;
    if (errno == ENOENT) {
      found.push_back({std::errc::no_such_file_or_directory, node + " does not exist",
                       "in a container, pass that device in; else see that /dev is a devtmpfs"});
    } else {
      found.push_back({std::errc::permission_denied, "this user may not read and write " + node,
                       fmt::format("as root, run `chown {} {}`", geteuid(), node)});
    }
  }
}

void Survey::check_physical_memory(Obstacles& found) const {
  // One to open the group, and one to read physical addresses.
  constexpr std::uint64_t kNeeded = 1U << CAP_SYS_RAWIO | 1U << CAP_SYS_ADMIN;
  if ((status_field(root_ / "proc/self/status", "CapEff", 16) & kNeeded) != kNeeded) {
    found.push_back({std::errc::permission_denied,
                     "with no IOMMU, a process needs CAP_SYS_RAWIO and CAP_SYS_ADMIN",
                     "run it as root"});
  }
  if (!can_pin_) {
    found.push_back({std::errc::operation_not_supported,
                     "with no IOMMU, pages are pinned through io_uring, which is not available",
                     "as root, run `sysctl kernel.io_uring_disabled=0`; see that no seccomp filter "
                     "forbids it, and that the kernel has CONFIG_IO_URING"});
  }
}

}  // namespace manaq::bus::vfio
