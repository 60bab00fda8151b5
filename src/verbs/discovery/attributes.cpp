// The formats are those of Linux's drivers/infiniband/core/sysfs.c.
#include "verbs/discovery/attributes.hpp"

#include <endian.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "base/interface_addresses.hpp"
#include "manaq/version.hpp"
#include "verbs/context.hpp"

namespace manaq::verbs::sysfs {
namespace {

constexpr std::string_view kDeviceFolder = "/sys/devices/virtual/infiniband/manaq0";
constexpr std::array<std::string_view, 6> kLiveFiles{"node_guid",     "sys_image_guid",
                                                     "ports/1/state", "ports/1/phys_state",
                                                     "ports/1/rate",  "ports/1/lid"};
constexpr std::array<std::string_view, 4> kLiveFolders{
    "ports/1/gids", "ports/1/pkeys", "ports/1/gid_attrs/types", "ports/1/gid_attrs/ndevs"};

bool has_last_name(std::span<const std::string_view> paths, std::string_view name) noexcept {
  return std::ranges::any_of(
      paths, [&](std::string_view path) { return path.substr(path.rfind('/') + 1) == name; });
}

std::string of_device(std::string_view path) { return fmt::format("{}/{}", kDeviceFolder, path); }

// Such as fe80:0000:0000:0001, from bytes in network order.
template <class Value>
std::string in_groups(const Value& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    text += fmt::format("{}{:02x}", i != 0 && i % 2 == 0 ? ":" : "", unsigned(bytes[i]));
  return text;
}

std::string rate_of(const ibv_port_attr& port) {
  struct Lane {
    unsigned code;
    double gbit_s;
    const char* name;
  };
  constexpr std::array<Lane, 8> kLanes{{{1, 2.5, "SDR"},
                                        {2, 5, "DDR"},
                                        {4, 10, "QDR"},
                                        {8, 10, "FDR10"},
                                        {16, 14, "FDR"},
                                        {32, 25, "EDR"},
                                        {64, 50, "HDR"},
                                        {128, 100, "NDR"}}};
  const auto* found = std::ranges::find(kLanes, port.active_speed, &Lane::code);
  const Lane& lane = found != kLanes.end() ? *found : kLanes.front();
  const std::map<unsigned, unsigned> lanes_by_code{{1, 1}, {2, 4}, {4, 8}, {8, 12}, {16, 2}};
  const unsigned lanes = lanes_by_code.at(port.active_width);
  return fmt::format("{:g} Gb/sec ({}X {})", lane.gbit_s * lanes, lanes, lane.name);
}

// The name under which `getifaddrs` lists the address.
std::string interface_of(const Device& device, const IpAddress& address) {
  const auto all = device.shares_addresses() ? interface_addresses() : std::nullopt;
  if (!all) return kDeviceName;
  const auto found = std::ranges::find(*all, address, &InterfaceAddress::address);
  return found != all->end() ? found->interface : kDeviceName;
}

void require_answer(bool is_given) {
  if (!is_given) throw std::system_error(errno, std::generic_category(), "the device is not there");
}

std::unique_ptr<ibv_context, int (*)(ibv_context*)> open_context() {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list);
  errno = ENODEV;
  ibv_context* context = list && *list != nullptr ? ibv_open_device(*list) : nullptr;
  require_answer(context != nullptr);
  return {context, ibv_close_device};
}

}  // namespace

bool is_live_file(std::string_view name) noexcept { return has_last_name(kLiveFiles, name); }
bool is_live_folder(std::string_view name) noexcept { return has_last_name(kLiveFolders, name); }

LiveFiles query_live_files() {
  const auto context = open_context();
  ibv_device_attr device{};
  ibv_port_attr port{};
  require_answer(ibv_query_device(context.get(), &device) == 0 &&
                 ibv_query_port(context.get(), kPort, &port) == 0);

  LiveFiles files;
  const auto add = [&](std::string_view path, const std::string& line) {
    files[of_device(path)] = line + '\n';
  };
  const bool is_up = port.state == IBV_PORT_ACTIVE;
  add("node_guid", in_groups(device.node_guid));
  add("sys_image_guid", in_groups(device.sys_image_guid));
  add("ports/1/state", is_up ? "4: ACTIVE" : "1: DOWN");
  add("ports/1/phys_state", is_up ? "5: LinkUp" : "3: Disabled");
  add("ports/1/rate", rate_of(port));
  add("ports/1/lid", fmt::format("{:#x}", port.lid));
  for (int i = 0; i < port.gid_tbl_len; ++i) {
    ibv_gid gid{};
    const bool is_used = ibv_query_gid(context.get(), kPort, i, &gid) == 0 &&
                         IpAddress::from_gid(gid) != IpAddress{};
    add(fmt::format("ports/1/gids/{}", i), in_groups(gid));
    if (!is_used) continue;
    add(fmt::format("ports/1/gid_attrs/types/{}", i), "RoCE v2");
    add(fmt::format("ports/1/gid_attrs/ndevs/{}", i),
        interface_of(Context::of(context.get()).device(), IpAddress::from_gid(gid)));
  }
  for (int i = 0; i < port.pkey_tbl_len; ++i) {
    __be16 pkey = 0;
    require_answer(ibv_query_pkey(context.get(), kPort, i, &pkey) == 0);
    add(fmt::format("ports/1/pkeys/{}", i), fmt::format("{:#06x}", be16toh(pkey)));
  }
  return files;
}

std::vector<Entry> entries_with(const LiveFiles& live) {
  using enum Entry::Kind;
  const std::string verbs = "/sys/devices/virtual/infiniband_verbs/uverbs0";
  std::vector<Entry> entries{
      {"/sys/class/infiniband/manaq0", link, "../../devices/virtual/infiniband/manaq0"},
      {"/sys/class/infiniband_verbs/abi_version", file, "6\n"},
      {"/sys/class/infiniband_verbs/uverbs0", link,
       "../../devices/virtual/infiniband_verbs/uverbs0"},
      {verbs + "/abi_version", file, "1\n"},
      {verbs + "/dev", file, "1:3\n"},  // the null device
      {verbs + "/device", link, "../../infiniband/manaq0/device"},
      {verbs + "/ibdev", file, "manaq0\n"},
      {of_device("device/infiniband/manaq0"), folder, {}},
      {of_device("device/infiniband_verbs/uverbs0"), folder, {}},
      {"/dev/infiniband/manaq0", link, "/dev/null"},
      {"/dev/infiniband/rdma_cm", link, "/dev/null"},
      {"/dev/infiniband/uverbs0", link, "/dev/null"},
  };
  const std::map<std::string_view, std::string> lines{
      {"node_type", "1: CA"},
      {"node_desc", kDeviceName},
      {"fw_ver", std::string(version())},
      {"uevent", "NAME=manaq0"},
      {"device/vendor", "0x1414"},
      {"device/device", "0x00ba"},
      {"device/numa_node", "-1"},
      {"ports/1/link_layer", "Ethernet"},
      {"ports/1/cap_mask", fmt::format("{:#010x}", IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS)},
      {"ports/1/lid_mask_count", "0"},
      {"ports/1/sm_lid", "0x0"},
      {"ports/1/sm_sl", "0"},
  };
  for (const auto& [path, line] : lines) entries.push_back({of_device(path), file, line + '\n'});
  for (const std::string_view path : kLiveFiles) entries.push_back({of_device(path), file, {}});
  for (const std::string_view path : kLiveFolders) entries.push_back({of_device(path), folder, {}});
  for (const auto& [path, text] : live) entries.push_back({path, file, {}});
  return entries;
}

}  // namespace manaq::verbs::sysfs
