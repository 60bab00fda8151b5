// What mana_ib adds to the commands of uverbs. Debian 12's headers lack it. These are the oldest
// forms, which every kernel from 6.11 on takes. Linux: include/uapi/rdma/mana-abi.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "hw/wqe.hpp"

namespace manaq::driver::uverbs {

// RDMA_DRIVER_MANA.
inline constexpr std::uint32_t kDriverId = 20;
// Only this one has QP 1, up to Linux 7.3.
inline constexpr std::uint8_t kPort = 1;

// struct mana_ib_create_cq, and its response.
struct CreateCq {
  struct Response {
    hw::QueueId id;
    std::uint32_t reserved;
  };

  std::uint64_t ring;
  std::uint16_t flags = 1;  // an RDMA CQ; before Linux 7.0 it would else be Ethernet's
  std::array<std::uint16_t, 3> reserved = {};
};
static_assert(sizeof(CreateCq) == 16 && offsetof(CreateCq, flags) == 8);
static_assert(sizeof(CreateCq::Response) == 8);

// struct mana_ib_create_rc_qp, and its response.
struct CreateRcQp {
  static constexpr std::array kQueues{hw::rc_send, hw::rc_respond, hw::rc_read, hw::rc_receive};
  struct Response {
    std::array<hw::QueueId, kQueues.size()> ids;
  };

  std::array<std::uint64_t, kQueues.size()> rings;
  std::array<std::uint32_t, kQueues.size()> bytes;
};
static_assert(sizeof(CreateRcQp) == 48 && offsetof(CreateRcQp, bytes) == 32);
static_assert(sizeof(CreateRcQp::Response) == 16);

// struct mana_ib_create_uc_qp, and its response.
struct CreateUcQp {
  static constexpr std::array kQueues{hw::rc_send, hw::rc_receive, hw::rc_memory};
  struct Response {
    std::array<hw::QueueId, kQueues.size()> ids;
    std::uint32_t reserved;
  };

  std::array<std::uint64_t, kQueues.size()> rings;
  std::array<std::uint32_t, kQueues.size()> bytes;
  std::uint32_t comp_mask;
};
static_assert(sizeof(CreateUcQp) == 40 && sizeof(CreateUcQp::Response) == 16);

}  // namespace manaq::driver::uverbs
