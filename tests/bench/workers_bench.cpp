// Figures of the async API that manaq-perf does not give, as one line of JSON.
//   workers_bench loopback     each worker sends 64-byte messages to itself
//   workers_bench connect N    a process makes N connections to another
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <manaq/manaq.hpp>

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

Task<> time_connections(Worker& worker, std::size_t count) {
  std::vector<Connection> kept;
  while (!worker.device().link_up()) co_await worker.sleep(1ms);
  co_await worker.sleep(200ms);  // the server starts to listen
  const Instant start = worker.now();
  std::vector<Task<>> tasks;
  for (std::size_t i = 0; i < count; ++i) tasks.push_back(be_greeted(worker, kept));
  co_await all(std::move(tasks));
  fmt::print("{{\"ms\": {}}}\n", (worker.now() - start) / 1.0ms);
}

int connect(std::size_t count) {
  Config config;
  config.port.socket = fmt::format("manaq-bench-{}", getpid());
  const pid_t server = fork();
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return Runtime(config).on_each_worker(serve);
  }
  config.set("device.addresses", "192.0.2.2");
  const int status = Runtime(config).on_each_worker(
      [count](Worker& worker) { return time_connections(worker, count); });
  kill(server, SIGTERM);
  waitpid(server, nullptr, 0);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[0] == "connect") return connect(std::stoul(words[1]));
  if (!words.empty() && words[0] == "loopback") {
    Runtime runtime(argc, argv);
    return loopback(runtime);
  }
  fmt::print(stderr, "usage: workers_bench loopback [--set KEY=VALUE] | connect COUNT\n");
  return 2;
}
