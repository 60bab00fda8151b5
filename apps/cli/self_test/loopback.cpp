#include "cli/self_test/loopback.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <stdexcept>
#include <thread>

#include "cli/self_test/runner.hpp"

namespace manaq::cli {
namespace {

// Longer than all the retries of a request, so that the device gets to say why it gave up.
constexpr std::chrono::seconds kTimeout(10);
constexpr std::uint8_t kAckTimeout = 16;  // 268 ms

QueuePairOptions options_for(const Limits& limits, ibv_qp_type type) {
  if (type == IBV_QPT_UD && !limits.datagrams)
    throw Skipped("the device gives this process no UD queue pair");
  return {.type = type,
          .max_send_wr = Loopback::kDepth,
          .max_recv_wr = Loopback::kDepth,
          .max_send_sge = limits.max_send_sge,
          .max_recv_sge = limits.max_recv_sge,
          .sq_sig_all = true};
}

void require_posted(const Posted& posted) {
  if (posted) return;
  throw std::runtime_error(fmt::format("a post was refused: {}", describe(posted.status)));
}

}  // namespace

void expect(std::string_view what, std::uint64_t got, std::uint64_t wanted) {
  if (got == wanted) return;
  throw std::runtime_error(fmt::format("{0} is {1} ({1:#x}), not {2} ({2:#x})", what, got, wanted));
}

End::End(const Fixture& fixture, const QueuePairOptions& options, std::size_t bytes)
    : memory(MemoryRegion::allocate(
          fixture.domain, bytes,
          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)),
      cq(fixture.context, 4 * Loopback::kDepth),
      qp(fixture.domain, cq, cq, options) {}

void End::post(const SendRequest& request) { require_posted(qp.post_send(request)); }

void End::post(const RecvRequest& request) { require_posted(qp.post_recv(request)); }

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the memory
std::vector<std::byte> End::fill(std::uint32_t seed) {
  std::minstd_rand random(seed);
  std::ranges::generate(memory.bytes(), [&] { return static_cast<std::byte>(random() >> 8); });
  return {memory.bytes().begin(), memory.bytes().end()};
}

void End::expect_memory(std::span<const std::byte> wanted) const {
  const std::span<const std::byte> got = memory.bytes();
  const auto [here, there] = std::ranges::mismatch(got, wanted);
  if (here == got.end()) return;
  expect(fmt::format("byte {} of {}", here - got.begin(), got.size()),
         std::to_integer<unsigned>(*here), std::to_integer<unsigned>(*there));
}

Loopback::Loopback(const Fixture& fixture, ibv_qp_type type, std::size_t bytes)
    : requester(fixture, options_for(fixture.device.limits(), type), bytes),
      responder(fixture, options_for(fixture.device.limits(), type), bytes) {
  const auto join = [&](QueuePair& qp, const QueuePair& peer) {
    if (type == IBV_QPT_UD) {
      qp.activate(kQkey);
    } else {
      qp.connect({.address = fixture.address, .qpn = peer.number()}, {.timeout = kAckTimeout});
    }
  };
  join(requester.qp, responder.qp);
  join(responder.qp, requester.qp);
}

ibv_wc Loopback::await(End& end, std::uint64_t wr_id,
                       std::initializer_list<ibv_wc_status> statuses) {
  return end.await(&end == &requester ? "requester" : "responder", wr_id, statuses);
}

ibv_wc End::await(std::string_view name, std::uint64_t wr_id,
                  std::initializer_list<ibv_wc_status> statuses) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (completed.empty()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error(fmt::format("the {}'s request {} did not complete within {} s", name,
                                           wr_id, kTimeout.count()));
    }
    std::array<ibv_wc, Loopback::kDepth> burst{};
    const std::size_t count = cq.poll(burst);
    completed.insert(completed.end(), burst.begin(), burst.begin() + count);
    if (count == 0) std::this_thread::yield();  // an emulated device may need this core
  }
  const ibv_wc completion = completed.front();
  completed.pop_front();
  if (std::ranges::count(statuses, completion.status) == 0) {
    throw std::runtime_error(
        fmt::format("the {}'s request {} should end with \"{}\", but: {}", name, completion.wr_id,
                    ibv_wc_status_str(*statuses.begin()), describe(completion)));
  }
  expect(fmt::format("the {}'s next wr_id", name), completion.wr_id, wr_id);
  expect("qp_num", completion.qp_num, qp.number());
  return completion;
}

}  // namespace manaq::cli
