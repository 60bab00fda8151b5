#pragma once

#include <cstdint>

#include "bus/doorbell_page.hpp"
#include "driver/queues/entry_reader.hpp"
#include "hw/wqe.hpp"

namespace manaq::queues {

enum class Transport : std::uint8_t { rc, ud, gsi };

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

  // RC only.
  Ring read = {};
  std::uint32_t max_read_sge = 0;
  hw::Rollback* rollback = nullptr;
  bool error_cqes = true;  // whether the device ends each side of a failed QP with a CQE

  // UD only: the key under which the device reads address vectors.
  std::uint32_t vector_key = 0;
  bool pkey_indexes = false;  // whether a datagram's CQE has one
};

}  // namespace manaq::queues
