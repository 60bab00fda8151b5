#include "driver/queues/inspector.hpp"

#include <algorithm>

#include "driver/queues/completion_queue.hpp"
#include "driver/queues/decoding.hpp"

namespace manaq::queues {
namespace {

// Of the entries from `oldest` to `end`, the first of at most `limit` to show.
std::uint64_t first_shown(std::uint64_t oldest, std::uint64_t consumer, std::uint64_t end,
                          std::size_t limit) noexcept {
  return std::min(consumer, end - std::min<std::uint64_t>(limit, end - oldest));
}

}  // namespace

// A slot keeps its request until it is used again, so the slots also lead to retired WQEs.
template <class Request>
std::vector<Inspector::Place> Inspector::places(const Outstanding<Request>& requests,
                                                const WqeRing& ring, std::uint32_t Request::* end) {
  const std::vector<Request>& slots = requests.slots_;
  const std::uint32_t tail = requests.newest()->*end;
  std::vector<Place> found;
  bool pending = true;
  for (const Request* request = requests.newest(); request != requests.newest()->next;) {
    const bool wraps = request == slots.data();
    pending = pending && request != requests.retired();
    if (wraps && !pending && request->end == 0) break;  // as RESET left it
    const Request* before = wraps ? &slots.back() : request - 1;
    if (tail - before->*end > ring.mask_ + 1) break;
    if (before->*end != request->*end)
      found.push_back({before->*end, request->*end, pending, request->wr_id});
    request = before;
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<Inspector::Place> Inspector::memory_places(const SendQueue& queue) {
  constexpr std::uint32_t kBytes = hw::fixed_wqe_bytes(1);
  std::vector<std::uint64_t> pending;
  for (const auto* request = queue.requests_.retired(); request != queue.requests_.device_newest();
       request = request->next) {
    if (request->next->end == request->end) pending.push_back(request->next->wr_id);
  }
  const std::uint32_t tail = queue.memory_.tail;
  std::vector<Place> found;
  for (std::uint32_t left = std::min(tail, queue.memory_ring_.mask_ + 1) / kBytes; left != 0;
       --left) {
    Place& place = found.emplace_back(Place{tail - left * kBytes, tail - (left - 1) * kBytes});
    place.pending = left <= pending.size();
    if (place.pending) place.wr_id = pending[pending.size() - left];
  }
  return found;
}

inspect::Ring Inspector::dump(const WqeRing& ring, std::uint32_t tail,
                              const std::vector<Place>& places, Decoder decode, std::size_t limit) {
  inspect::Ring result{.id = raw(ring.id()), .size = std::uint64_t{ring.mask_} + 1};
  if (places.empty() && tail == 0) return result;
  const auto pending = std::ranges::find(places, true, &Place::pending);
  result.producer = tail;
  result.consumer = pending != places.end() ? pending->start : result.producer;
  // Every post ends with a doorbell that names its tail.
  result.last_doorbell = {{"queue", result.id}, {"tail", result.producer}};
  for (std::uint64_t i = first_shown(0, pending - places.begin(), places.size(), limit);
       i < places.size() && result.entries.size() < limit; ++i) {
    const Place& place = places[i];
    inspect::Fields fields = decode(ring, place.start, place.end);
    if (place.wr_id) fields.insert(fields.begin(), {"wr_id", *place.wr_id});
    result.entries.push_back({place.start, place.pending, std::move(fields)});
  }
  return result;
}

std::optional<inspect::Ring> Inspector::dump(const QueuePair& qp, inspect::WorkQueue queue,
                                             std::size_t limit) {
  using Send = SendQueue::Request;
  const SendQueue& sends = qp.send_;
  const ReceiveQueue& receives = qp.receive_;
  switch (queue) {
    case inspect::WorkQueue::send:
      return dump(sends.ring_, sends.requests_.newest()->end,
                  places(sends.requests_, sends.ring_, &Send::end), decode_send, limit);
    case inspect::WorkQueue::receive:
      return dump(receives.ring_, receives.requests_.newest()->end,
                  places(receives.requests_, receives.ring_, &ReceiveQueue::Request::end),
                  decode_receive, limit);
    case inspect::WorkQueue::read:
      if (!sends.read_ring_.exists()) break;
      return dump(sends.read_ring_, sends.read_tail_,
                  places(sends.requests_, sends.read_ring_, &Send::read_end), decode_scatter_list,
                  limit);
    case inspect::WorkQueue::memory:
      if (!sends.memory_ring_.exists()) break;
      return dump(sends.memory_ring_, sends.memory_.tail, memory_places(sends), decode_send, limit);
  }
  return std::nullopt;
}

// The reader's indexes start at a lap, and those shown at 0.
inspect::Ring Inspector::dump(const CompletionQueue& cq, std::size_t limit) {
  const CqReader& reader = cq.reader_;
  const std::uint64_t lap = reader.entries();
  const std::uint64_t consumer = reader.index();
  std::uint64_t producer = consumer;
  while (reader.find(producer) != nullptr && producer - consumer < lap) ++producer;
  inspect::Ring result{
      .id = raw(reader.id_), .size = lap, .producer = producer - lap, .consumer = consumer - lap};

  // The reader rings when it is armed, and at the start of every odd lap.
  const std::uint64_t lap_rung_at = ((reader.lap_ - 1) | 1) * lap - 1;
  if (const std::uint64_t rung_at = std::max(lap_rung_at, reader.armed_at_); rung_at >= lap) {
    result.last_doorbell = {{"queue", result.id},
                            {"index", rung_at - lap},
                            {"arm", reader.armed_at_ > lap_rung_at ? 1U : 0U}};
  }
  for (std::uint64_t i = first_shown(std::max(lap, producer - lap), consumer, producer, limit);
       i < producer && result.entries.size() < limit; ++i) {
    if (const hw::Cqe* cqe = reader.find(i))
      result.entries.push_back({i - lap, i >= consumer, decode_cqe(*cqe)});
  }
  return result;
}

template <class Request>
Inspector::Backlog Inspector::backlog(const Outstanding<Request>& requests,
                                      const CompletionQueue& cq,
                                      const std::vector<hw::CqeSource>& sources) {
  Backlog result{.oldest_wr_id = requests.oldest()->wr_id,
                 .overflowed = cq.overflowed() || cq.reader_.overflowed()};
  for (const Request* request = requests.retired(); request != requests.newest();
       request = request->next) {
    ++result.requests;
  }
  if (const auto [wr_id, fault] = requests.first_failure_; fault != hw::Fault::none)
    result.failure = failure(wr_id, requests.qp_number(), fault);

  for (std::uint32_t i = 0; i < cq.entries(); ++i) {
    const hw::Cqe* cqe = cq.reader_.find(cq.reader_.index() + i);
    if (cqe == nullptr) break;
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

Inspector::Backlogs Inspector::backlogs(const QueuePair& qp) {
  const SendQueue& sends = qp.send_;
  std::vector<hw::CqeSource> sources{hw::from_send_queue(sends.id())};
  if (sends.read_ring_.exists()) sources.push_back(hw::from_receive_queue(sends.read_id()));
  if (sends.memory_ring_.exists()) sources.push_back(hw::from_send_queue(sends.memory_ring_.id()));
  Backlogs result{.sends = backlog(sends.requests_, qp.send_cq_, sources),
                  .receives = backlog(qp.receive_.requests_, qp.recv_cq_,
                                      {hw::from_receive_queue(qp.receive_.id())}),
                  .oldest_send = sends.requests_.oldest()->opcode,
                  .device_lost = qp.device_lost_,
                  .failure_reported = qp.failure_reported_};
  if (sends.has_more_to_retire()) ++result.sends.unread_cqes;  // one that was read only in part
  return result;
}

}  // namespace manaq::queues
