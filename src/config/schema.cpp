#include "config/schema.hpp"

#include <sched.h>

#include <array>
#include <limits>

#include "config/forms.hpp"

namespace manaq::settings {
namespace {

template <class Table, class Member, class Form>
Setting make_setting(std::string_view key, Table Config::* table, Member Table::* member,
                     const Form& form) {
  return {.key = key,
          // The form's range keeps what it reads within the member's type.
          .read = [=](const Value& value,
                      Config& to) { to.*table.*member = static_cast<Member>(form.read(value)); },
          .write = [=](const Config& from) { return form.write(from.*table.*member); }};
}

}  // namespace

// A key is the name of its member, so that the two cannot differ.
#define SETTING(table, member, ...) \
  make_setting(#table "." #member, &Config::table, &decltype(Config::table)::member, __VA_ARGS__)

std::span<const Setting> schema() {
  using namespace form;
  using namespace std::chrono_literals;
  static const std::array kSettings{
      SETTING(device, name, DeviceName{}),
      SETTING(device, addresses, IpListOrAuto{{.max_count = 16}}),
      SETTING(device, reserved, IpList{.min_count = 0, .max_count = 254}),
      SETTING(device, mac, OrAuto<Mac>{}),
      SETTING(device, mtu, OrAuto<Integer>{{352, 9000}}),
      SETTING(device, command_timeout, Duration{1ms, 1h}),
      SETTING(device, resolve_timeout, Duration{1ms, 1h}),

      SETTING(adapter, profile, Choice{{"full", "azure", "minimal"}}),
      SETTING(adapter, mac, OrAuto<Mac>{}),
      SETTING(adapter, mtu, OrAuto<Integer>{{352, 9000}}),
      SETTING(adapter, window, Integer{4, 4096}),
      SETTING(adapter, pcap, Text{}),
      SETTING(adapter, capture_folder, Text{}),

      SETTING(port, kind, Choice{{"shm", "udp", "dpdk", "none"}}),
      SETTING(port, socket, Name{}),
      SETTING(port, device, Text{}),
      SETTING(port, ring, PowerOfTwo{{64, 16384}}),
      SETTING(port, vlan, Integer{0, 4094}),
      SETTING(port, mbit_s, Integer{0, 1'000'000}),
      SETTING(port, icrc, Choice{{"auto", "always"}}),

      SETTING(faults, loss, Probability{}),
      SETTING(faults, reorder, Probability{}),
      SETTING(faults, duplicate, Probability{}),
      SETTING(faults, corrupt, Probability{}),
      SETTING(faults, seed, Integer{0, std::numeric_limits<std::uint64_t>::max()}),

      SETTING(verbs, fail_call,
              Choice{{"none",
                      "ibv_open_device",
                      "ibv_query_device",
                      "ibv_query_port",
                      "ibv_alloc_pd",
                      "ibv_reg_mr",
                      "ibv_dereg_mr",
                      "ibv_alloc_mw",
                      "ibv_create_comp_channel",
                      "ibv_create_cq",
                      "ibv_destroy_cq",
                      "ibv_req_notify_cq",
                      "ibv_poll_cq",
                      "ibv_create_srq",
                      "ibv_post_srq_recv",
                      "ibv_create_qp",
                      "ibv_modify_qp",
                      "ibv_destroy_qp",
                      "ibv_post_send",
                      "ibv_post_recv",
                      "ibv_create_ah",
                      "ibv_attach_mcast",
                      "rdma_create_id",
                      "rdma_bind_addr",
                      "rdma_resolve_addr",
                      "rdma_resolve_route",
                      "rdma_listen",
                      "rdma_connect",
                      "rdma_accept"}}),
      SETTING(verbs, fail_call_at, Integer{1, std::numeric_limits<std::int64_t>::max()}),
      SETTING(verbs, fail_qp_at, Integer{0, std::numeric_limits<std::int64_t>::max()}),
      SETTING(verbs, fail_device_at, Integer{0, std::numeric_limits<std::int64_t>::max()}),

      SETTING(workers, count, OrAuto<Integer>{{1, 128}}),
      SETTING(workers, idle, Choice{{"spin", "sleep"}}),
      SETTING(workers, buffer_memory, Size{{4096, std::uint64_t{1} << 40}}),

      SETTING(eal, args, Words{}),
      SETTING(eal, cpu, OrAuto<Integer>{{0, CPU_SETSIZE - 1}}),
      SETTING(eal, telemetry, FilePrefix{}),

      SETTING(log, level, Choice{{"debug", "info", "warning", "error", "off"}}),
  };
  return kSettings;
}

}  // namespace manaq::settings
