// What the device and its port say about themselves.
#include <endian.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "manaq/version.hpp"
#include "verbs/context.hpp"

namespace manaq::verbs {
namespace {

// The same as in the connection manager's messages.
__be64 guid_of(const Device& device) {
  return std::bit_cast<__be64>(manaq::guid_of(device.mac(), device.addresses().front()));
}

ibv_device_attr attributes_of(const Device& device) {
  const Limits& limits = device.limits();
  const auto count = [](std::uint32_t limit) {
    return int(std::min<std::uint32_t>(limit, INT_MAX));
  };
  ibv_device_attr out{};
  version().copy(&out.fw_ver[0], sizeof out.fw_ver - 1);
  out.node_guid = out.sys_image_guid = guid_of(device);
  out.max_mr_size = std::uint64_t{1} << 43;
  out.page_size_cap = 4096;
  out.vendor_id = 0x1414;
  out.vendor_part_id = 0x00BA;
  out.max_qp = count(limits.max_qp);
  out.max_qp_wr = count(limits.max_qp_wr);
  out.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SYS_IMAGE_GUID |
                         IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_CURR_QP_STATE_MOD;
  out.max_sge = count(max_sge(limits));
  out.max_sge_rd = out.max_sge;
  out.max_cq = count(limits.max_cq);
  out.max_cqe = count(kMaxCqe);
  out.max_mr = count(limits.max_mr);
  out.max_pd = count(limits.max_pd);
  out.max_qp_rd_atom = limits.max_qp_rd_atom;
  out.max_res_rd_atom = count(limits.max_qp * limits.max_qp_rd_atom);
  out.max_qp_init_rd_atom = limits.max_qp_init_rd_atom;
  out.atomic_cap = limits.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  out.max_mw = count(limits.max_mw);
  if (limits.max_mw != 0)
    out.device_cap_flags |= IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  out.max_srq = count(limits.max_srq);
  out.max_srq_wr = count(limits.max_srq_wr);
  out.max_srq_sge = count(limits.max_recv_sge);
  out.max_mcast_grp = count(limits.max_mcast_grp);
  out.max_mcast_qp_attach = count(limits.max_mcast_qp_attach);
  out.max_total_mcast_qp_attach = count(limits.max_mcast_grp * limits.max_mcast_qp_attach);
  out.max_ah = INT_MAX;
  out.max_pkeys = limits.max_pkeys;
  out.local_ca_ack_delay = limits.ack_delay;
  out.phys_port_cnt = 1;
  return out;
}

// Verbs gives a speed as codes for the number of lanes and for the speed of one.
struct Rate {
  std::int64_t mbit_s;
  std::uint8_t width;
  std::uint8_t speed;
};

const Rate& nearest_rate(std::uint32_t mbit_s) noexcept {
  static constexpr std::array<Rate, 10> kRates{{{2'500, 1, 1},
                                                {5'000, 1, 2},
                                                {10'000, 1, 4},
                                                {25'000, 1, 32},
                                                {40'000, 2, 4},
                                                {50'000, 1, 64},
                                                {80'000, 4, 4},
                                                {100'000, 2, 32},
                                                {200'000, 2, 64},
                                                {400'000, 4, 64}}};
  return *std::ranges::min_element(
      kRates, {}, [=](const Rate& rate) { return std::abs(rate.mbit_s - mbit_s); });
}

ibv_port_attr port_attributes_of(const Context& context) {
  constexpr std::uint8_t kDisabled = 3;
  constexpr std::uint8_t kLinkUp = 5;
  const Device& device = context.device();
  const bool up = context.stack().port_is_always_up() || device.link_up();
  ibv_port_attr out{};
  out.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  out.phys_state = up ? kLinkUp : kDisabled;
  out.max_mtu = IBV_MTU_4096;
  out.active_mtu = device.limits().active_mtu;
  out.gid_tbl_len = static_cast<int>(device.addresses().size());
  out.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
  out.max_msg_sz = device.limits().max_msg_sz;
  out.pkey_tbl_len = device.limits().max_pkeys;
  out.lid = context.stack().lid();
  out.max_vl_num = 1;
  const Rate& rate = nearest_rate(device.limits().mbit_s);
  out.active_width = rate.width;
  out.active_speed = rate.speed;
  out.link_layer = IBV_LINK_LAYER_ETHERNET;
  out.flags = IBV_QPF_GRH_REQUIRED;
  return out;
}

// The caller's structure may be of an older or a newer rdma-core.
template <class Structure>
void copy_sized(Structure* to, std::size_t size, const Structure& from) noexcept {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
}

int query_port_sized(ibv_context* context, std::uint8_t port, ibv_port_attr* out,
                     std::size_t size) {
  return number_on_error([&] {
    require_port(port, "query a port");
    copy_sized(out, size, port_attributes_of(Context::of(context, Verb::query_port)));
  });
}

int query_device_sized(ibv_context* context, const ibv_query_device_ex_input* input,
                       ibv_device_attr_ex* out, std::size_t size) {
  return number_on_error([&] {
    require(input == nullptr || input->comp_mask == 0, "query the device", "comp_mask is not 0");
    ibv_device_attr_ex all{};
    all.orig_attr = attributes_of(Context::of(context, Verb::query_device).device());
    all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
    all.phys_port_cnt_ex = 1;
    all.completion_timestamp_mask = UINT64_MAX;
    all.hca_core_clock = 1'000'000;  // kHz: it counts nanoseconds
    copy_sized(out, size, all);
  });
}

int query_clock(ibv_context* /*context*/, ibv_values_ex* values) {
  if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) return EINVAL;
  // As other providers do, it gives all the ticks in one field.
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  if (values->comp_mask != 0) values->raw_clock = {.tv_sec = 0, .tv_nsec = now.count()};
  return 0;
}

ibv_gid_entry gid_at(ibv_context* context, std::uint32_t port, std::uint32_t index) {
  require_port(port, "query a GID");
  const std::vector<IpAddress>& addresses = Context::of(context).device().addresses();
  if (index >= addresses.size()) {
    fail_invalid({.action = fmt::format("query GID {}", index),
                  .cause = fmt::format("the last is {}", addresses.size() - 1)});
  }
  return {.gid = addresses[index].gid(),
          .gid_index = index,
          .port_num = port,
          .gid_type = IBV_GID_TYPE_ROCE_V2,
          .ndev_ifindex = 0};
}

std::vector<std::uint16_t> pkeys_of(ibv_context* context, std::uint8_t port) {
  require_port(port, "query the P_Keys");
  return Context::of(context).device().pkeys();
}

}  // namespace

void install_queries(verbs_context& table) noexcept {
  table.query_rt_values = query_clock;
  table.query_port = query_port_sized;
  table.query_device_ex = query_device_sized;
}

extern "C" {

__be64 ibv_get_device_guid(ibv_device* /*device*/) {
  __be64 guid = 0;
  number_on_error([&] { guid = guid_of(Stack::open()->device()); });
  return guid;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return number_on_error(
      [&] { *device_attr = attributes_of(Context::of(context, Verb::query_device).device()); });
}

// The parentheses keep a macro of the same name away.
int(ibv_query_port)(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_port_sized(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                          offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return minus_one_on_error([&] { *gid = gid_at(context, port_num, index).gid; });
}

// Private to rdma-core, whose own programs use it.
int ibv_query_gid_type(ibv_context* context, std::uint8_t port_num, unsigned index,
                       unsigned* type) {
  constexpr unsigned kRoceV2InSysfs = 1;
  return minus_one_on_error([&] {
    gid_at(context, port_num, index);
    *type = kRoceV2InSysfs;
  });
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t entry_size) {
  return number_on_error([&] {
    require(flags == 0, "query a GID", "the flags are not 0");
    copy_sized(entry, entry_size, gid_at(context, port_num, gid_index));
  });
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t entry_size) {
  const std::size_t count = Context::unchecked(context).device().addresses().size();
  const int number = number_on_error([&] {
    require(flags == 0, "query the GID table", "the flags are not 0");
    require(max_entries >= count, "query the GID table", "it has more entries than fit");
    for (std::uint32_t index = 0; index < count; ++index) {
      std::byte* place = reinterpret_cast<std::byte*>(entries) + index * entry_size;
      copy_sized(reinterpret_cast<ibv_gid_entry*>(place), entry_size,
                 gid_at(context, kPort, index));
    }
  });
  return number != 0 ? -number : static_cast<ssize_t>(count);
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  return minus_one_on_error([&] {
    const std::vector<std::uint16_t> pkeys = pkeys_of(context, port_num);
    require(index >= 0 && index < std::ssize(pkeys), "query a P_Key", "the table is shorter");
    *pkey = htobe16(pkeys[index]);
  });
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t port_num, __be16 pkey) {
  int index = -1;
  number_on_error([&] {
    const std::vector<std::uint16_t> pkeys = pkeys_of(context, port_num);
    const auto found = std::ranges::find(pkeys, be16toh(pkey));
    require(found != pkeys.end(), "find a P_Key", "it is not in the table");
    index = static_cast<int>(found - pkeys.begin());
  });
  return index;
}

}  // extern "C"
}  // namespace manaq::verbs
