// What many objects cost, as one line of JSON.
//   scale_bench idle COUNT      64-byte SENDs between two processes, beside COUNT idle queue pairs
//   scale_bench spread COUNT    large WRITEs to the same many buffers, over COUNT queue pairs
//   scale_bench memory DEPTH    the resident bytes of an idle queue pair, new and after use
//   scale_bench qps COUNT       the time to create and connect queue pairs
//   scale_bench regions COUNT   the time to register regions
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <fstream>
#include <manaq/inspection.hpp>
#include <manaq/manaq.hpp>
#include <thread>

namespace {

using namespace manaq;
using namespace std::chrono_literals;
using Stopwatch = std::chrono::steady_clock;

constexpr std::size_t kPageBytes = 4096;
constexpr std::size_t kHugePageBytes = 2 << 20;
constexpr std::uint32_t kMessageBytes = 64;
constexpr std::uint32_t kBatch = 32;
constexpr QueuePairOptions kBusy{.max_send_wr = 256, .max_recv_wr = 512};

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

// A device whose queue pairs all share one completion queue.
struct Environment {
  explicit Environment(const Config& config)
      : device(config), domain(device), cq(Context(device), device.limits().max_cqe) {}

  void add(std::size_t count, const QueuePairOptions& options) {
    for (std::size_t i = 0; i < count; ++i) qps.emplace_back(domain, cq, cq, options);
  }
  void add_looped(std::size_t count, const QueuePairOptions& options) {
    for (std::size_t i = 0; i < count; ++i) {
      add(1, options);
      qps.back().connect({.address = device.addresses()[0], .qpn = qps.back().number()});
    }
  }
  std::uint32_t poll() {
    const std::size_t count = cq.poll(completions);
    for (const ibv_wc& completion : std::span(completions).first(count)) {
      if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(describe(completion));
    }
    return static_cast<std::uint32_t>(count);
  }

  Device device;
  ProtectionDomain domain;
  CompletionQueue cq;
  std::vector<QueuePair> qps;
  std::array<ibv_wc, kBusy.max_send_wr> completions{};
};

Config without_port() {
  Config config;
  config.port.kind = PortKind::none;
  return config;
}

std::uint32_t nth_allowed_cpu(unsigned n) {
  cpu_set_t allowed;
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "cannot read the CPU affinity");
  for (std::uint32_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && n-- == 0) return cpu;
  }
  throw std::runtime_error("it needs two CPUs");
}

// Two processes, each on a CPU of its own. The child is the responder, and ends with the parent.
class TwoEnds {
 public:
  TwoEnds() {
    config_.port.socket = fmt::format("manaq-bench-{}", getpid());
    std::array<int, 2> sockets{};
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0, "cannot make a socket");
    const pid_t child = fork();
    require(child >= 0, "cannot fork");
    end_ = child == 0 ? 1 : 0;
    if (responds()) prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(sockets[1 - end_]);
    socket_ = sockets[end_];
    config_.device.addresses = {address(end_)};
    config_.eal.cpu = nth_allowed_cpu(end_);
  }

  [[nodiscard]] const Config& config() const noexcept { return config_; }
  [[nodiscard]] bool responds() const noexcept { return end_ == 1; }

  template <class Value>
  [[nodiscard]] Value swap(Value mine) const {
    Value theirs{};
    require(send(socket_, &mine, sizeof mine, MSG_NOSIGNAL) == sizeof mine &&
                recv(socket_, &theirs, sizeof theirs, MSG_WAITALL) == sizeof theirs,
            "the other end has gone");
    return theirs;
  }
  void meet() const { std::ignore = swap(0); }
  void connect(Environment& station) const {
    meet();
    while (!station.device.link_up()) std::this_thread::sleep_for(1ms);
    for (QueuePair& qp : station.qps)
      qp.connect({.address = address(1 - end_), .qpn = swap(qp.number())});
    meet();
  }

 private:
  static IpAddress address(unsigned end) {
    return IpAddress::parse(end == 0 ? "192.0.2.1" : "192.0.2.2");
  }

  Config config_;
  unsigned end_ = 0;
  int socket_ = -1;
};

