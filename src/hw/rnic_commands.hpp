#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "hw/addresses.hpp"
#include "hw/counters.hpp"
#include "hw/messages.hpp"

// The commands of the RDMA device.
// Linux's names are in drivers/infiniband/hw/mana/mana_ib.h. A `_req` is answered by its `_resp`.
namespace manaq::hw {

// Linux: enum mana_ib_adapter_features. The patches add all but the first two.
inline constexpr std::uint64_t kFeatureErrorCqes = 1U << 4;
inline constexpr std::uint64_t kFeatureEveryVport = 1U << 6;  // without it, RDMA has only the first
inline constexpr std::uint64_t kFeatureSequenceInWqe = 1U << 7;
inline constexpr std::uint64_t kFeatureRegistrationIsOob = 1U << 8;  // its WQE sets OobInList
// WQEs of generation 1, and no rollback block with fixed-size ones. Linux uses fixed-size WQEs and
// a memory queue only with both.
inline constexpr std::uint64_t kFeaturesFixedWqes = 1U << 9 | 1U << 14;
inline constexpr std::uint64_t kFeatureGsiOnEveryVport = 1U << 15;
inline constexpr std::uint64_t kFeatureEce = 1U << 19;

// Linux: struct mana_ib_query_adapter_caps_req.
struct GetCapabilities {
  static constexpr Command kCommand{0x30001, "query the RDMA capabilities", 1, 4};
  RequestHeader header = {};

  struct Response {
    ResponseHeader header = {};
    std::uint32_t highest_sq_id = 0;
    std::uint32_t highest_rq_id = 0;
    std::uint32_t highest_cq_id = 0;
    std::uint32_t qps = 0;
    std::uint32_t cqs = 0;
    std::uint32_t mrs = 0;
    std::uint32_t pds = 0;
    std::uint32_t inbound_reads = 0;
    std::uint32_t outbound_reads = 0;
    std::uint32_t windows = 0;
    std::uint32_t srqs = 0;
    std::uint32_t send_ring_bytes = 0;
    std::uint32_t respond_ring_bytes = 0;
    std::uint32_t read_ring_bytes = 0;
    std::uint32_t receive_ring_bytes = 0;
    std::uint32_t send_sges = 0;
    std::uint32_t receive_sges = 0;
    std::uint32_t inline_bytes = 0;
    std::uint64_t features = 0;  // version 4
  };
};
static_assert(sizeof(GetCapabilities::Response) == 112 &&
              offsetof(GetCapabilities::Response, send_ring_bytes) == 76 &&
              offsetof(GetCapabilities::Response, features) == 104);

// Linux: struct mana_rnic_create_adapter_req.
struct CreateAdapter {
  static constexpr Command kCommand{0x30002, "create the RDMA adapter", 2};
  static constexpr std::uint64_t kWantErrorCqes = 1U << 1;
  RequestHeader header = {};
  QueueId error_eq = {};
  std::uint32_t reserved = 0;
  std::uint64_t wanted = 0;

  struct Response {
    ResponseHeader header = {};
    AdapterHandle adapter = {};
  };
};
static_assert(sizeof(CreateAdapter) == 56 && sizeof(CreateAdapter::Response) == 40);

// Linux: struct mana_rnic_destroy_adapter_req.
struct DestroyAdapter {
  static constexpr Command kCommand{0x30003, "destroy the RDMA adapter"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
};
static_assert(sizeof(DestroyAdapter) == 48);

// Linux: enum mana_ib_addr_op.
enum class AddressChange : std::uint32_t { add = 1, remove = 2 };
inline constexpr std::size_t kMaxGids = 16;

// Linux: struct mana_rnic_config_addr_req.
struct ConfigureIp {
  static constexpr Command kCommand{0x30004, "configure an IP address"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  AddressChange change = AddressChange::add;
  AddressFamily family = {};
  std::array<std::uint8_t, 3> reserved = {};
  Reversed<IpAddress> address = {};
};
static_assert(sizeof(ConfigureIp) == 72 && offsetof(ConfigureIp, address) == 56);

// Linux: struct mana_rnic_config_mac_addr_req.
struct ConfigureMac {
  static constexpr Command kCommand{0x30005, "configure the MAC address"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  AddressChange change = AddressChange::add;
  Reversed<MacAddress> address = {};
  std::array<std::uint8_t, 6> reserved = {};
};
static_assert(sizeof(ConfigureMac) == 64 && offsetof(ConfigureMac, address) == 52);

// Linux has no struct for this or the next: each request repeats the fields.
struct QpLimits {
  std::uint32_t send_wrs = 0;
  std::uint32_t recv_wrs = 0;
  std::uint32_t send_sges = 0;
  std::uint32_t recv_sges = 0;
};

// What the requests that create a QP start with.
struct QpParents {
  AdapterHandle adapter = {};
  PdHandle pd = {};
  CqHandle send_cq = {};
  CqHandle recv_cq = {};
};

// Linux: enum ib_qp_type, in include/rdma/ib_verbs.h.
enum class DatagramType : std::uint32_t { gsi = 1, ud = 4 };

// Linux: struct mana_rnic_create_udqp_req.
struct CreateUdQp {
  static constexpr Command kCommand{0x30006, "create a UD queue pair"};
  RequestHeader header = {};
  QpParents parents = {};
  RegionHandle send_region = {};
  RegionHandle receive_region = {};
  DatagramType type = DatagramType::ud;
  DoorbellPageId doorbell_page = {};
  QpLimits limits = {};

