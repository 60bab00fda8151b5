#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace manaq {

/// A place in a peer's registered memory.
struct RemoteMemory {
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
};

namespace detail {

/// A region's keys. They change if its device is lost and found again, while any thread reads them.
class Keys {
 public:
  [[nodiscard]] std::uint32_t lkey() const noexcept {
    return lkey_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint32_t rkey() const noexcept {
    return rkey_.load(std::memory_order_relaxed);
  }
  void set(std::uint32_t local, std::uint32_t remote) noexcept {
    lkey_ = local;
    rkey_ = remote;
  }

 private:
  std::atomic<std::uint32_t> lkey_ = 0;
  std::atomic<std::uint32_t> rkey_ = 0;
};

}  // namespace detail

/// Where the device finds an address handle.
enum class AddressVector : std::uint64_t {};

/// Where a datagram goes: see `AddressHandle::to`.
struct Destination {
  AddressVector vector = {};
  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
};

inline constexpr std::uint32_t kMulticastQpn = 0xFF'FFFF;

/// Fast registration, which user-space verbs has no name for: see `FastRegion`.
inline constexpr ibv_wr_opcode kWrRegisterMemory = IBV_WR_DRIVER1;
/// Not IBV_WC_DRIVER1, which has the bit IBV_WC_RECV by which programs know a receive.
inline constexpr auto kWcRegisterMemory = static_cast<ibv_wc_opcode>(IBV_WC_RECV - 1);
static_assert((kWcRegisterMemory & IBV_WC_RECV) == 0);

/// The request and its SGE list are read during the post, and may then be reused. The memory that
/// they name is the device's until this request, or a later one of the same queue, completes.
struct SendRequest {
  std::uint64_t wr_id = 0;
  std::span<const ibv_sge> sges = {};
  /// SEND or RDMA_WRITE, each also WITH_IMM, or RDMA_READ. UC has no READ, and UD only SENDs.
  ///
  /// Where `Limits` has them, also SEND_WITH_INV and the two ATOMICs, whose SGEs take the 8 bytes
  /// that were there before. With a memory queue, also LOCAL_INV, BIND_MW and `kWrRegisterMemory`.
  /// These three take effect before any later request starts. They wait for earlier ones only with
  /// IBV_SEND_FENCE.
  ibv_wr_opcode opcode = IBV_WR_SEND;
  /// Any of IBV_SEND_SIGNALED, IBV_SEND_FENCE and IBV_SEND_SOLICITED. With IBV_SEND_INLINE, the
  /// post copies the data of a SEND or WRITE, up to `max_inline_data` bytes, and reads no lkey.
  unsigned flags = 0;
  __be32 imm_data = 0;  ///< In network order, as in `ibv_wc`.
  unsigned access = 0;  ///< For BIND_MW. With IBV_ACCESS_ZERO_BASED, the window starts at 0.
  /// For WRITE, READ and atomics. Its `rkey` is also the key to invalidate, bind or register.
  RemoteMemory remote = {};
  Destination to = {};            ///< For UD.
  std::uint64_t compare_add = 0;  ///< For atomics, in host order.
  std::uint64_t swap = 0;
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
  bad_length,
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

/// A UD receive buffer starts with this many bytes of IP header, which `byte_len` includes.
inline constexpr std::size_t kGrhBytes = 40;

/// A management datagram. Every one completes, in posting order.
struct GsiSend {
  std::uint64_t wr_id = 0;
  std::span<const ibv_sge> sges = {};
  Destination to = {};
  /// If the device's table has no P_Key there, nothing is sent, and the request still succeeds.
  std::uint16_t pkey_index = 0;
};

/// A completion's status in words, with the device's code and the likely cause of a failure.
[[nodiscard]] std::string describe(const ibv_wc& completion);

}  // namespace manaq
