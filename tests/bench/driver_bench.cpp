// The cost of posting and polling, on in-memory queues with no device: RC, 64 bytes, one SGE.
//
// With `--rounds ROW COUNT` it runs one row for a fixed number of rounds: instructions.py counts
// what the `entry_` functions execute meanwhile.
#include <benchmark/benchmark.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "driver/queues/rig.hpp"

// GCC would otherwise specialise a function for its callers.
#if __has_cpp_attribute(gnu::noipa)
#define MANAQ_ENTRY [[gnu::noipa]]
#else
#define MANAQ_ENTRY [[gnu::noinline]]
#endif

namespace manaq::test {

MANAQ_ENTRY Posted entry_post_send(queues::QueuePair& qp, std::span<const SendRequest> requests) {
  return qp.post_send(requests);
}
MANAQ_ENTRY Posted entry_post_recv(queues::QueuePair& qp, std::span<const RecvRequest> requests) {
  return qp.post_recv(requests);
}
MANAQ_ENTRY std::size_t entry_poll(queues::CompletionQueue& cq, std::span<ibv_wc> completions) {
  return cq.poll(completions);
}

namespace {

constexpr std::uint32_t kRound = 32;
constexpr std::uint32_t kDepth = 256;

enum class Call : std::uint8_t { post_send, post_recv, poll_send, poll_recv, poll_empty };

struct Row {
  const char* name;
  Call call;
  std::uint32_t per_call;        // requests, or the size of the array
  std::uint32_t signalled = 32;  // of a round's requests
  std::uint32_t cqes = 32;       // in a round
  bool fixed_wqes = false;
  bool is_kernels = false;  // its doorbell page, which needs a fence
};

constexpr auto kRows = std::to_array<Row>({
    {"post_send/1", Call::post_send, 1},
    {"post_send/32", Call::post_send, 32},
    {"post_send/1/unsignalled", Call::post_send, 1, 1, 1},
    {"post_send/32/unsignalled", Call::post_send, 32, 1, 1},
    {"post_send/1/fixed", Call::post_send, 1, 32, 32, true},
    {"post_send/32/fixed", Call::post_send, 32, 32, 32, true},
    {"post_send/1/kernel", Call::post_send, 1, 32, 32, false, true},
    {"post_send/32/kernel", Call::post_send, 32, 32, 32, false, true},
    {"post_recv/1", Call::post_recv, 1},
    {"post_recv/32", Call::post_recv, 32},
    {"post_recv/1/kernel", Call::post_recv, 1, 32, 32, false, true},
    {"poll_send/1/kernel", Call::poll_send, 1, 32, 32, false, true},
    {"poll_send/1", Call::poll_send, 1},
    {"poll_send/32", Call::poll_send, 32},
    {"poll_send/1/one_cqe", Call::poll_send, 1, 32, 1},
    {"poll_send/32/one_cqe", Call::poll_send, 32, 32, 1},
    {"poll_send/1/unsignalled", Call::poll_send, 1, 1, 1},
    {"poll_send/32/unsignalled", Call::poll_send, 32, 1, 1},
    {"poll_recv/1", Call::poll_recv, 1},
    {"poll_recv/32", Call::poll_recv, 32},
    {"poll_empty/32", Call::poll_empty, 32},
});

void require(bool holds, std::string_view otherwise) {
  if (holds) return;
  std::cerr << "driver_bench: " << otherwise << '\n';
  std::abort();
}

// A round posts 32 requests, writes their CQEs, and polls until all have completed.
class Rounds {
 public:
  explicit Rounds(const Row& row) : row_(row) {
    qp_.bring_up(next_psn_);
    for (std::uint32_t i = 0; i < kRound; ++i) {
      sges_[i] = {.addr = 0x10000 + 64 * i, .length = 64, .lkey = 7};
      const unsigned flags = i >= kRound - row.signalled ? IBV_SEND_SIGNALED : 0;
      sends_[i] = {.wr_id = i, .sges = {&sges_[i], 1}, .flags = flags};
      receives_[i] = {.wr_id = i, .sges = {&sges_[i], 1}};
    }
  }

