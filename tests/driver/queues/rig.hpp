#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "driver/queues/completion_queue.hpp"
#include "driver/queues/queue_pair.hpp"

// The driver's queues on plain memory, with no device: the caller writes the CQEs.
namespace manaq::test {

struct Doorbell {
  std::uint32_t offset = 0;
  std::uint64_t value = 0;

  [[nodiscard]] std::uint32_t id() const { return value & 0xFF'FFFF; }
  [[nodiscard]] std::uint32_t count() const { return value >> 24 & 0xFF; }
  // A tail or a PSN.
  [[nodiscard]] std::uint32_t tail() const { return static_cast<std::uint32_t>(value >> 32); }
  [[nodiscard]] std::uint32_t index() const { return tail() & 0x7FFF'FFFF; }
  [[nodiscard]] bool arms() const { return value >> 63 != 0; }
  friend bool operator==(const Doorbell&, const Doorbell&) = default;
};

struct RecordingPage final : bus::RelayedPage {
  void ring(std::uint32_t offset, std::uint64_t value) noexcept override {
    rung.push_back({offset, value});
  }

  std::vector<Doorbell> rung;
};

struct MemoryCq {
  MemoryCq(bus::DoorbellPage page, std::uint32_t cq_id, std::uint32_t entries)
      : id(cq_id),
        slots(entries),
        driver(
            {std::as_writable_bytes(std::span(slots)), hw::QueueId{cq_id}}, page,
            [this](queues::QueuePair& qp) { stopped.push_back(qp.number()); },
            []() noexcept { return now; }) {}

  // Adds the owner, and stores it last.
  void append(const hw::Cqe& cqe) {
    const std::uint64_t lap = (written >> std::countr_zero(slots.size())) + 1;
    hw::Cqe& slot = slots[written++ & (slots.size() - 1)];
    std::memcpy(writable_bytes_of(slot).data(), &cqe, offsetof(hw::Cqe, tag));
    std::atomic_ref(slot.tag).store(cqe.tag | hw::Owner::with(lap % hw::kLaps),
                                    std::memory_order_release);
  }

  static inline Instant now;  // it moves only when a test moves it

  std::uint32_t id;
  std::vector<hw::Cqe> slots;
  std::uint64_t written = 0;
  std::vector<std::uint32_t> stopped;  // the QPs that the driver had the device stop
  queues::CompletionQueue driver;
};

struct QpShape {
  queues::Transport transport = queues::Transport::rc;
  std::uint32_t send_id = 0x40;
  std::uint32_t receive_id = 0x80;
  std::uint32_t read_id = receive_id + 1;
  std::uint32_t send_bytes = 4096;
  std::uint32_t receive_bytes = 4096;
  std::uint32_t read_bytes = 4096;
  std::uint32_t max_send_wr = 16;
  std::uint32_t max_recv_wr = 16;
  std::uint32_t max_send_sge = 2;
  std::uint32_t max_recv_sge = 2;
  bool signal_all = false;
  bool error_cqes = true;
  std::uint32_t vector_key = 0;
  ibv_mtu mtu = IBV_MTU_1024;
  std::uint32_t fixed_wqe_bytes = 0;
  std::uint32_t memory_bytes = 0;  // the memory queue's id is `send_id + 2`
  queues::RcFeatures features = {};

  [[nodiscard]] bool is_rc() const { return transport == queues::Transport::rc; }
};

struct MemoryQp {
  MemoryQp(bus::DoorbellPage page, const QpShape& qp_shape, MemoryCq& send_cq, MemoryCq& recv_cq)
      : shape(qp_shape),
        send(shape.send_bytes),
        receive(shape.receive_bytes),
        read(shape.is_rc() ? shape.read_bytes : 0),
        memory(shape.memory_bytes),
        driver({.transport = shape.transport,
                .page = page,
                .send = {send, hw::QueueId{shape.send_id}},
                .receive = {receive, hw::QueueId{shape.receive_id}},
                .max_send_wr = shape.max_send_wr,
                .max_recv_wr = shape.max_recv_wr,
                .max_send_sge = shape.max_send_sge,
                .max_recv_sge = shape.max_recv_sge,
                .signal_all = shape.signal_all,
                .read = {read, hw::QueueId{shape.read_id}},
                .max_read_sge = std::min(shape.max_send_sge, hw::kMaxRecvSges),
                .rollback = shape.is_rc() ? &rollback : nullptr,
                .error_cqes = shape.error_cqes,
                .fixed_wqe_bytes = shape.fixed_wqe_bytes,
                .memory = {memory, hw::QueueId{shape.send_id + 2}},
                .features = shape.features,
                .vector_key = shape.vector_key},
               send_cq.driver, recv_cq.driver) {
    driver.set_mtu(shape.mtu);
  }

  void bring_up(Psn first = {}) {
    for (const auto state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) driver.moved_to(state, first);
  }

  [[nodiscard]] hw::CqeSource sq() const { return hw::from_send_queue(hw::QueueId{shape.send_id}); }
  [[nodiscard]] hw::CqeSource rq() const { return hw::CqeSource{shape.receive_id}; }
  [[nodiscard]] hw::CqeSource rrq() const { return hw::CqeSource{shape.read_id}; }

  // The CQEs that a device would write. Positions count bytes.
  [[nodiscard]] hw::Cqe acknowledged(Psn last) const {
    return {raw(hw::CqeType::acknowledged), 0, last.value(), 0, 0, {}, raw(rrq())};
  }
  [[nodiscard]] hw::Cqe datagram_sent(std::uint32_t position, std::uint32_t error = 0) const {
    return {raw(hw::CqeType::ud) | error << 8, position, 0, 0, 0, {}, raw(sq())};
  }
  [[nodiscard]] hw::Cqe received(std::uint32_t position, std::uint32_t length = 64) const {
    const hw::CqeType type = shape.is_rc() ? hw::CqeType::send : hw::CqeType::ud;
    return {raw(type), length, 0, 0, position, {}, raw(rq())};
  }
  [[nodiscard]] static hw::Cqe error(hw::CqeSource source, std::uint32_t code, Psn psn = {}) {
    return {raw(hw::CqeType::error) | code << 8, 0, psn.value(), 0, 0, {}, raw(source)};
  }

  QpShape shape;
  std::vector<std::byte> send;
  std::vector<std::byte> receive;
  std::vector<std::byte> read;
  std::vector<std::byte> memory;
  hw::Rollback rollback;
  queues::QueuePair driver;
};

}  // namespace manaq::test
