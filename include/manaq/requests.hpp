#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace manaq {

/// A place in a peer's registered memory.
struct RemoteMemory {
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
};

/// Where the device finds an address handle.
enum class AddressVector : std::uint64_t {};

/// Where a datagram goes: see `AddressHandle::to`.
struct Destination {
  AddressVector vector = {};
  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
};

/// The request and its SGE list are read during the post, and may then be reused. The memory that
/// they name is the device's until this request, or a later one of the same queue, completes.
struct SendRequest {
  std::uint64_t wr_id = 0;
  std::span<const ibv_sge> sges = {};
  /// SEND or RDMA_WRITE, each also WITH_IMM, or RDMA_READ. UD has only the two SENDs.
  ibv_wr_opcode opcode = IBV_WR_SEND;
  /// Any of IBV_SEND_SIGNALED, IBV_SEND_FENCE and IBV_SEND_SOLICITED.
  unsigned flags = 0;
  __be32 imm_data = 0;       ///< In network order, as in `ibv_wc`.
  RemoteMemory remote = {};  ///< For WRITE and READ.
  Destination to = {};       ///< For UD.
};

struct RecvRequest {
  std::uint64_t wr_id = 0;
  std::span<const ibv_sge> sges = {};
};

/// Why a request was refused. A refusal leaves no trace, and the queue pair goes on working.
enum class PostStatus : std::uint8_t {
  ok,
  queue_full,  ///< Poll, then post the rest again.
  wrong_state,
  bad_opcode,
  bad_flags,
  too_many_sges,
  message_too_long,
  bad_destination,
};

[[nodiscard]] std::string_view describe(PostStatus status) noexcept;

/// The first `count` requests of the batch are with the device. If that is not all of them,
/// `status` says what is wrong with the next.
struct [[nodiscard]] Posted {
  std::size_t count = 0;
  PostStatus status = PostStatus::ok;

  explicit operator bool() const noexcept { return status == PostStatus::ok; }
  friend bool operator==(const Posted&, const Posted&) = default;
};

}  // namespace manaq
