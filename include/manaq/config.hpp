#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/log_level.hpp"

namespace manaq {

/// The device that the software adapter poses as.
enum class Profile : std::uint8_t {
  full,     ///< Everything that the adapter can do.
  azure,    ///< What users report of real adapters: no extension, CQs of 2,048 entries at most.
  minimal,  ///< `azure`, with the oldest message versions and one receive SGE.
};

enum class PortKind : std::uint8_t {
  shm,   ///< The local link: shared memory to this user's other processes.
  udp,   ///< The host's own UDP sockets and addresses, on the interface `port.device`.
  dpdk,  ///< Any DPDK Ethernet device.
  none,  ///< The adapter's queue pairs reach only each other.
};

/// Which frames carry an invariant CRC.
enum class Icrc : std::uint8_t {
  automatic,  ///< Those that leave the local link, are captured, or may be corrupted.
  always,
};

/// [device]
struct DeviceConfig {
  std::string name = "soft";
  /// In the order of their GID indices. With none, the device takes the first free pair of
  /// 192.0.2.N and 2001:db8::N on the local link.
  std::vector<IpAddress> addresses = {IpAddress::parse("192.0.2.1"),
                                      IpAddress::parse("2001:db8::1")};
  /// What such a device leaves free, for servers that may start later.
  std::vector<IpAddress> reserved = {};
  /// Which of the function's Ethernet ports to use. By default the first.
  std::optional<MacAddress> mac = {};
  /// The largest IP packet that the network carries. By default 1,500, or the software adapter's.
  std::optional<std::uint32_t> mtu = {};
  /// A device may ask for longer.
  std::chrono::milliseconds command_timeout = std::chrono::seconds(30);
  /// How long a neighbour may take to answer ARP or NDP.
  std::chrono::milliseconds resolve_timeout = std::chrono::seconds(2);
};

/// An entry of [routes]: the way to the addresses that start as `network` does.
struct Route {
  IpAddress network = {};
  std::uint8_t prefix_length = 0;         ///< Up to 32 for IPv4, and 128 for IPv6.
  std::optional<IpAddress> gateway = {};  ///< None if they are on the link.
};

/// [adapter]: the software adapter.
struct AdapterConfig {
  Profile profile = Profile::full;
  /// By default a DPDK port's own, or else one that follows from the first IP address. No frame of
  /// the UDP link shows it.
  std::optional<MacAddress> mac = {};
  /// The largest IP packet. By default 4,200, or the MTU of the interface or the DPDK port.
  std::optional<std::uint32_t> mtu = {};
  /// The packets that one RC queue pair keeps in flight.
  std::uint32_t window = 256;
  /// A pcapng file for every frame sent and received. Empty for none.
  std::string pcap = {};
  /// Where a served adapter lets its client start captures. Empty for nowhere.
  std::string capture_folder = {};
};

/// [port]: where the software adapter's frames go.
struct PortConfig {
  PortKind kind = PortKind::shm;
  /// shm: the name of the link, or the path of a folder for its sockets.
  std::string socket = "manaq";
  /// udp: a network interface. dpdk: the name of a port that the EAL has, or the device arguments
  /// of one to add.
  std::string device = {};
  /// dpdk, udp: the frames that each of the port's rings or sockets holds; a power of two.
  std::uint32_t ring = 512;
  /// The 802.1Q tag of the link, or 0 for none.
  std::uint16_t vlan = 0;
  /// The rate at which frames come in, behind a queue that marks and drops as a switch's would.
  /// 0 for no limit.
  std::uint32_t mbit_s = 0;
  Icrc icrc = Icrc::automatic;
};

/// [faults]: the probability of each fault, for each frame that the software adapter sends.
struct FaultConfig {
  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  std::uint64_t seed = 1;
};

/// The calls that a verbs program can have fail.
enum class Verb : std::uint8_t {
  none,
  open_device,
  query_device,
  query_port,
  alloc_pd,
  reg_mr,
  dereg_mr,
  alloc_mw,
  create_comp_channel,
  create_cq,
  destroy_cq,
  req_notify_cq,
  poll_cq,
  create_srq,
  post_srq_recv,
  create_qp,
  modify_qp,
  destroy_qp,
  post_send,
  post_recv,
  create_ah,
  attach_mcast,
  cm_create_id,
  cm_bind_addr,
  cm_resolve_addr,
  cm_resolve_route,
  cm_listen,
  cm_connect,
  cm_accept,
};

/// [verbs]: failures for testing a program under manaq-run. Each process counts from 1, and each
/// failure comes once.
struct VerbsConfig {
  Verb fail_call = Verb::none;
  std::uint64_t fail_call_at = 1;
  /// The send request that fails, and takes its queue pair or the device with it. 0 is none.
  std::uint64_t fail_qp_at = 0;
  std::uint64_t fail_device_at = 0;
};

/// What a worker does when it has nothing to do.
enum class Idle : std::uint8_t { spin, sleep };

/// [workers]: those of a Runtime.
struct WorkersConfig {
  /// By default one for each of the EAL's lcores, which is one unless `eal.args` gives more.
  std::optional<std::uint32_t> count = {};
  Idle idle = Idle::sleep;
  /// The bytes that each worker's buffer pool starts with.
  std::size_t buffer_memory = std::size_t{4} << 20;
};

/// [eal]
struct EalConfig {
  /// Empty lets manaq pick arguments that need no root and no hugepages.
  std::vector<std::string> args = {};
  /// The CPU to run on, when `args` is empty. By default the thread is not moved.
  std::optional<std::uint32_t> cpu = {};
  /// The file prefix under which `dpdk-telemetry.py` finds the program, when `args` is empty.
  /// Empty for no telemetry.
  std::string telemetry = "rte";
};

/// [log]
struct LogConfig {
  LogLevel level = LogLevel::warning;
};

/// Every setting of a manaq program. Each member is a table of the TOML configuration file.
struct Config {
  /// Overrides the settings that the file names. Throws Error, with the line, and then leaves the
  /// configuration as it was.
  void load(const std::string& path);
  /// Overrides the settings that the environment names, as in MANAQ_FAULTS_LOSS=0.01. Fails as
  /// `load` does.
  void load_environment();
  /// Overrides one setting, as in `set("faults.loss", "0.01")`. Throws Error.
  void set(std::string_view key, std::string_view value);
  /// Every setting, as a file that `load` reads.
  [[nodiscard]] std::string to_toml() const;

  DeviceConfig device = {};
  /// [neighbours]: the MAC addresses of peers.
  std::map<IpAddress, MacAddress> neighbours = {};
  /// [routes]: the longest prefix holds, and of equals the last. With none, a peer is on the link.
  std::vector<Route> routes = {};
  AdapterConfig adapter = {};
  PortConfig port = {};
  FaultConfig faults = {};
  WorkersConfig workers = {};
  EalConfig eal = {};
  LogConfig log = {};
  VerbsConfig verbs = {};
};

}  // namespace manaq