[[noreturn]] void keep_receiving(Environment& station, QueuePair& qp, const ibv_sge& buffer) {
  std::array<RecvRequest, kBatch> batch;
  batch.fill({.sges = {&buffer, 1}});
  for (std::uint32_t room = kBusy.max_recv_wr;; room += station.poll()) {
    for (; room >= kBatch; room -= kBatch) require(bool{qp.post_recv(batch)}, "cannot post");
  }
}

double send_for(std::chrono::milliseconds duration, Environment& station, QueuePair& qp,
                const ibv_sge& message) {
  constexpr std::uint32_t kBatchesAtOnce = kBusy.max_send_wr / kBatch;
  constexpr std::uint64_t kBatchesPerLookAtClock = 256;
  std::array<SendRequest, kBatch> batch;
  batch.fill({.sges = {&message, 1}});
  batch.back().flags = IBV_SEND_SIGNALED;

  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  const auto start = Stopwatch::now();
  while (posted % kBatchesPerLookAtClock != 0 || Stopwatch::now() - start < duration) {
    require(bool{qp.post_send(batch)}, "cannot post");
    ++posted;
    completed += station.poll();
    while (posted - completed == kBatchesAtOnce) completed += station.poll();
  }
  while (completed < posted) completed += station.poll();
  const std::chrono::duration<double, std::micro> elapsed = Stopwatch::now() - start;
  return static_cast<double>(posted * kBatch) / elapsed.count();
}

void beside_idle(std::size_t idle) {
  const TwoEnds ends;
  Environment station(ends.config());
  station.add(idle / 2, {});
  station.add(1, kBusy);
  station.add(idle - idle / 2, {});
  const auto memory = MemoryRegion::allocate(station.domain, kPageBytes, IBV_ACCESS_LOCAL_WRITE);
  const ibv_sge bytes = memory.sge(0, kMessageBytes);
  QueuePair& busy = station.qps[idle / 2];
  ends.connect(station);

  if (ends.responds()) keep_receiving(station, busy, bytes);
  send_for(100ms, station, busy, bytes);
  fmt::print("{{\"mmsg_s\": {}}}\n", send_for(500ms, station, busy, bytes));
}

