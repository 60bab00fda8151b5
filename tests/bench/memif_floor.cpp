// What bare memif does between two processes on two CPUs: the floor under manaq-perf's figures.

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <rte_cycles.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "bare_memif.hpp"

namespace bench {
namespace {

// The sizes of manaq's frames over IPv4: headers, payload, and the ICRC.
constexpr std::uint16_t kHeaderBytes = 54;
constexpr std::uint16_t kPayloadBytes = 4096;
constexpr std::uint16_t kSmallFrameBytes = kHeaderBytes + 64 + 4;
constexpr std::uint16_t kLargeFrameBytes = kHeaderBytes + kPayloadBytes + 4;
constexpr std::size_t kBufferBytes = std::size_t{64} * 1024;
// Large frames go fastest in bursts that stay in the first-level cache.
constexpr std::size_t kSmallBurst = 32;
constexpr std::size_t kLargeBurst = 4;
constexpr unsigned kTimeLimitSeconds = 120;

alignas(64) std::array<unsigned char, kBufferBytes> buffer;

double seconds_of(std::uint64_t ticks) {
  return static_cast<double>(ticks) / static_cast<double>(rte_get_tsc_hz());
}

unsigned char* data_of(rte_mbuf* frame) { return rte_pktmbuf_mtod(frame, unsigned char*); }

unsigned char* payload_in_buffer(std::uint64_t number) {
  return &buffer[number * kPayloadBytes % kBufferBytes];
}

void write_small(rte_mbuf* frame, std::uint64_t /*number*/) {
  frame->pkt_len = frame->data_len = kSmallFrameBytes;
  std::memcpy(data_of(frame), buffer.data(), kSmallFrameBytes);
}

void read_small(rte_mbuf* frame, std::uint64_t /*number*/) {
  if (frame->pkt_len != kSmallFrameBytes) throw std::runtime_error("a frame has the wrong length");
}

void write_large(rte_mbuf* frame, std::uint64_t number) {
  frame->pkt_len = frame->data_len = kLargeFrameBytes;
  unsigned char* payload = data_of(frame) + kHeaderBytes;
  const std::uint32_t crc = crc32_gzip_refl(0, payload_in_buffer(number), kPayloadBytes);
  std::memcpy(payload, payload_in_buffer(number), kPayloadBytes);
  std::memcpy(payload + kPayloadBytes, &crc, sizeof crc);
}

void read_large(rte_mbuf* frame, std::uint64_t number) {
  const unsigned char* payload = data_of(frame) + kHeaderBytes;
  const std::uint32_t crc = crc32_gzip_refl(0, payload, kPayloadBytes);
  if (std::memcmp(payload + kPayloadBytes, &crc, sizeof crc) != 0) {
    throw std::runtime_error("a frame has the wrong CRC");
  }
  std::memcpy(payload_in_buffer(number), payload, kPayloadBytes);
}

// Returns the median of half the round trips, in nanoseconds.
double ping(const BareMemif& port, std::uint64_t count) {
  std::vector<std::uint64_t> round_trips(count);
  std::array<rte_mbuf*, 1> frame = {};
  port.allocate(frame);
  write_small(frame[0], 0);
  for (std::uint64_t& ticks : round_trips) {
    const std::uint64_t start = rte_rdtsc();
    port.send(frame);
    read_small(port.receive(frame)[0], 0);
    ticks = rte_rdtsc() - start;
  }
  rte_pktmbuf_free(frame[0]);
  const auto median = round_trips.begin() + static_cast<std::ptrdiff_t>(count / 2);
  std::ranges::nth_element(round_trips, median);
  return seconds_of(*median) * 1e9 / 2;
}

void pong(const BareMemif& port, std::uint64_t count) {
  std::array<rte_mbuf*, 1> frame = {};
  for (std::uint64_t i = 0; i < count; ++i) port.send(port.receive(frame));
}

// Returns frames a second, up to the peer's word that it has them all.
template <std::size_t kBurst, auto kWrite>
double stream(const BareMemif& port, std::uint64_t count) {
  std::array<rte_mbuf*, kBurst> room = {};
  const std::uint64_t start = rte_rdtsc();
  for (std::uint64_t sent = 0; sent < count;) {
    const auto frames = std::span(room).first(std::min<std::uint64_t>(kBurst, count - sent));
    port.allocate(frames);
    for (rte_mbuf* frame : frames) kWrite(frame, sent++);
    port.send(frames);
  }
  ping(port, 1);
  return static_cast<double>(count) / seconds_of(rte_rdtsc() - start);
}

template <std::size_t kBurst, auto kRead>
void drain(const BareMemif& port, std::uint64_t count) {
  std::array<rte_mbuf*, kBurst> room = {};
  for (std::uint64_t received = 0; received < count;) {
    const auto frames =
        port.receive(std::span(room).first(std::min<std::uint64_t>(kBurst, count - received)));
    for (rte_mbuf* frame : frames) kRead(frame, received++);
    rte_pktmbuf_free_bulk(frames.data(), static_cast<unsigned>(frames.size()));
  }
  pong(port, 1);
}

struct Test {
  std::string_view name;
  std::uint64_t count;
  double (*lead)(const BareMemif&, std::uint64_t);
  void (*follow)(const BareMemif&, std::uint64_t);
  std::string_view unit;
  double scale;
};

constexpr std::array kTests = {
    Test{"latency", 300'000, ping, pong, "p50_ns", 1},
    Test{"rate", 20'000'000, stream<kSmallBurst, write_small>, drain<kSmallBurst, read_small>,
         "mmsg_s", 1e-6},
    Test{"bandwidth", 1'000'000, stream<kLargeBurst, write_large>, drain<kLargeBurst, read_large>,
         "gbit_s", kPayloadBytes * 8e-9},
};

std::array<unsigned, 2> two_cpus() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  if (cpus.size() < 2) throw std::runtime_error("it needs two CPUs");
  return {cpus[0], cpus[1]};
}

void meet(int socket) {
  char byte = 0;
  if (send(socket, &byte, 1, MSG_NOSIGNAL) != 1 || recv(socket, &byte, 1, 0) != 1) {
    throw std::runtime_error("the other process has gone");
  }
}

void run(const Test& test, std::uint64_t count) {
  const std::array<unsigned, 2> cpus = two_cpus();
  const std::string name = fmt::format("memif-floor-{}", getpid());
  std::iota(buffer.begin(), buffer.end(), 0);
  std::array<int, 2> sockets = {};
  const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  const bool leads = child != 0;
  const int control = sockets[leads ? 0 : 1];
  close(sockets[leads ? 1 : 0]);
  if (!leads) prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kTimeLimitSeconds);  // the loops watch for nothing else

