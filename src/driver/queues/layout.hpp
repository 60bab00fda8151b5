#pragma once

#include <cstdint>

#include "bus/doorbell_page.hpp"
#include "driver/queues/entry_reader.hpp"
#include "hw/wqe.hpp"

namespace manaq::queues {

class SharedReceiveQueue;

enum class Transport : std::uint8_t { rc, ud, gsi, uc };

// What the device lets an RC queue pair post, beyond the plain requests.
struct RcFeatures {
  bool atomics = false;
  bool send_with_invalidate = false;
  bool window_binds = false;
  bool registration_is_oob = false;
};

// All that the hot path needs from a control plane to drive a queue pair.
struct QueuePairLayout {
  Transport transport = Transport::rc;
  bus::DoorbellPage page;
  Ring send = {};
  Ring receive = {};  // its id is the QP number
  std::uint32_t max_send_wr = 0;
  std::uint32_t max_recv_wr = 0;
  std::uint32_t max_send_sge = 0;
  std::uint32_t max_recv_sge = 0;
  bool signal_all = false;
  std::uint32_t max_inline_bytes = 0;
  SharedReceiveQueue* shared = nullptr;

  // RC only.
  Ring read = {};
  std::uint32_t max_read_sge = 0;
  hw::Rollback* rollback = nullptr;  // none with fixed-size WQEs
  bool error_cqes = true;            // whether the device ends each side of a failed QP with a CQE
  // If not 0, the send ring has room for `max_send_wr` WQEs of this size.
  std::uint32_t fixed_wqe_bytes = 0;
  Ring memory = {};  // only with fixed-size WQEs, and as deep
  RcFeatures features = {};

  // UD only: the key under which the device reads address vectors.
  std::uint32_t vector_key = 0;
  bool pkey_indexes = false;  // whether a datagram's CQE has one

  [[nodiscard]] bool is_connected() const noexcept {
    return transport == Transport::rc || transport == Transport::uc;
  }
};

}  // namespace manaq::queues
