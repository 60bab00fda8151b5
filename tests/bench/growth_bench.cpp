// Jobs of any size, in steps that growth.py times. A job prints an empty line when it is ready for
// its next step, and takes that when it has read one.
//   growth_bench qps COUNT                            creates and connects them; destroys them
//   growth_bench server                               listens, and greets each connection
//   growth_bench connections ADDRESS COUNT            opens them; closes them
//   growth_bench target HOSTS SUBSYSTEMS NAMESPACES   starts; reloads
//   growth_bench hosts ADDRESS COUNT NAMESPACES       connects, lists and reads; disconnects
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <manaq/manaq.hpp>
#include <manaq/nvmf_initiator.hpp>
#include <manaq/nvmf_target.hpp>

namespace {

using namespace manaq;
using Words = std::vector<std::string>;

constexpr std::uint16_t kPort = 7471;
constexpr std::uint32_t kBlockBytes = 4096;
// A target lets one address have only so many queues that have yet to connect.
constexpr std::size_t kAtOnce = 32;

Task<> await_next_step(Worker& worker) {
  char line = '\n';
  if (write(STDOUT_FILENO, &line, 1) == 1) co_await worker.ready(STDIN_FILENO, POLLIN);
  if (read(STDIN_FILENO, &line, 1) != 1) throw std::runtime_error("its input has ended");
}

using Job = std::function<Task<>(std::size_t)>;

Task<> take_in_turn(std::size_t& next, std::size_t count, const Job& job) {
  while (next < count) co_await job(next++);
}

// Runs `job` for each number below `count`.
Task<> for_all(std::size_t count, std::size_t at_once, const Job& job) {
  std::size_t next = 0;
  std::vector<Task<>> tasks;
  while (tasks.size() < at_once) tasks.push_back(take_in_turn(next, count, job));
  co_await all(std::move(tasks));
}

Task<> make_queue_pairs(Worker& worker, std::size_t count) {
  const Device& device = worker.device();
  CompletionQueue cq(Context(device), device.limits().max_cqe);
  std::vector<QueuePair> qps;
  co_await await_next_step(worker);
  while (qps.size() < count) {
    QueuePair& qp = qps.emplace_back(worker.domain(), cq, cq, QueuePairOptions{});
    qp.connect({.address = device.addresses().front(), .qpn = qp.number()});
  }
  co_await await_next_step(worker);
  qps.clear();
  co_await await_next_step(worker);
}

Task<> greet(Connection peer) {
  co_await peer.send({});
  co_await peer.closed();
}

Task<> greet_all(Worker& worker, Listener listener) {
  for (;;) worker.spawn(greet(co_await listener.accept()));
}

Task<> serve(Worker& worker) {
  Listener listener = worker.listen(kPort);
  co_await listener.local();
  worker.spawn(greet_all(worker, std::move(listener)));
  co_await await_next_step(worker);
}

Task<> be_greeted(Worker& worker, Endpoint server, std::optional<Connection>& connection) {
  connection = co_await worker.connect(server);
  (co_await connection->receive({})).check();
}

Task<> hang_up(Connection& connection) {
  connection.close();
  co_await connection.closed();
}

Task<> make_connections(Worker& worker, Endpoint server, std::size_t count) {
  std::vector<std::optional<Connection>> connections(count);
  const Job open = [&](std::size_t i) { return be_greeted(worker, server, connections[i]); };
  const Job close = [&](std::size_t i) { return hang_up(*connections[i]); };
  co_await await_next_step(worker);
  co_await for_all(count, kAtOnce, open);
  co_await await_next_step(worker);
  co_await for_all(count, count, close);
  co_await await_next_step(worker);
}

std::string nqn_of(std::string_view kind, std::size_t number) {
  return fmt::format("nqn.2026-01.com.example:{}-{:06}", kind, number);
}

// Each subsystem names all the hosts. The reload makes every namespace read-only.
Task<> be_target(Runtime& runtime, std::size_t hosts, std::size_t subsystems,
                 std::size_t namespaces) {
  nvmf::SubsystemConfig subsystem;
  subsystem.namespaces.assign(namespaces, {.bytes = kBlockBytes});
  subsystem.hosts.emplace();
  for (std::size_t i = 0; i < hosts; ++i) subsystem.hosts->push_back(nqn_of("host", i));
  nvmf::TargetConfig config{.max_queues = 30'000};
  for (std::size_t i = 0; i < subsystems; ++i)
    config.subsystems.emplace_back(subsystem).nqn = nqn_of("disks", i);
  std::vector<nvmf::SubsystemConfig> changed = config.subsystems;
  for (nvmf::SubsystemConfig& one : changed) {
    for (nvmf::NamespaceConfig& space : one.namespaces) space.read_only = true;
  }

  co_await await_next_step(runtime.worker());
  nvmf::Target target(runtime, config);
  co_await target.start();
  co_await await_next_step(runtime.worker());
  co_await target.reload(std::move(changed));
  co_await await_next_step(runtime.worker());
}

Task<> be_host(Worker& worker, Endpoint target, std::size_t number, std::size_t namespaces,
               std::optional<nvmf::Initiator>& initiator) {
  // Keep-alives would add work that depends on how long the job takes.
  const nvmf::InitiatorOptions options{
      .host_nqn = nqn_of("host", number), .queue_depth = 8, .keep_alive = std::chrono::hours(1)};
  initiator = co_await nvmf::Initiator::connect(worker, target, nqn_of("disks", 0), options);
  if (initiator->subsystem().namespaces.size() != namespaces)
    throw std::runtime_error("the target has another number of namespaces");
  co_await initiator->read(1, 0, worker.buffer(kBlockBytes));
}

Task<> be_hosts(Worker& worker, Endpoint target, std::size_t count, std::size_t namespaces) {
  std::vector<std::optional<nvmf::Initiator>> hosts(count);
  const Job come = [&](std::size_t i) { return be_host(worker, target, i, namespaces, hosts[i]); };
  const Job go = [&](std::size_t i) { return hosts[i]->disconnect(); };
  co_await await_next_step(worker);
  co_await for_all(count, kAtOnce, come);
  co_await await_next_step(worker);
  co_await for_all(count, count, go);
  co_await await_next_step(worker);
}

Task<> job_of(Runtime& runtime) {
  const Words& words = runtime.arguments();
  const auto is = [&](std::string_view name, std::size_t arguments) {
    return words.size() == 1 + arguments && words[0] == name;
  };
  const auto number = [&](std::size_t i) { return std::stoul(words[i]); };
  const auto peer = [&](std::uint16_t port) { return Endpoint{IpAddress::parse(words[1]), port}; };
  Worker& worker = runtime.worker();
  if (is("qps", 1)) return make_queue_pairs(worker, number(1));
  if (is("server", 0)) return serve(worker);
  if (is("connections", 2)) return make_connections(worker, peer(kPort), number(2));
  if (is("target", 3)) return be_target(runtime, number(1), number(2), number(3));
  if (is("hosts", 3)) return be_hosts(worker, peer(nvmf::kDefaultPort), number(2), number(3));
  throw std::runtime_error("there is no such job; the top of growth_bench.cpp lists them");
}

}  // namespace

int main(int argc, char** argv) {
  Runtime runtime(argc, argv);
  return runtime.on_each_worker([&](Worker&) { return job_of(runtime); });
}