  if (!leads) meet(control);  // the server comes first
  const BareMemif port(name, leads, cpus[leads ? 0 : 1]);
  if (leads) meet(control);
  port.await_link();
  meet(control);

  double figure = 0;
  for (const std::uint64_t frames : {count / 10 + 1, count}) {  // the first is a warm-up
    if (leads) {
      figure = test.lead(port, frames) * test.scale;
    } else {
      test.follow(port, frames);
    }
  }
  meet(control);  // the PMD unmaps the rings as soon as either end leaves
  if (!leads) return;
  waitpid(child, nullptr, 0);
  fmt::print("{{\"test\": \"{}\", \"frames\": {}, \"{}\": {:.2f}}}\n", test.name, count, test.unit,
             figure);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  const auto* test =
      std::ranges::find(bench::kTests, words.empty() ? "" : words[0], &bench::Test::name);
  std::uint64_t count = 0;
  if (test != bench::kTests.end() && words.size() == 1) count = test->count;
  if (test != bench::kTests.end() && words.size() == 2) {
    if (std::from_chars(words[1].begin(), words[1].end(), count).ptr != words[1].end()) count = 0;
  }
  if (count == 0) {
    std::fputs("usage: memif_floor latency|rate|bandwidth [FRAMES]\n", stderr);
    return 2;
  }
  try {
    bench::run(*test, count);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "memif_floor: %s\n", error.what());
    return 1;
  }
}