  // Returns the time in the row's own calls, with that of reading the clock once.
  std::chrono::duration<double> run() {
    const auto start = Clock::now();
    post();
    const auto posted = Clock::now();
    write_cqes();
    const auto written = Clock::now();
    poll();
    const auto polled = Clock::now();
    const bool posts = row_.call == Call::post_send || row_.call == Call::post_recv;
    return posts ? posted - start : polled - written;
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool sending() const {
    return row_.call == Call::post_send || row_.call == Call::poll_send;
  }

  void post() {
    if (row_.call == Call::poll_empty) return;
    const std::uint32_t step = row_.per_call;
    for (std::uint32_t i = 0; i < kRound; i += step) {
      const Posted posted = sending() ? entry_post_send(qp_.driver, {&sends_[i], step})
                                      : entry_post_recv(qp_.driver, {&receives_[i], step});
      require(posted.count == step, "a post was refused");
    }
  }

  void write_cqes() {
    if (row_.call == Call::poll_empty) return;
    for (std::uint32_t i = 0; i < row_.cqes; ++i) {
      if (sending()) {
        next_psn_ += kRound / row_.cqes;
        send_cq_.append(qp_.acknowledged(next_psn_ - 1));
      } else {
        recv_cq_.append(qp_.received(position_));
        position_ += hw::kUnitBytes;
      }
    }
  }

  void poll() {
    queues::CompletionQueue& cq = (sending() ? send_cq_ : recv_cq_).driver;
    const std::span<ibv_wc> array(completions_.data(), row_.per_call);
    if (row_.call == Call::poll_empty) {
      for (std::uint32_t i = 0; i < kRound; ++i) require(entry_poll(cq, array) == 0, "not empty");
      return;
    }
    std::size_t got = 0;
    for (std::size_t total = 0; total < row_.signalled; total += got) {
      got = entry_poll(cq, array);
      require(got != 0, "a completion is missing");
    }
    const ibv_wc& last = array[got - 1];
    require(last.wr_id == kRound - 1 && last.status == IBV_WC_SUCCESS, "a completion is wrong");
  }

  Row row_;
  std::vector<std::byte> doorbells_ = std::vector<std::byte>(kPageBytes);
  bus::DoorbellPage page_ = row_.is_kernels
                                ? bus::DoorbellPage(bus::CombiningPage{doorbells_.data()})
                                : bus::DoorbellPage(doorbells_.data());
  MemoryCq send_cq_{page_, 1, kDepth};
  MemoryCq recv_cq_{page_, 2, kDepth};
  MemoryQp qp_{page_,
               {.send_bytes = kDepth * 64,
                .receive_bytes = kDepth * 32,
                .max_send_wr = kDepth,
                .max_recv_wr = kDepth,
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .fixed_wqe_bytes = row_.fixed_wqes ? 64U : 0U},
               send_cq_,
               recv_cq_};
  Psn next_psn_;
  std::uint32_t position_ = 0;
  std::array<ibv_sge, kRound> sges_{};
  std::array<SendRequest, kRound> sends_{};
  std::array<RecvRequest, kRound> receives_{};
  std::array<ibv_wc, kRound> completions_{};
};

void time_row(benchmark::State& state, const Row& row) {
  Rounds rounds(row);
  while (state.KeepRunningBatch(kRound)) state.SetIterationTime(rounds.run().count());
}

int run_rounds(std::string_view name, std::string_view count_text) {
  const auto* row = std::ranges::find(kRows, name, &Row::name);
  unsigned count = 0;
  const auto [end, error] = std::from_chars(count_text.begin(), count_text.end(), count);
  if (row == kRows.end() || error != std::errc{} || end != count_text.end()) {
    std::cerr << "usage: driver_bench --rounds ROW COUNT, where ROW is one of\n";
    for (const Row& known : kRows) std::cerr << "  " << known.name << '\n';
    return 2;
  }
  Rounds rounds(*row);
  for (; count != 0; --count) rounds.run();
  return 0;
}

}  // namespace
}  // namespace manaq::test

int main(int argc, char** argv) {
  using namespace manaq::test;
  if (argc == 4 && std::string_view(argv[1]) == "--rounds") return run_rounds(argv[2], argv[3]);
  for (const Row& row : kRows)
    benchmark::RegisterBenchmark(row.name, time_row, row)->UseManualTime();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}
