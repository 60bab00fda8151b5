// Figures of the async API that manaq-perf does not give, as one line of JSON.
//   workers_bench loopback     each worker sends 64-byte messages to itself
//   workers_bench connect N    a process makes N connections to another
//   workers_bench latency      64-byte round trips through inboxes, written in the simplest way
//   workers_bench rate         the same for a stream
//   workers_bench idle N       the resident bytes of each of N connections that share a pool
//   workers_bench wake         round trips of 64 bytes, before each of which both ends have slept
//   workers_bench wake-tcp     the same with blocking TCP on loopback
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <manaq/manaq.hpp>
#include <thread>

#include "apps/common/clock.hpp"

namespace {

using namespace manaq;
using namespace std::chrono_literals;

constexpr std::uint16_t kPort = 7471;

Task<> keep_sending(Connection& peer, Buffer message) {
  for (Result sent; sent;) sent = co_await peer.send(message);
}

Task<> keep_receiving(Connection& peer, Buffer buffer, std::uint64_t& count) {
  for (;; ++count) {
    const Result got = co_await peer.receive(buffer);
    if (!got) co_return;
  }
}

Task<double> loopback_rate(Worker& worker) {
  constexpr QueuePairOptions kQueues{.max_send_wr = 64, .max_recv_wr = 128};
  const IpAddress self = worker.device().addresses().front();
  Connection sender = co_await worker.open(kQueues);
  Connection receiver = co_await worker.open(kQueues);
  co_await sender.connect({self, receiver.number()});
  co_await receiver.connect({self, sender.number()});
  std::uint64_t count = 0;
  for (std::uint32_t i = 0; i < kQueues.max_recv_wr; ++i)
    worker.spawn(keep_receiving(receiver, worker.buffer(64), count));
  for (std::uint32_t i = 0; i < kQueues.max_send_wr; ++i)
    worker.spawn(keep_sending(sender, worker.buffer(64)));

  co_await worker.sleep(100ms);
  const std::uint64_t before = count;
  const Instant start = worker.now();
  co_await worker.sleep(500ms);
  const double rate = static_cast<double>(count - before) /
                      std::chrono::duration<double, std::micro>(worker.now() - start).count();
  co_await worker.sleep(100ms);  // so that no worker is measured alone
  sender.close();
  receiver.close();
  co_await sender.closed();
  co_await receiver.closed();
  co_return rate;
}

int loopback(Runtime& runtime) {
  std::atomic<double> sum = 0;
  const int status = runtime.on_each_worker(
      [&](Worker& worker) -> Task<> { sum += co_await loopback_rate(worker); });
  fmt::print("{{\"mmsg_s\": {}}}\n", sum.load());
  return status;
}

Task<> greet(Connection peer) {
  co_await peer.send({});
  co_await peer.closed();
}

Task<> serve(Worker& worker) {
  Listener listener = worker.listen(kPort);
  for (;;) worker.spawn(greet(co_await listener.accept()));
}

Task<> be_greeted(Worker& worker, std::vector<Connection>& kept) {
  const Endpoint server{IpAddress::parse("192.0.2.1"), kPort};
  kept.push_back(co_await worker.connect(server));
  (co_await kept.back().receive({})).check();
}

Task<> await_server(Worker& worker) {
  while (!worker.device().link_up()) co_await worker.sleep(1ms);
  co_await worker.sleep(200ms);  // it starts to listen
}

Task<> time_connections(Worker& worker, std::size_t count) {
  std::vector<Connection> kept;
  co_await await_server(worker);
  const Instant start = worker.now();
  std::vector<Task<>> tasks;
  for (std::size_t i = 0; i < count; ++i) tasks.push_back(be_greeted(worker, kept));
  co_await all(std::move(tasks));
  fmt::print("{{\"ms\": {}}}\n", (worker.now() - start) / 1.0ms);
}

// Runs `body` in a child, on the last of this process's CPUs, and moves this one to the first.
class Server {
 public:
  explicit Server(const std::function<int()>& body) : pid_(fork()) {
    cpu_set_t cpus{};
    cpu_set_t one{};
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = 0, left = pid_ == 0 ? CPU_COUNT(&cpus) : 1; left != 0; ++cpu) {
      if (CPU_ISSET(cpu, &cpus) && --left == 0) CPU_SET(cpu, &one);
    }
    sched_setaffinity(0, sizeof one, &one);
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(body());
  }
  Server(const Server&) = delete;
  Server(Server&&) = delete;
  Server& operator=(const Server&) = delete;
  Server& operator=(Server&&) = delete;
  ~Server() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

using Main = std::function<Task<>(Worker&)>;

int run_two_ends(const Main& server_main, const Main& client_main) {
  Config config;
  config.port.socket = fmt::format("manaq-bench-{}", getpid());
  const Server server([&] { return Runtime(config).on_each_worker(server_main); });
  config.set("device.addresses", "192.0.2.2");
  return Runtime(config).on_each_worker(client_main);
}

constexpr Duration kPause = 2ms;
constexpr std::size_t kWakings = 250;

void print_median(std::vector<Duration> trips) {
  std::ranges::sort(trips);
  fmt::print("{{\"p50_ns\": {}}}\n", trips[trips.size() / 2] / 1ns);
}

Task<> echo(Worker& worker) {
  Listener listener = worker.listen(kPort);
  Connection peer = co_await listener.accept();
  for (const Buffer buffer = worker.buffer(64);;) {
    const Result got = co_await peer.receive(buffer);
    if (!got) co_return;
    co_await peer.send(buffer);
  }
}

Task<> time_wakings(Worker& worker) {
  co_await await_server(worker);
  Connection peer = co_await worker.connect("192.0.2.1", kPort);
  const Buffer buffer = worker.buffer(64);
  std::vector<Duration> trips(kWakings);
  for (Duration& trip : trips) {
    co_await worker.sleep(kPause);
    const Instant start = worker.now();
    const Operation answer = peer.receive(buffer);
    (co_await peer.send(buffer)).check();
    (co_await answer).check();
    trip = worker.now() - start;
  }
  print_median(trips);
}

constexpr ConnectionOptions kInbox{.inbox = {.message_bytes = 64}};
// The depths of manaq-perf.
constexpr ConnectionOptions kDeepInbox{.queues = {.max_send_wr = 256, .max_recv_wr = 512},
                                       .inbox = kInbox.inbox};
constexpr ConnectionOptions kSharing{.inbox = {.message_bytes = 4096, .shared_receives = 256}};

Task<> echo_messages(Worker& worker) {
  Listener listener = worker.listen(kPort);
  Connection peer = co_await listener.accept(kInbox);
  while (const InboxMessage message = co_await peer.next_message())
    co_await peer.send(message.buffer);
}

// With manaq-perf's clock.
Task<> time_round_trips(Worker& worker) {
  co_await await_server(worker);
  Connection peer = co_await worker.connect("192.0.2.1", kPort, kInbox);
  const Buffer request = worker.buffer(64);
  std::vector<Duration> trips(500'000);
  for (Duration& trip : trips) {
    const app::Ticks start = app::now();
    (co_await peer.send(request)).check();
    (co_await peer.next_message()).check();
    trip = Duration(app::to_nanoseconds(app::now() - start) / 2);
  }
  print_median(trips);
}

Task<> take_messages(Worker& worker) {
  Listener listener = worker.listen(kPort);
  Connection peer = co_await listener.accept(kDeepInbox);
  while (const InboxMessage message = co_await peer.next_message()) {
  }
}

Task<> send_bursts(Connection& peer, Buffer message, std::uint64_t count) {
  constexpr std::uint64_t kBurst = 32;
  for (; count >= kBurst; count -= kBurst) {
    for (std::uint64_t i = 1; i < kBurst; ++i) peer.send(message).detach();
    (co_await peer.send(message)).check();
  }
}

Task<> time_stream(Worker& worker) {
  constexpr std::uint64_t kTasks = 16;
  constexpr std::uint64_t kEach = 1 << 19;
  co_await await_server(worker);
  Connection peer = co_await worker.connect("192.0.2.1", kPort, kDeepInbox);
  std::vector<Task<>> tasks;
  while (tasks.size() < kTasks) tasks.push_back(send_bursts(peer, worker.buffer(64), kEach));
  const Instant start = worker.now();
  co_await all(std::move(tasks));
  fmt::print("{{\"mmsg_s\": {}}}\n", kTasks * kEach / ((worker.now() - start) / 1.0us));
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<std::size_t>(getpagesize());
}

Task<> greet_and_stay(Worker& worker) {
  std::vector<Connection> kept;
  for (Listener listener = worker.listen(kPort);;) {
    kept.push_back(co_await listener.accept(kSharing));
    kept.back().send({}).detach();
  }
}

// Each has carried a message both ways. The first brings the pool and the connection manager.
Task<> weigh_connections(Worker& worker, std::size_t count) {
  co_await await_server(worker);
  std::vector<Connection> kept;
  std::size_t before = 0;
  while (kept.size() <= count) {
    kept.push_back(co_await worker.connect("192.0.2.1", kPort, kSharing));
    (co_await kept.back().next_message()).check();
    (co_await kept.back().send({})).check();
    if (kept.size() == 1) before = resident_bytes();
  }
  fmt::print("{{\"bytes\": {}}}\n", (resident_bytes() - before) / count);
}

int time_tcp_wakings() {
  sockaddr_in address{
      .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t bytes = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, generic, bytes) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, generic, &bytes) != 0 || connect(client, generic, bytes) != 0)
    return 1;
  std::array<char, 64> message{};
  const auto passes = [&](auto call, int socket) {
    return call(socket, message.data(), message.size()) == 64;
  };
  const Server server([&] {
    for (const int peer = accept(listener, nullptr, nullptr);
         passes(read, peer) && passes(write, peer);) {
    }
    return 0;
  });
  std::vector<Duration> trips(kWakings);
  for (Duration& trip : trips) {
    std::this_thread::sleep_for(kPause);
    const Instant start = std::chrono::steady_clock::now();
    if (!passes(write, client) || !passes(read, client)) return 1;
    trip = std::chrono::steady_clock::now() - start;
  }
  print_median(trips);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "connect") {
    return run_two_ends(
        serve, [&](Worker& worker) { return time_connections(worker, std::stoul(words[1])); });
  }
  if (words.size() == 2 && words[0] == "idle") {
    return run_two_ends(greet_and_stay, [&](Worker& worker) {
      return weigh_connections(worker, std::stoul(words[1]));
    });
  }
  if (words == std::vector<std::string>{"latency"})
    return run_two_ends(echo_messages, time_round_trips);
  if (words == std::vector<std::string>{"rate"}) return run_two_ends(take_messages, time_stream);
  if (words == std::vector<std::string>{"wake"}) return run_two_ends(echo, time_wakings);
  if (words == std::vector<std::string>{"wake-tcp"}) return time_tcp_wakings();
  if (!words.empty() && words[0] == "loopback") {
    Runtime runtime(argc, argv);
    return loopback(runtime);
  }
  fmt::print(stderr,
             "usage: workers_bench loopback [--set KEY=VALUE] | connect COUNT | idle COUNT | "
             "latency | rate | wake | wake-tcp\n");
  return 2;
}
