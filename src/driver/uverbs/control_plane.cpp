#include "driver/uverbs/control_plane.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "base/kernel_files.hpp"
#include "driver/objects/shared_receive_queue.hpp"
#include "driver/uverbs/abi.hpp"
#include "hw/transitions.hpp"

namespace manaq::driver::uverbs {
namespace {

// Linux: MANA_CA_ACK_DELAY, which 6.12 does not report.
constexpr std::uint8_t kAckDelay = 16;

std::string opening(const KernelDevice& device) {
  return "open the device kernel:" + device.name();
}

Limits limits_of(const ib_uverbs_query_device_resp& device) noexcept {
  const auto byte = [](std::uint32_t value) {
    return static_cast<std::uint8_t>(
        std::min<std::uint32_t>(value, std::numeric_limits<std::uint8_t>::max()));
  };
  // The last term keeps a queue's PSNs, and its bytes, far from wrapping.
  const auto depth = [](std::uint32_t most) { return std::bit_floor(std::min(most, 1U << 20)); };
  return {.max_qp = device.max_qp,
          .max_qp_wr = depth(device.max_qp_wr),
          .max_cq = device.max_cq,
          .max_cqe = depth(device.max_cqe),
          .max_mr = device.max_mr,
          .max_pd = device.max_pd,
          .max_send_sge = std::clamp(device.max_sge, 1U, hw::kMaxSendSges),
          .max_recv_sge = std::clamp(device.max_sge_rd, 1U, hw::kMaxRecvSges),
          .max_msg_sz = hw::kMaxMessageBytes,
          .max_qp_rd_atom = byte(device.max_qp_rd_atom),
          .max_qp_init_rd_atom = byte(device.max_qp_init_rd_atom),
          .datagrams = false,
          .ack_delay = std::max(device.local_ca_ack_delay, kAckDelay)};
}

// An interface that returns is set up a step at a time.
void require_as_before(const KernelControlPlane& control, Device& lost) {
  const IpAddress& first = lost.routing().addresses().front();
  const ibv_mtu mtu = control.facts().limits.active_mtu;
  const bool has_address = std::ranges::count(control.addresses({}), first) != 0;
  if (has_address && mtu >= lost.limits().active_mtu) return;
  throw Error(std::errc::resource_unavailable_try_again,
              {.action = opening(control.device()),
               .cause = has_address ? fmt::format("its path MTU is {}, and was {}", mtu_bytes(mtu),
                                                  mtu_bytes(lost.limits().active_mtu))
                                    : "it lacks the address " + first.to_string()});
}

}  // namespace

KernelControlPlane::KernelControlPlane(std::shared_ptr<System> system, KernelDevice device,
                                       const DeviceConfig& config)
    : system_(std::move(system)),
      device_(std::move(device)),
      port_(system_->root(), device_.rdma_device),
      file_(*system_, device_.node, config.command_timeout),
      facts_(find_facts(config)) {}

// The kernel does not say whether there are error CQEs. If none comes, the queues flush themselves.
ControlPlane::Facts KernelControlPlane::find_facts(const DeviceConfig& config) {
  const ib_uverbs_query_device query{};
  ib_uverbs_query_device_resp device{};
  file_.call({IB_USER_VERBS_CMD_QUERY_DEVICE, "query the device", bytes_of(query),
              writable_bytes_of(device)});
  node_guid_ = device.node_guid;

  const std::string action = opening(device_);
  const auto read = [&](const char* file) {
    return static_cast<std::uint32_t>(
        number_in(system_->root() / "sys/class/net" / device_.interface / file,
                  std::numeric_limits<std::uint32_t>::max())
            .value_or(0));
  };
  const std::uint32_t mtu = read("mtu");
  if (device_.mac.empty() || mtu == 0) {
    throw Error(std::errc::no_such_device,
                {.action = action,
                 .cause = fmt::format("/sys/class/net has no {}", device_.interface),
                 .remedy = "run in the network namespace of that interface"});
  }
  const MacAddress mac = MacAddress::parse(device_.mac);
  if (config.mac.value_or(mac) != mac) {
    fail_invalid({action,
                  fmt::format("the kernel offers RDMA only on its first port, {}", device_.mac),
                  "leave device.mac out"});
  }
  if (config.mtu.value_or(mtu) != mtu) {
    fail_invalid({action, fmt::format("the MTU is the interface's, which is {}", mtu),
                  "leave device.mtu out, and change it with `ip link`"});
  }

  Limits limits = with_lent_receives(limits_of(device));
  limits.active_mtu = hw::path_mtu_for(mtu);  // the port's own figure leaves no room for headers
  limits.connection_manager = (query_port().port_cap_flags & IBV_PORT_CM_SUP) != 0;
  if (const std::uint32_t speed = read("speed"); speed != 0) limits.mbit_s = speed;
  return {.mac = mac, .limits = limits, .error_cqes = true, .registration_is_oob = false};
}

ib_uverbs_query_port_resp KernelControlPlane::query_port() {
  ib_uverbs_query_port query{};
  query.port_num = kPort;
  ib_uverbs_query_port_resp port{};
  file_.call(
      {IB_USER_VERBS_CMD_QUERY_PORT, "query the port", bytes_of(query), writable_bytes_of(port)});
  return port;
}

std::vector<IpAddress> KernelControlPlane::addresses(const std::vector<IpAddress>& wanted) const {
  std::vector<IpAddress> all;
  for (const PortFiles::Gid& gid : port_.gids()) {
    if (gid.interface == device_.interface) all.push_back(gid.address);
  }
  if (wanted.empty() || wanted == DeviceConfig{}.addresses) return all;
  for (const IpAddress& address : wanted) {
    if (port_.index_of(address)) continue;
    fail_invalid({opening(device_), address.to_string() + " is not one of its addresses",
                  "leave device.addresses out, to get the host's own"});
  }
  return wanted;
}

void KernelControlPlane::set_pkey(std::uint16_t /*index*/, std::uint16_t /*value*/) {
  throw Error(std::errc::operation_not_supported,
              {.action = "set a P_Key", .cause = "Linux's mana_ib has only the default one"});
}

std::optional<std::chrono::nanoseconds> KernelResolver::echo(const queues::Path& path,
                                                             Deadline /*deadline*/) {
  throw Error(std::errc::operation_not_supported,
              {.action = "ping " + path.destination.to_string(),
               .cause = "the kernel has the device's Ethernet port",
               .remedy = "use the host's `ping`"});
}

std::shared_ptr<Device> open_device(const std::shared_ptr<System>& system, Config config,
                                    Device* lost) {
  const std::size_t colon = config.device.name.find(':');
  std::string name = colon == std::string::npos ? "" : config.device.name.substr(colon + 1);
  if (lost != nullptr) name = lost->routing().mac().to_string();  // all else may change
  auto control = std::make_unique<KernelControlPlane>(system, require_device(system->root(), name),
                                                      config.device);
  if (lost != nullptr) require_as_before(*control, *lost);
  config.device.addresses =
      lost != nullptr ? lost->routing().addresses() : control->addresses(config.device.addresses);
  const auto device = std::make_shared<Device>(std::move(control), config);
  device->attach(std::make_unique<KernelResolver>());
  return device;
}

}  // namespace manaq::driver::uverbs
