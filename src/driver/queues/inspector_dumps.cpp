// Which entries of a ring a dump shows: the oldest pending ones, and before them the latest others.
#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "driver/queues/decoding.hpp"
#include "driver/queues/inspector.hpp"

namespace manaq::queues {
namespace {

constexpr std::uint32_t kWordBytes = sizeof(std::uint32_t);

// Of the entries from `oldest` to `end`, the first of at most `limit` to show.
std::uint64_t first_shown(std::uint64_t oldest, std::uint64_t consumer, std::uint64_t end,
                          std::size_t limit) noexcept {
  return std::min(consumer, end - std::min<std::uint64_t>(limit, end - oldest));
}

// Every post ends with a doorbell that names its tail.
void add_doorbell(inspect::Ring& ring) {
  if (ring.producer != 0) ring.last_doorbell = {{"queue", ring.id}, {"tail", ring.producer}};
}

inspect::Fields decode_completion(const WqeRing& ring, std::uint32_t start, std::uint32_t /*end*/) {
  return decode_cqe(load<hw::Cqe>(&ring.at<std::byte>(start)));
}

}  // namespace

inspect::Ring Inspector::RingCopy::decoded() const {
  inspect::Ring result = ring;
  const std::uint32_t* next = words.data();
  for (const Entry& entry : entries) {
    // A ring of its own, so that no bytes can lead a decoder out of bounds.
    alignas(hw::kUnitBytes) std::array<std::byte, hw::kMaxSendWqeBytes> bytes{};
    std::memcpy(bytes.data(), std::exchange(next, next + entry.bytes / kWordBytes), entry.bytes);
    inspect::Fields fields = decode(WqeRing({.memory = bytes}), 0, entry.bytes);
    if (entry.wr_id) fields.insert(fields.begin(), {"wr_id", *entry.wr_id});
    result.entries.push_back({entry.position, entry.pending, std::move(fields)});
  }
  return result;
}

void Inspector::copy_wqes(const WqeRing& ring, RingCopy& copy) {
  copy.words.clear();
  for (const RingCopy::Entry& entry : copy.entries) {
    const auto start = static_cast<std::uint32_t>(entry.position);
    for (std::uint32_t i = 0; i < entry.bytes / kWordBytes; ++i)
      copy.words.push_back(sample(ring.at<std::uint32_t>(start + i * kWordBytes)));
  }
}

// A slot keeps its request until it is used again, so the slots also lead to retired WQEs.
template <class Request>
Inspector::RingCopy Inspector::copy(const Outstanding<Request>& requests,
                                    const std::uint64_t& posted, const WqeRing& ring,
                                    std::uint32_t Request::* end, std::size_t limit) {
  RingCopy result{.ring = {.id = raw(ring.id()), .size = std::uint64_t{ring.mask_} + 1}};
  std::vector<RingCopy::Entry>& entries = result.entries;
  const auto mark = [&] {
    return std::tuple(sample(requests.retired_), sample(requests.newest_), sample(posted));
  };
  result.moved = !read_at_rest(mark, [&] {
    const Slots<Request> slots = slots_of(requests);
    const auto end_of = [&](std::ptrdiff_t step) { return sample(slots[step].*end); };
    const auto add = [&](std::ptrdiff_t step) {
      const std::uint32_t start = end_of(step - 1);
      const std::uint32_t bytes = std::min(end_of(step) - start, hw::kMaxSendWqeBytes);
      if (bytes != 0) entries.push_back({start, step > 0, sample(slots[step].wr_id), bytes});
    };
    const std::uint32_t tail = end_of(slots.pending);
    result.ring.producer = tail;
    result.ring.consumer = end_of(0);
    entries.clear();
    for (std::ptrdiff_t step = 1; step <= slots.pending && entries.size() < limit; ++step)
      add(step);
    std::ranges::reverse(entries);
    const std::ptrdiff_t oldest = slots.pending + 1 - std::ssize(slots.all);
    for (std::ptrdiff_t step = 0; step > oldest && entries.size() < limit; --step) {
      const bool is_as_reset = &slots[step] == slots.all.data() && sample(slots[step].end) == 0;
      if (is_as_reset || tail - end_of(step - 1) > ring.mask_ + 1) break;
      add(step);
    }
    std::ranges::reverse(entries);
    copy_wqes(ring, result);
  });
  add_doorbell(result.ring);
  return result;
}

Inspector::RingCopy Inspector::copy_memory_queue(const SendQueue& queue, std::size_t limit) {
  constexpr std::uint32_t kBytes = hw::fixed_wqe_bytes(1);
  const WqeRing& ring = queue.memory_ring_;
  const auto& requests = queue.requests_;
  RingCopy result{.ring = {.id = raw(ring.id()), .size = std::uint64_t{ring.mask_} + 1}};
  const auto mark = [&] { return std::pair(sample(requests.retired_), sample(queue.posted_)); };
  result.moved = !read_at_rest(mark, [&] {
    const auto slots = slots_of(requests);
    std::vector<std::uint64_t> pending;  // its requests have no WQE in the send queue
    for (auto step = slots.steps_to(sample(requests.device_newest_)); step > 0; --step) {
      if (sample(slots[step].end) == sample(slots[step - 1].end))
        pending.push_back(sample(slots[step].wr_id));
    }
    // These count WQEs back from the tail.
    const std::uint32_t tail = sample(queue.memory_.tail);
    const std::size_t kept = std::min(tail, ring.mask_ + 1) / kBytes;
    const auto position = [&](std::size_t back) {
      return tail - static_cast<std::uint32_t>(back) * kBytes;
    };
    result.ring.producer = tail;
    result.ring.consumer = position(std::min(pending.size(), kept));
    result.entries.clear();
    for (std::size_t back = std::min(std::max(pending.size(), limit), kept);
         back != 0 && result.entries.size() < limit; --back) {
      const bool is_pending = back <= pending.size();
      result.entries.push_back({position(back), is_pending,
                                is_pending ? std::optional(pending[back - 1]) : std::nullopt,
                                kBytes});
    }
    copy_wqes(ring, result);
  });
  add_doorbell(result.ring);
  return result;
}

std::optional<Inspector::RingCopy> Inspector::copy(const QueuePair& qp, inspect::WorkQueue queue,
                                                   std::size_t limit) {
  using Send = SendQueue::Request;
  const SendQueue& sends = qp.send_;
  const ReceiveQueue& receives = qp.receive_;
  const auto with = [](RingCopy::Decoder decode, RingCopy copied) {
    copied.decode = decode;
    return copied;
  };
  switch (queue) {
    case inspect::WorkQueue::send:
      return with(decode_send,
                  copy(sends.requests_, sends.posted_, sends.ring_, &Send::end, limit));
    case inspect::WorkQueue::receive:
      return with(decode_receive, copy(receives.requests_, receives.posted_, receives.ring_,
                                       &ReceiveQueue::Request::end, limit));
    case inspect::WorkQueue::read:
      if (!sends.read_ring_.exists()) break;
      return with(decode_scatter_list,
                  copy(sends.requests_, sends.posted_, sends.read_ring_, &Send::read_end, limit));
    case inspect::WorkQueue::memory:
      if (!sends.memory_ring_.exists()) break;
      return with(decode_send, copy_memory_queue(sends, limit));
  }
  return std::nullopt;
}

// The reader's indexes start at a lap, and those shown at 0.
Inspector::RingCopy Inspector::copy(const CompletionQueue& cq, std::size_t limit) {
  const CqReader& reader = cq.reader_;
  const std::uint64_t lap = reader.entries();
  RingCopy result{.ring = {.id = id_of(cq), .size = lap}, .decode = decode_completion};
  const auto mark = [&] { return consumer_of(reader); };
  result.moved = !read_at_rest(mark, [&] {
    const std::uint64_t consumer = consumer_of(reader);
    std::uint64_t producer = consumer;
    while (owner_at(reader, producer) == producer / lap % hw::kLaps && producer - consumer < lap)
      ++producer;
    result.ring.producer = producer - lap;
    result.ring.consumer = consumer - lap;
    result.entries.clear();
    result.words.clear();
    for (std::uint64_t i = first_shown(std::max(lap, producer - lap), consumer, producer, limit);
         i < producer && result.entries.size() < limit; ++i) {
      const std::optional<hw::Cqe> cqe = entry_at(reader, i);
      if (!cqe) continue;
      result.entries.push_back(
          {.position = i - lap, .pending = i >= consumer, .bytes = sizeof *cqe});
      const auto words = std::bit_cast<std::array<std::uint32_t, sizeof *cqe / kWordBytes>>(*cqe);
      result.words.insert(result.words.end(), words.begin(), words.end());
    }
  });

  // The reader rings when it is armed, and at the start of every odd lap.
  const std::uint64_t lap_rung_at = ((result.ring.consumer / lap) | 1) * lap - 1;
  const std::uint64_t armed_at = sample(reader.armed_at_);
  if (const std::uint64_t rung_at = std::max(lap_rung_at, armed_at); rung_at >= lap) {
    result.ring.last_doorbell = {{"queue", result.ring.id},
                                 {"index", rung_at - lap},
                                 {"arm", armed_at > lap_rung_at ? 1U : 0U}};
  }
  return result;
}

}  // namespace manaq::queues
