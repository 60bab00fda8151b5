#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace manaq {

/// How much a feature matters. Where it cannot be had, one that is preferred is left out, and one
/// that is required is an Error.
enum class Want : std::uint8_t { no, preferred, required };

struct QueuePairOptions {
  ibv_qp_type type = IBV_QPT_RC;  ///< RC, UC or UD.
  std::uint32_t max_send_wr = 128;
  std::uint32_t max_recv_wr = 128;
  std::uint32_t max_send_sge = 1;
  std::uint32_t max_recv_sge = 1;
  bool sq_sig_all = false;
  std::uint32_t max_inline_data = 0;

  // These are for RC.

  /// A queue for fast registrations, window binds and local invalidations. It brings fixed WQEs.
  Want memory_queue = Want::no;
  /// Every send WQE has the size that `max_send_sge` needs, which makes posting cheaper.
  Want fixed_wqes = Want::no;
  /// Data lands as it arrives, and only what is lost is sent again. Completions keep their order.
  /// Both ends need it: if it is preferred, it is used only after `set_ece` has agreed on it.
  Want out_of_order = Want::no;

  /// For any type, where `Limits` has it: the device counts solicited messages, and raises
  /// IBV_EVENT_COMM_EST. Where it applies, IBV_EVENT_QP_ACCESS_ERR or IBV_EVENT_QP_REQ_ERR comes
  /// before IBV_EVENT_QP_FATAL.
  bool detailed_events = false;
};

struct SharedReceiveQueueOptions {
  std::uint32_t max_wr = 1024;
  std::uint32_t max_sge = 1;
};

struct GsiOptions {
  std::uint32_t max_send_wr = 128;
  std::uint32_t max_recv_wr = 512;
  std::uint32_t max_send_sge = 1;
  std::uint32_t max_recv_sge = 1;
};

/// What the driver has done for a queue pair since it was created.
struct QueuePairCounters {
  std::uint64_t sends = 0;
  std::uint64_t send_doorbells = 0;
  std::uint64_t read_doorbells = 0;  ///< Of the queue that holds the scatter lists of READs.
  std::uint64_t receives = 0;
  std::uint64_t receive_doorbells = 0;
};

}  // namespace manaq
