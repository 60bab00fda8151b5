#include "cli/machine_info.hpp"

#include <fmt/core.h>
#include <rte_version.h>
#include <sys/klog.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string_view>
#include <thread>

#include "manaq/version.hpp"

namespace manaq::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kVfio = "vfio:";
constexpr std::string_view kKernel = "kernel:";

// What follows `key` on the first line that starts with it, less any separator.
std::string value_in(const fs::path& file, std::string_view key = {}) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return line.erase(0, line.find_first_not_of(" \t:", key.size()));
  }
  return "unknown";
}

std::string fact(std::string_view name, std::string_view value) {
  return fmt::format("{:<10}{}\n", name, value);
}

std::string lockable() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? "unlimited"
                                         : fmt::format("{} KiB", limit.rlim_cur >> 10);
}

std::string pci_facts(const std::string& address) {
  const fs::path folder = fs::path("/sys/bus/pci/devices") / address;
  std::string text = fact("PCI", address);
  for (const char* name : {"vendor", "device", "revision", "subsystem_vendor", "subsystem_device",
                           "class", "numa_node", "resource", "reset_method", "current_link_speed",
                           "iommu_group/name", "iommu_group/type"}) {
    if (std::ifstream(folder / name)) {
      text += fact("", fmt::format("{}: {}", name, value_in(folder / name)));
    }
  }
  return text;
}

std::string rdma_facts() {
  std::string text;
  std::error_code missing;
  for (const auto& device : fs::directory_iterator("/sys/class/infiniband", missing)) {
    text += fact("RDMA", device.path().filename().string());
    for (const char* name : {"fw_ver", "node_guid", "ports/1/state", "ports/1/rate",
                             "ports/1/cap_mask", "ports/1/gid_attrs/ndevs/0"})
      text += fact("", fmt::format("{}: {}", name, value_in(device.path() / name)));
  }
  return text;
}

}  // namespace

// Only there does mana_ib say why the device has refused a command.
std::string kernel_messages() {
  constexpr int kReadAll = 3;
  std::string log(1 << 20, '\0');
  log.resize(std::max(klogctl(kReadAll, log.data(), static_cast<int>(log.size())), 0));
  std::string text;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" mana ") != std::string::npos || line.find(" mana_") != std::string::npos)
      text += "  " + line + '\n';
  }
  return text.empty() ? "" : "\nThe kernel's messages about MANA:\n" + text;
}

std::string describe_devices(std::span<const DeviceInfo> devices) {
  std::string text;
  bool hardware = false;
  bool has_kernels = false;
  for (const DeviceInfo& device : devices) {
    std::string kind = "software adapter";
    if (device.name.starts_with(kKernel)) kind = "MANA function, through mana_ib";
    if (device.name.starts_with(kVfio)) {
      hardware = true;
      kind = "MANA function, " + (device.driver.empty() ? "no driver" : "driver " + device.driver);
    }
    text += fmt::format("{:<19} {:<10} {}\n", device.name,
                        device.obstacles.empty() ? "ready" : "not ready", kind);
    has_kernels |= device.name.starts_with(kKernel);
    if (has_kernels && device.name.starts_with(kVfio) && device.driver == "mana")
      text +=
          "  (the same function, taken from the kernel; `--device kernel` needs none of this)\n";
    for (const DeviceInfo::Obstacle& obstacle : device.obstacles) {
      text += fmt::format("  {}\n    remedy: {}\n", obstacle.cause, obstacle.remedy);
    }
  }
  if (!hardware) text += "This machine has no MANA function.\n";
  return text;
}

std::string describe_machine(std::span<const DeviceInfo> devices) {
  utsname kernel{};
  uname(&kernel);
  std::string text =
      fact("manaq", fmt::format("{}, with {}, compiler {}", version(), rte_version(), __VERSION__));
  text += fact("kernel",
               fmt::format("{} {} {}", &kernel.release[0], &kernel.version[0], &kernel.machine[0]));
  text += fact("machine", value_in("/sys/class/dmi/id/sys_vendor") + ", " +
                              value_in("/sys/class/dmi/id/product_name"));
  text += fact("CPU", fmt::format("{} x {}", std::thread::hardware_concurrency(),
                                  value_in("/proc/cpuinfo", "model name")));
  text += fact("memory", fmt::format("{}, free huge pages {}, lockable {}",
                                     value_in("/proc/meminfo", "MemTotal"),
                                     value_in("/proc/meminfo", "HugePages_Free"), lockable()));
  text += fact("user", fmt::format("{}, capabilities {}", geteuid(),
                                   value_in("/proc/self/status", "CapEff")));
  for (const DeviceInfo& device : devices) {
    if (device.name.starts_with(kVfio)) text += pci_facts(device.name.substr(kVfio.size()));
  }
  return text + rdma_facts();
}

}  // namespace manaq::cli