// Buffer n goes over queue pair n modulo their count, and each has one WRITE in flight.
void spread_writes(std::size_t count) {
  constexpr std::size_t kBuffers = 1000;
  constexpr std::uint32_t kBytes = 64 << 10;
  require(count >= 1 && count <= kBuffers, "there are 1,000 buffers");
  const TwoEnds ends;
  Environment station(ends.config());
  station.add(count, {.max_send_wr = static_cast<std::uint32_t>(kBuffers / count + 1)});
  const auto memory = MemoryRegion::allocate(station.domain, kBuffers * kBytes,
                                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  const RemoteMemory peer = ends.swap(memory.remote());
  ends.connect(station);
  while (ends.responds()) station.poll();

  const auto write = [&](std::uint64_t buffer) {
    const ibv_sge source = memory.sge(buffer * kBytes, kBytes);
    const SendRequest request{.wr_id = buffer,
                              .sges = {&source, 1},
                              .opcode = IBV_WR_RDMA_WRITE,
                              .flags = IBV_SEND_SIGNALED,
                              .remote = {peer.address + buffer * kBytes, peer.rkey}};
    require(bool{station.qps[buffer % count].post_send(request)}, "cannot post");
  };
  const auto gbit_s_for = [&](std::chrono::milliseconds duration) {
    double bits = 0;
    const auto start = Stopwatch::now();
    while (Stopwatch::now() - start < duration) {
      for (const ibv_wc& completion : std::span(station.completions).first(station.poll())) {
        write(completion.wr_id);
        bits += 8.0 * kBytes;
      }
    }
    return bits / ((Stopwatch::now() - start) / 1.0ns);
  };
  for (std::size_t buffer = 0; buffer < kBuffers; ++buffer) write(buffer);
  gbit_s_for(100ms);
  fmt::print("{{\"gbit_s\": {}}}\n", gbit_s_for(600ms));
}

std::size_t resident_bytes() {
  std::ifstream file("/proc/self/smaps_rollup");
  std::size_t kib = 0;
  for (std::string word; file >> word;) {
    if (word == "Rss:" && file >> kib) return kib * 1024;
  }
  throw std::runtime_error("cannot read /proc/self/smaps_rollup");
}

// The pages that MANA's protocol has an RC queue pair give to the device. Two of them belong to no
// work queue: the responder's ring, and the rollback record after the send ring.
std::size_t ring_bytes(const QueuePair& qp) {
  using enum inspect::WorkQueue;
  std::size_t bytes = 2 * kPageBytes;
  for (const auto queue : {send, receive, read}) bytes += inspect::dump(qp, queue, 0).size;
  return bytes;
}

void memory_of_idle(std::size_t depth) {
  constexpr std::size_t kCount = 10'000;
  const auto requests = static_cast<std::uint32_t>(depth);
  const QueuePairOptions options{.max_send_wr = requests, .max_recv_wr = requests};
  Environment station(without_port());
  station.add_looped(1, options);
  const std::size_t before = resident_bytes();
  station.add_looped(kCount, options);
  const std::size_t rings = ring_bytes(station.qps.front());
  const auto beyond_rings = [&] {
    const std::size_t each = (resident_bytes() - before) / (station.qps.size() - 1);
    require(each > rings, "the rings are not all resident, so they cannot be subtracted");
    return each - rings;
  };
  // Rings share huge pages, and the rest of the last belongs to no queue pair. So it is filled.
  std::size_t when_new = beyond_rings();
  for (std::size_t filled = 0; filled < kHugePageBytes; filled += rings) {
    station.add_looped(1, options);
    when_new = std::min(when_new, beyond_rings());
  }
  const std::size_t before_use = beyond_rings();
  for (QueuePair& qp : station.qps) {
    require(qp.post_recv(RecvRequest{}) && qp.post_send(SendRequest{.flags = IBV_SEND_SIGNALED}),
            "cannot post");
    for (std::uint32_t done = 0; done < 2;) done += station.poll();
  }
  fmt::print("{{\"ring_bytes\": {}, \"new_bytes\": {}, \"used_bytes\": {}}}\n", rings, when_new,
             when_new + beyond_rings() - before_use);
}

void print_time_since(Stopwatch::time_point start) {
  fmt::print("{{\"ms\": {}}}\n", (Stopwatch::now() - start) / 1.0ms);
}

void create_queue_pairs(std::size_t count) {
  Environment station(without_port());
  const auto start = Stopwatch::now();
  station.add_looped(count, {});
  print_time_since(start);
}

void register_regions(std::size_t count) {
  const Environment station(without_port());
  std::vector<std::array<std::byte, kPageBytes>> buffers(count);
  std::vector<MemoryRegion> regions;
  const auto start = Stopwatch::now();
  for (auto& buffer : buffers) regions.emplace_back(station.domain, buffer, IBV_ACCESS_LOCAL_WRITE);
  print_time_since(start);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(std::size_t)> measures{{"idle", beside_idle},
                                                              {"spread", spread_writes},
                                                              {"memory", memory_of_idle},
                                                              {"qps", create_queue_pairs},
                                                              {"regions", register_regions}};
  if (argc != 3 || !measures.contains(argv[1])) {
    fmt::print(stderr, "usage: scale_bench idle|spread|qps|regions COUNT | memory DEPTH\n");
    return 2;
  }
  measures.at(argv[1])(std::stoul(argv[2]));
} catch (const std::exception& error) {
  fmt::print(stderr, "scale_bench: {}\n", error.what());
  return 1;
}
