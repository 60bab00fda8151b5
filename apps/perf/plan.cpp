#include "perf/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "common/program.hpp"
#include "manaq/address_handle.hpp"

namespace manaq::perf {
namespace {

constexpr std::uint32_t kKiB = 1024;
constexpr std::uint32_t kMiB = 1024 * kKiB;
constexpr std::uint32_t kCacheLine = 64;
constexpr std::uint32_t kPage = 4 * kKiB;
constexpr std::uint32_t kBatch = 32;
constexpr std::uint32_t kCqEntriesPerRcQp = 3;

void require(std::uint64_t needed, std::uint64_t limit, std::string_view what,
             std::string_view whose, std::string_view remedy) {
  if (needed <= limit) return;
  app::refuse({.action = "fit the test",
               .cause = fmt::format("it needs {} {}; {} is {}", needed, what, whose, limit),
               .remedy = std::string(remedy)});
}

// How many messages of the plan's size make `bytes`, within bounds.
std::uint32_t messages_in(std::uint32_t bytes, const Plan& plan, std::uint32_t least,
                          std::uint32_t most) {
  return std::clamp(bytes / std::max(plan.size, 1U), least, most);
}

std::vector<std::uint32_t> sizes_of(const Workload& work, std::uint32_t largest) {
  if (work.operation == Operation::atomic) return {kAtomicBytes};
  if (!work.sizes.empty()) return work.sizes;
  if (!work.all_sizes)
    return {std::min(work.measure == Measure::latency ? 64 : 64 * kKiB, largest)};
  std::vector<std::uint32_t> sizes;
  // A fast registration covers less than 2 MiB, and --verify puts two buffers in it.
  const std::uint32_t last = work.features.memory_queue ? 512 * kKiB : 8 * kMiB;
  for (std::uint32_t size = 2; size <= std::min(last, largest); size *= 2) sizes.push_back(size);
  return sizes;
}

void choose_counts(Plan& plan, const Workload& work) {
  const std::uint32_t alone = plan.measure == Measure::latency
                                  ? messages_in(512 * kMiB, plan, 100, 100'000)
                                  : messages_in(2048 * kMiB, plan, 200, 2'000'000);
  const std::uint64_t usual = work.all_sizes ? alone / 4 : alone;
  plan.count = work.duration ? UINT64_MAX : work.count.value_or(usual);
  plan.warm_up = work.warm_up.value_or(std::min(plan.count, usual) / 10);
}

// `cq_share` is the number of CQ entries that one queue pair may use.
void choose_sends(Plan& plan, const Workload& work, const Capacity& capacity,
                  std::uint32_t cq_share) {
  // A verified message has a buffer to itself, and those should stay in the cache.
  const std::uint32_t bytes_in_flight = (plan.verify ? kMiB : 8 * kMiB) / plan.qps;
  const std::uint32_t asked = std::max(work.batch.value_or(1), work.signal_every.value_or(1));
  const std::uint32_t deepest = plan.measure == Measure::latency ? 64 : 256;
  const std::uint32_t wish = std::max(messages_in(bytes_in_flight, plan, 2, deepest), 2 * asked);
  const std::uint32_t room = std::max(cq_share / 3, asked);
  plan.send_depth = work.send_depth.value_or(std::min({wish, room, capacity.queue_depth}));

  const std::uint32_t usual = std::clamp(plan.send_depth / 2, 1U, kBatch);
  plan.batch = plan.measure == Measure::latency ? 1 : work.batch.value_or(usual);
  plan.signal_every = work.signal_every.value_or(usual);

  require(plan.send_depth, capacity.queue_depth, "requests in a send queue", "the device's limit",
          "lower -t");
  require(asked, plan.send_depth, "requests in flight for -l and -Q", "the send depth",
          "lower -l or -Q, or raise -t");
}

void choose_receives(Plan& plan, const Workload& work, const Capacity& capacity,
                     std::uint32_t room) {
  const std::uint32_t depth = work.receive_depth.value_or(
      std::max(std::min({2 * plan.send_depth, room, capacity.queue_depth}), 1U));
  require(depth, capacity.queue_depth, "requests in a receive queue", "the device's limit",
          "lower -r");
  // A latency test reposts while a message is on its way, so a small batch costs it nothing.
  const std::uint32_t most = plan.measure == Measure::latency ? 8 : kBatch;
  plan.receive_batch = std::clamp(depth / 4, 1U, most);
  plan.receive_depth = depth - depth % plan.receive_batch;
  plan.window = plan.receive_depth - (plan.receive_batch - 1);
  if (plan.datagrams()) {
    if (!work.batch) plan.batch = std::min(plan.batch, plan.window);
    require(plan.batch, plan.window, "receives for one batch of datagrams",
            "the number always posted", "lower -l, or raise -r");
  }
}

void choose_queues(Plan& plan, const Workload& work, const Capacity& capacity) {
  require(plan.qps + (plan.datagrams() ? 1 : 0), capacity.qps, "queue pairs", "the device's limit",
          "lower -q");
  const std::uint32_t pacer = plan.datagrams() ? 2 * kPacerDepth : 0;
  const std::uint32_t share = (std::max(capacity.cq_entries, pacer) - pacer) / plan.qps;
  choose_sends(plan, work, capacity, share);
  const std::uint32_t for_sends = plan.datagrams() ? plan.send_depth : kCqEntriesPerRcQp;
  if (plan.operation == Operation::send || plan.numbered) {
    choose_receives(plan, work, capacity, std::max(share, for_sends) - for_sends);
  }
  const std::uint64_t entries = std::uint64_t{plan.qps} * (for_sends + plan.receive_depth) + pacer;
  require(entries, capacity.cq_entries, "CQ entries", "the device's limit", "lower -q, -t or -r");
  plan.cq_entries = static_cast<std::uint32_t>(entries);
}

// How many buffers a queue pair needs so that none is reused before it has been checked.
void count_verified_slots(Plan& plan) {
  plan.sources.count = plan.send_depth;
  switch (plan.operation) {
    case Operation::send: plan.targets.count = plan.receive_depth; break;
    case Operation::write:
      // WRITE n is posted only when n - send_depth has taken a receive, and that receive was
      // posted only when n - send_depth - receive_depth had been checked.
      plan.targets.count = plan.tagged ? 1 : plan.send_depth + plan.receive_depth;
      break;
    case Operation::read:
      // One source more, so that a target never gets the same bytes twice running.
      plan.targets.count = plan.send_depth;
      ++plan.sources.count;
      break;
    case Operation::atomic: plan.targets.count = std::exchange(plan.sources.count, 1); break;
  }
}

void lay_out_memory(Plan& plan, const Capacity& capacity) {
  if (plan.verify) count_verified_slots(plan);
  const std::size_t bytes = plan.size + (plan.datagrams() ? kGrhBytes : 0);
  const std::size_t stride =
      std::max<std::size_t>((bytes + kCacheLine - 1) / kCacheLine, 1) * kCacheLine;
  plan.sources.stride = plan.targets.stride = stride;
  plan.targets.start = plan.sources.offset(plan.qps, 0);
  plan.scratch = plan.targets.offset(plan.qps, 0);
  plan.memory_bytes = plan.scratch + kCacheLine;
  require(plan.memory_bytes / kMiB, capacity.memory_bytes / kMiB, "MiB of buffers",
          "an end's share of the machine", "lower -s, -q, -l or -t");
}

// A region for each batch that can be in flight, and one for the next.
void choose_fast_regions(Plan& plan, const Capacity& capacity) {
  plan.fast_regions = (plan.send_depth + plan.batch - 1) / plan.batch + 1;
  const std::size_t bytes = plan.own_slots().count * plan.own_slots().stride;
  const std::size_t pages = (bytes + kPage - 1) / kPage + 1;  // they may start anywhere in a page
  require(pages, capacity.fast_pages, "pages in a fast registration", "the device's limit",
          "lower -s, or with --verify -t");
  plan.fast_pages = static_cast<std::uint32_t>(pages);
}

Plan make_plan(const Workload& work, const Capacity& capacity, std::uint32_t size,
               std::uint32_t mtu) {
  Plan plan;
  plan.operation = work.operation;
  plan.measure = work.measure;
  plan.transport = work.transport;
  plan.features = work.features;
  plan.swaps = work.swaps;
  plan.verify = work.verify;
  plan.size = size;
  plan.mtu = mtu;
  plan.reads = capacity.reads;
  plan.qps = work.qps;

  const bool writes = plan.operation == Operation::write;
  const bool latency = plan.measure == Measure::latency;
  // Only its number tells which datagram has come; only a receive, that a WRITE of a stream has,
  // or one whose last byte need not land last.
  plan.numbered = work.immediate || (plan.datagrams() && (plan.verify || capacity.faults)) ||
                  (writes && (latency ? work.features.out_of_order : plan.verify));
  plan.tagged = writes && latency && !plan.numbered;
  if (plan.tagged && size == 0) {
    app::refuse({.action = "run write-lat",
                 .cause = "the peer cannot see a WRITE of 0 bytes arrive",
                 .remedy = "add --imm"});
  }
  if (plan.datagrams()) require(size, mtu, "bytes in a datagram", "the MTU", "lower -s, or use RC");
  require(size, capacity.message_bytes, "bytes in a message", "the device's limit", "lower -s");

  choose_counts(plan, work);
  choose_queues(plan, work, capacity);
  lay_out_memory(plan, capacity);
  if (plan.features.memory_queue) choose_fast_regions(plan, capacity);
  return plan;
}

}  // namespace

Capacity Capacity::shared_with(const Capacity& other) const noexcept {
  return {.qps = std::min(qps, other.qps),
          .queue_depth = std::min(queue_depth, other.queue_depth),
          .cq_entries = std::min(cq_entries, other.cq_entries),
          .message_bytes = std::min(message_bytes, other.message_bytes),
          .mtu = std::min(mtu, other.mtu),
          .reads = std::min(reads, other.reads),
          .memory_bytes = std::min(memory_bytes, other.memory_bytes),
          .faults = faults || other.faults,
          .atomics = atomics && other.atomics,
          .fast_pages = std::min(fast_pages, other.fast_pages)};
}

std::vector<Plan> make_plans(const Workload& work, const Capacity& capacity) {
  const std::uint32_t mtu = work.mtu.value_or(capacity.mtu);
  require(mtu, capacity.mtu, "bytes of path MTU", "the device's limit", "lower -m");
  const auto need = [&](bool present, std::string_view feature) {
    if (present) return;
    throw Error(std::errc::operation_not_supported,
                {.action = fmt::format("run {}", work.test_name()),
                 .cause = fmt::format("one end's device has no {}", feature)});
  };
  if (work.operation == Operation::atomic) need(capacity.atomics, "atomics");
  if (work.features.memory_queue) need(capacity.fast_pages != 0, "memory queue");
  std::vector<Plan> plans;
  const bool datagrams = work.transport == Transport::ud;
  for (const std::uint32_t size : sizes_of(work, datagrams ? mtu : capacity.message_bytes)) {
    plans.push_back(make_plan(work, capacity, size, mtu));
  }
  return plans;
}

}  // namespace manaq::perf
