#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "hw/gdma_commands.hpp"
#include "hw/messages.hpp"
#include "manaq/address.hpp"

// The commands of the Ethernet device. The RDMA device takes its MAC address and MTU from it.
// Linux's names are in include/net/mana/mana.h. The response to a `_req` is its `_resp`.
namespace manaq::hw {

inline constexpr std::uint32_t kEthernetHeaderBytes = 14;
inline constexpr std::uint32_t kDefaultMtu = 1500;

// Linux: struct mana_query_device_cfg_req.
struct QueryEthernet {
  static constexpr Command kCommand{0x20001, "query the Ethernet device", 1, 3};
  RequestHeader header = {};
  std::array<std::uint64_t, 4> driver_flags = {};
  std::array<std::uint32_t, 3> protocol = {0, 1, 1};
  std::uint32_t reserved = 0;

  struct Response {
    ResponseHeader header = {};
    std::array<std::uint64_t, 4> flags = {};
    std::uint16_t vports = 0;
    std::uint16_t reserved0 = 0;
    std::uint32_t eqs = 0;
    std::uint16_t largest_frame = 0;  // version 2, with its header; 0 stands for the default MTU
    std::array<std::uint16_t, 3> reserved1 = {};
  };
};
static_assert(sizeof(QueryEthernet) == 88 && sizeof(QueryEthernet::Response) == 80 &&
              offsetof(QueryEthernet::Response, largest_frame) == 72);

// Packets and bytes alternate, for unicast, broadcast and multicast.
// Linux: the counters of struct mana_query_gf_stat_resp.
enum EthernetCounter : std::uint8_t {
  rx_no_buffer = 0,
  rx_vport_off = 1,
  rx_all_bytes = 2,
  rx_by_destination = 3,
  tx_bad_vport_offset = 11,
  tx_bad_vlan = 12,
  tx_bad_ether_type = 13,
  tx_bad_source = 14,
  tx_too_long = 17,
  tx_bad_oob = 18,
  tx_all_bytes = 19,
  tx_by_destination = 20,
  tx_queue_errors = 26,
  ethernet_counters = 27,
};
using EthernetCounters = std::array<std::uint64_t, ethernet_counters>;

// Linux: struct mana_query_gf_stat_req.
struct QueryStatistics {
  static constexpr Command kCommand{0x20002, "query the Ethernet counters", 1, 2};
  static constexpr std::uint64_t kAll = (std::uint64_t{1} << ethernet_counters) - 1;
  RequestHeader header = {};
  std::uint64_t wanted = kAll;

  struct Response {
    ResponseHeader header = {};
    std::uint64_t reported = 0;
    EthernetCounters counters = {};
  };
};
static_assert(sizeof(QueryStatistics) == 48 && sizeof(QueryStatistics::Response) == 256);

// Linux: struct mana_config_vport_req.
struct ConfigureVportTx {
  static constexpr Command kCommand{0x20003, "configure the Ethernet port"};
  RequestHeader header = {};
  VportHandle vport = {};
  std::uint32_t pd_id = 0;
  DoorbellPageId doorbell_page = {};

  struct Response {
    ResponseHeader header = {};
    std::uint16_t vport_offset = 0;  // for each send WQE
    std::uint8_t allows_short_oob = 0;
    std::uint8_t reserved = 0;
  };
};
static_assert(sizeof(ConfigureVportTx) == 56 && sizeof(ConfigureVportTx::Response) == 36);

// An Ethernet work queue with its CQ.
enum class WqHandle : std::uint64_t { none = ~std::uint64_t{0} };

// Linux: struct mana_create_wqobj_req, as far as version 1 goes.
struct CreateWq {
  static constexpr Command kCommand{0x20004, "create an Ethernet queue"};
  static constexpr QueueId kNoEq{0xFFFF};
  RequestHeader header = {};
  VportHandle vport = {};
  QueueType type = {};
  std::uint32_t reserved = 0;
  RegionHandle wq_region = {};
  RegionHandle cq_region = {};
  std::uint32_t wq_bytes = 0;
  std::uint32_t cq_bytes = 0;
  std::uint32_t moderation = 0;
  QueueId eq = kNoEq;