  struct Response {
    ResponseHeader header = {};
    QpHandle qp = {};
    QueueId send_id = {};
    QueueId receive_id = {};
  };
};
static_assert(sizeof(CreateUdQp) == 112 && offsetof(CreateUdQp, type) == 88 &&
              sizeof(CreateUdQp::Response) == 48);

// Version 2, for a device with kFeatureGsiOnEveryVport. Patches: struct mana_rnic_create_udqp_req.
struct CreateUdQpOnVport {
  static constexpr Command kCommand{CreateUdQp::kCommand.code, CreateUdQp::kCommand.action, 2};
  using Response = CreateUdQp::Response;
  CreateUdQp base = {};
  Reversed<MacAddress> mac = {};
  std::uint16_t flags = 0;
};
static_assert(sizeof(CreateUdQpOnVport) == 120 && offsetof(CreateUdQpOnVport, mac) == 112);

// Linux: struct mana_rnic_destroy_udqp_req.
struct DestroyUdQp {
  static constexpr Command kCommand{0x30007, "destroy a UD queue pair"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  QpHandle qp = {};
};
static_assert(sizeof(DestroyUdQp) == 56);

// Linux: struct mana_rnic_create_cq_req.
struct CreateCq {
  static constexpr Command kCommand{0x30008, "create a completion queue"};
  RequestHeader header = {};
  AdapterHandle adapter = {};
  RegionHandle region = {};
  QueueId eq = {};
  DoorbellPageId doorbell_page = {};

  struct Response {
    ResponseHeader header = {};
    CqHandle cq = {};
    QueueId id = {};
    std::uint32_t reserved = 0;
  };
};
static_assert(sizeof(CreateCq) == 64 && sizeof(CreateCq::Response) == 48);

// Linux: struct mana_rnic_destroy_cq_req.
struct DestroyCq {
  static constexpr Command kCommand{0x30009, "destroy a completion queue"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  CqHandle cq = {};
};
static_assert(sizeof(DestroyCq) == 56);

// Linux: struct mana_rnic_create_qp_req. The patches add flags 3 and 4, the WQE size and ECE.
struct CreateRcQp {
  static constexpr Command kCommand{0x3000A, "create an RC queue pair"};
  static constexpr std::uint64_t kNoMemoryQueue = 1U << 1;
  static constexpr std::uint64_t kFixedWqes = 1U << 3;
  static constexpr std::uint64_t kSequenceInWqe = 1U << 4;
  RequestHeader header = {};
  QpParents parents = {};
  std::array<RegionHandle, rc_queues> regions = {};
  std::array<std::uint64_t, 2> reserved0 = {};
  std::uint64_t flags = kNoMemoryQueue;
  DoorbellPageId doorbell_page = {};
  QpLimits limits = {};
  std::uint8_t fixed_wqe_units = 0;
  std::array<std::uint8_t, 3> reserved1 = {};

