#include "driver/queues/inspector.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <thread>

namespace manaq::queues {

// At the end of a lap the owner changes two words. Between the two, the ring can look a whole lap
// fuller than it is, so a ring that looks so is given a moment, and read again.
std::uint64_t Inspector::consumer_of(const CqReader& reader) noexcept {
  const std::uint64_t entries = reader.entries();
  const auto lap = [&] { return sample(reader.lap_); };
  for (bool has_waited = false;; has_waited = true) {
    std::uint64_t start = 0;
    std::uint64_t slot = 0;
    read_at_rest(lap, [&] {
      start = lap();
      slot = sample(reader.next_) - reader.slots_;
    });
    const bool looks_full = slot == 0 && owner_at(reader, entries - 1) == start % hw::kLaps;
    if (has_waited || (slot != entries && !looks_full)) return start * entries + slot;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

std::uint32_t Inspector::owner_at(const CqReader& reader, std::uint64_t index) noexcept {
  return hw::Owner::of(sample(reader.slots_[index % reader.entries()].tag));
}

std::optional<hw::Cqe> Inspector::entry_at(const CqReader& reader, std::uint64_t index) noexcept {
  const std::uint64_t owner = index / reader.entries() % hw::kLaps;
  if (owner_at(reader, index) != owner) return std::nullopt;
  bus::after_dma_flag_read();
  std::array<std::uint32_t, sizeof(hw::Cqe) / sizeof(std::uint32_t)> words{};
  const auto* from =
      reinterpret_cast<const std::uint32_t*>(&reader.slots_[index % reader.entries()]);
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = sample(from[i]);
  const auto entry = std::bit_cast<hw::Cqe>(words);
  return hw::Owner::of(entry.tag) == owner ? std::optional(entry) : std::nullopt;
}

bool Inspector::overflowed(const CompletionQueue& cq) {
  const CqReader& reader = cq.reader_;
  const auto consumer = [&] { return consumer_of(reader); };
  bool is_overtaken = false;
  const bool at_rest = read_at_rest(consumer, [&] {
    const std::uint64_t index = consumer();
    const std::uint64_t lap = index / reader.entries();
    const std::uint32_t owner = owner_at(reader, index);
    is_overtaken = owner != lap % hw::kLaps && owner != (lap - 1) % hw::kLaps;
  });
  return sample(cq.overflowed_) || (at_rest && is_overtaken);
}

template <class Request>
Inspector::Backlog Inspector::backlog(const Outstanding<Request>& requests,
                                      const CompletionQueue& cq,
                                      const std::vector<hw::CqeSource>& sources) {
  const Slots<Request> slots = slots_of(requests);
  Backlog result{.requests = static_cast<std::uint32_t>(slots.pending),
                 .oldest_wr_id = sample(slots[1].wr_id),
                 .overflowed = overflowed(cq)};
  if (const hw::Fault fault = sample(requests.first_fault_); fault != hw::Fault::none)
    result.failure = failure(sample(requests.first_failed_wr_id_), requests.qp_number(), fault);

  const std::uint64_t consumer = consumer_of(cq.reader_);
  for (std::uint32_t i = 0; i < cq.entries(); ++i) {
    const std::optional<hw::Cqe> cqe = entry_at(cq.reader_, consumer + i);
    if (!cqe) break;
    const auto type = static_cast<hw::CqeType>(hw::cqe::Type::of(cqe->kind));
    const hw::CqeSource source{hw::cqe::Source::of(cqe->tag)};
    if (type == hw::CqeType::nothing || std::ranges::count(sources, source) == 0) continue;
    ++result.unread_cqes;
    if (type == hw::CqeType::error && !result.failure &&
        status_of(fault_of(*cqe)) != IBV_WC_WR_FLUSH_ERR) {
      result.failure = failure(0, requests.qp_number(), fault_of(*cqe));
    }
  }
  return result;
}

ibv_qp_state Inspector::state_of(const QueuePair& qp) noexcept {
  return qp.failure_reported_ || qp.device_lost_ ? IBV_QPS_ERR : sample(qp.state_);
}

Inspector::Backlogs Inspector::backlogs(const QueuePair& qp) {
  const SendQueue& sends = qp.send_;
  std::vector<hw::CqeSource> sources{hw::from_send_queue(sends.id())};
  if (sends.read_ring_.exists()) sources.push_back(hw::from_receive_queue(sends.read_id()));
  if (sends.memory_ring_.exists()) sources.push_back(hw::from_send_queue(sends.memory_ring_.id()));
  const auto slots = slots_of(sends.requests_);
  Backlogs result{.state = state_of(qp),
                  .sends = backlog(sends.requests_, qp.send_cq_, sources),
                  .receives = backlog(qp.receive_.requests_, qp.recv_cq_,
                                      {hw::from_receive_queue(qp.receive_.id())}),
                  .oldest_send = sample(slots[1].opcode),
                  .device_lost = qp.device_lost_,
                  .failure_reported = qp.failure_reported_};
  // A CQE that was read only in part.
  if (slots.steps_to(sample(sends.requests_.device_newest_)) != 0 &&
      sample(slots[1].last_psn) < sample(sends.undone_)) {
    ++result.sends.unread_cqes;
  }
  return result;
}

Inspector::Summary Inspector::summary(const QueuePair& qp) {
  return {.state = state_of(qp),
          .sends = static_cast<std::uint32_t>(slots_of(qp.send_.requests_).pending),
          .receives = static_cast<std::uint32_t>(slots_of(qp.receive_.requests_).pending),
          .send_cq = id_of(qp.send_cq_),
          .recv_cq = id_of(qp.recv_cq_)};
}

void Inspector::ask_who_polls(CompletionQueue& cq) noexcept {
  cq.asked_ = true;
  cq.unusual_ = true;
}

Inspector::Poller Inspector::poller(CompletionQueue& cq) noexcept {
  const bool waits = cq.asked_;
  if (waits) cq.unusual_ = true;  // a poll that was under way may have lowered it
  return {.thread = cq.poller_, .has_answered = !waits};
}

}  // namespace manaq::queues