  struct Response {
    ResponseHeader header = {};
    QueueId wq = {};
    QueueId cq = {};
    WqHandle handle = {};
  };
};
static_assert(sizeof(CreateWq) == 88 && offsetof(CreateWq, wq_region) == 56 &&
              sizeof(CreateWq::Response) == 48);

// Linux: struct mana_destroy_wqobj_req.
struct DestroyWq {
  static constexpr Command kCommand{0x20005, "destroy an Ethernet queue"};
  RequestHeader header = {};
  QueueType type = {};
  std::uint32_t reserved = 0;
  WqHandle handle = {};
  using Response = EmptyResponse;
};
static_assert(sizeof(DestroyWq) == 56);

// Asks for a CQE behind those of all the frames that have come so far.
// Linux: struct mana_fence_rq_req.
struct FenceRq {
  static constexpr Command kCommand{0x20006, "fence an Ethernet queue"};
  RequestHeader header = {};
  WqHandle handle = {};
  using Response = EmptyResponse;
};
static_assert(sizeof(FenceRq) == 48);

// Linux: enum TRI_STATE.
enum class Switch : std::uint32_t { off = 0, on = 1, unchanged = 0xFFFF'FFFF };

// The table of receive queues, by hash, lies `table_offset` bytes into the message.
// Linux: struct mana_cfg_rx_steer_req_v2, as far as version 1 goes.
struct ConfigureVportRx {
  static constexpr Command kCommand{0x20007, "steer the Ethernet port's frames"};
  RequestHeader header = {};
  VportHandle vport = {};
  std::uint16_t table_entries = 0;
  std::uint16_t table_offset = sizeof(ConfigureVportRx);  // also with no table
  Switch receive = Switch::unchanged;
  Switch hashing = Switch::unchanged;
  std::uint8_t sets_default = 0;
  std::uint8_t sets_key = 0;
  std::uint8_t sets_table = 0;
  std::uint8_t reserved = 0;
  WqHandle default_queue = WqHandle::none;
  std::array<std::uint8_t, 40> key = {};
  using Response = EmptyResponse;
};
static_assert(sizeof(ConfigureVportRx) == 112 && offsetof(ConfigureVportRx, default_queue) == 64);

// Linux: struct mana_query_vport_cfg_req.
struct QueryVport {
  static constexpr Command kCommand{0x20008, "query the Ethernet port"};
  RequestHeader header = {};
  std::uint32_t index = 0;

  struct Response {
    ResponseHeader header = {};
    std::uint32_t sqs = 0;
    std::uint32_t rqs = 0;
    std::uint32_t table_entries = 0;
    std::uint32_t reserved0 = 0;
    MacAddress mac = {};  // in wire order, unlike every other
    std::uint16_t reserved1 = 0;
    VportHandle vport = {};
  };
};
static_assert(sizeof(QueryVport) == 44 && sizeof(QueryVport::Response) == 64 &&
              offsetof(QueryVport::Response, mac) == 48);

// Linux: struct mana_query_link_config_req.
struct QueryLink {
  static constexpr Command kCommand{0x2000A, "query the link's speed", 1, 2};
  RequestHeader header = {};
  VportHandle vport = {};

  struct Response {
    ResponseHeader header = {};
    std::uint32_t mbit_s = 0;
    std::uint8_t is_unknown = 0;
    std::array<std::uint8_t, 3> reserved0 = {};
    std::uint32_t current_mbit_s = 0;
    std::uint32_t reserved1 = 0;
  };
};
static_assert(sizeof(QueryLink) == 48 && sizeof(QueryLink::Response) == 48 &&
              offsetof(QueryLink::Response, current_mbit_s) == 40);

}  // namespace manaq::hw