  struct Response {
    ResponseHeader header = {};
    QpHandle qp = {};
    std::array<QueueId, rc_queues> ids = {};
    std::uint32_t ece_offer = 0;
  };
};
static_assert(sizeof(CreateRcQp) == 160 && offsetof(CreateRcQp, flags) == 128 &&
              offsetof(CreateRcQp, limits) == 140 && sizeof(CreateRcQp::Response) == 64);

// Linux: struct mana_rnic_create_uc_qp_req.
struct CreateUcQp {
  static constexpr Command kCommand{0x30020, "create a UC queue pair"};
  static constexpr std::array kQueues{rc_send, rc_receive, rc_memory};
  RequestHeader header = {};
  QpParents parents = {};
  std::array<RegionHandle, kQueues.size()> regions = {};
  std::uint64_t flags = 0;
  DoorbellPageId doorbell_page = {};
  QpLimits limits = {};
  std::uint32_t reserved = 0;
  struct Response {
    ResponseHeader header = {};
    QpHandle qp = {};
    std::array<QueueId, kQueues.size()> ids = {};
    std::uint32_t ece_offer = 0;
  };
};
static_assert(sizeof(CreateUcQp) == 128 && offsetof(CreateUcQp, limits) == 108 &&
              sizeof(CreateUcQp::Response) == 56);

// It is for UC too. Linux: struct mana_rnic_destroy_rnic_qp_req.
struct DestroyRcQp {
  static constexpr Command kCommand{0x3000B, "destroy a connected queue pair"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  QpHandle qp = {};
};
static_assert(sizeof(DestroyRcQp) == 56);

// Linux: struct mana_ib_ah_attr, and the reserved field that follows it in the request.
struct PathAttributes {
  Reversed<IpAddress> source = {};
  Reversed<IpAddress> destination = {};
  Reversed<MacAddress> source_mac = {};
  Reversed<MacAddress> destination_mac = {};
  AddressFamily source_family = {};
  AddressFamily destination_family = {};
  std::uint8_t hop_limit = 0;
  std::uint8_t dscp = 0;
  std::uint16_t udp_source_port = 0;
  std::uint16_t udp_destination_port = kRocePort;
  std::uint32_t flow_label = 0;
  std::array<std::uint32_t, 2> reserved = {};
};
static_assert(sizeof(PathAttributes) == 64 && offsetof(PathAttributes, source_family) == 44);

// The mask, the states, the access flags and the MTU have the values of verbs. A field outside the
// mask may hold anything. Linux: struct mana_rnic_set_qp_state_req.
struct SetQpState {
  static constexpr Command kCommand{0x3000D, "modify a queue pair", 3};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  QpHandle qp = {};
  std::uint64_t mask = 0;
  std::uint32_t state = 0;
  std::uint32_t path_mtu = 0;
  std::uint32_t rq_psn = 0;
  std::uint32_t sq_psn = 0;
  std::uint32_t dest_qpn = 0;
  std::uint32_t max_dest_rd_atomic = 0;
  std::uint32_t retry_cnt = 0;
  std::uint32_t rnr_retry = 0;
  std::uint32_t min_rnr_timer = 0;
  std::uint32_t rate_limit = 0;
  PathAttributes path = {};
  // Version 1 ends here, and has no flow label.
  std::uint32_t qkey = 0;
  std::uint32_t access = 0;
  std::uint8_t timeout = 0;
  std::uint8_t max_rd_atomic = 0;
  // Reserved, and so zero, on a device without the extension of that name.
  std::uint16_t pkey_index = 0;
  std::array<std::uint8_t, 4> reserved = {};
};
static_assert(sizeof(SetQpState) == 184 && offsetof(SetQpState, path) == 104 &&
              offsetof(SetQpState, qkey) == 168 && offsetof(SetQpState, timeout) == 176);

// Version 4, for a device with kFeatureEce. Patches: struct mana_rnic_set_qp_state_req.
struct SetQpStateWithEce {
  static constexpr Command kCommand{SetQpState::kCommand.code, SetQpState::kCommand.action, 4, 2};
  SetQpState base = {};
  std::uint32_t ece_options = 0;  // 0 changes nothing
  std::uint32_t reserved = 0;

  struct Response {
    ResponseHeader header = {};
    std::uint32_t ece_options = 0;  // in force
    std::uint32_t reserved = 0;
  };
};
static_assert(sizeof(SetQpStateWithEce) == 192 && sizeof(SetQpStateWithEce::Response) == 40);

// Linux: struct mana_rnic_query_vf_cntrs_req.
struct QueryCounters {
  static constexpr Command kCommand{0x30022, "read the counters", 1, 2};
  RequestHeader header = {};
  AdapterHandle adapter = {};

  struct Response {
    ResponseHeader header = {};
    std::array<std::uint64_t, raw(Counter::count)> values = {};
  };
};
static_assert(sizeof(QueryCounters) == 48 && sizeof(QueryCounters::Response) == 304);

}  // namespace manaq::hw
