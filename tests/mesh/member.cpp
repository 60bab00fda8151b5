#include "mesh/member.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <stdexcept>

namespace manaq::mesh {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kMostBytes = 64 << 10;
// A request waits for the CPU behind all others, and the connection manager allows it 8 s.
constexpr unsigned kMostConnecting = 3;
constexpr ConnectionOptions kOptions{
    .queues = {.max_send_wr = 4, .max_recv_wr = 4},
    // Any silence that counted would end the connection within 0.3 s.
    .ack_timeout = 13,
    .timeout = 2min};

Task<> echo(Connection peer, Buffer buffer) {
  for (;;) {
    const Result got = co_await peer.receive(buffer);
    if (!got) co_return;
    co_await peer.send(buffer.first(got.bytes));
  }
}

Task<> serve_echoes(Worker& worker) {
  Listener listener = worker.listen(kEchoPort);
  for (;;) worker.spawn(echo(co_await listener.accept(kOptions), worker.buffer(kMostBytes)));
}

class Member {
 public:
  Member(Worker& worker, unsigned number) : worker_(worker), number_(number) {}

  Task<Report> obey(Order order) {
    streaming_ = order.kind == Order::Kind::stream;
    report_ = {};
    order.members[number_] = false;
    std::vector<Task<>> tasks;
    for (unsigned other = 0; other < order.members.size(); ++other) {
      if (!order.members[other]) continue;
      if (order.kind == Order::Kind::exchange) tasks.push_back(exchange(other, order.bytes));
      if (order.kind == Order::Kind::stream) worker_.spawn(stream(other, order.bytes));
      if (order.kind == Order::Kind::await_loss)
        tasks.push_back(peers_.at(other).connection.closed());
      if (order.kind == Order::Kind::time) tasks.push_back(time(other));
    }
    if (order.kind == Order::Kind::fork && fork() == 0) {
      sleep(120);  // the leader ends it sooner
      _exit(0);
    }
    co_await all(std::move(tasks));
    for (const auto& [other, peer] : peers_) report_.open += peer.connection.is_open() ? 1 : 0;
    co_return report_;
  }

 private:
  struct Peer {
    Connection connection;
    Buffer sent;
    Buffer got;
    bool is_in_use = false;
  };

  // False if the connection has closed.
  Task<bool> round_trip(Peer& peer, std::uint32_t bytes) {
    const Buffer message = peer.sent.first(bytes);
    std::memset(message.bytes().data(), static_cast<int>(++messages_ + number_), bytes);
    const Operation answer = peer.connection.receive(peer.got);
    const Result sent = co_await peer.connection.send(message);
    const Result got = co_await answer;
    if (!sent || !got) co_return false;
    if (peer.got.first(got.bytes).text() != message.text())
      throw std::runtime_error("an echo differs");
    co_return true;
  }

  Task<> exchange(unsigned other, std::uint32_t bytes) {
    while (peers_.contains(other) && peers_.at(other).is_in_use) co_await worker_.sleep(1ms);
    if (!peers_.contains(other) || !peers_.at(other).connection.is_open()) {
      while (connecting_ == kMostConnecting) co_await connected_.wait();
      ++connecting_;
      Connection made = co_await connect_to(worker_, other, kEchoPort);
      --connecting_;
      connected_.notify_all();
      peers_.insert_or_assign(
          other, Peer{std::move(made), worker_.buffer(kMostBytes), worker_.buffer(kMostBytes)});
      ++report_.connected;
    }
    Peer& peer = peers_.at(other);
    const bool echoed = co_await round_trip(peer, bytes);
    if (!echoed)
      throw std::runtime_error(
          fmt::format("{} has lost {}: {}", number_, other, peer.connection.why_closed()));
  }

  Task<> stream(unsigned other, std::uint32_t bytes) {
    Peer& peer = peers_.at(other);
    for (peer.is_in_use = true; peer.is_in_use;) {
      const bool echoed = co_await round_trip(peer, bytes);
      peer.is_in_use = echoed && streaming_;
    }
  }

  Task<> time(unsigned other) {
    std::vector<Duration> trips(100'000);
    for (Duration& trip : trips) {
      const Instant start = worker_.now();
      co_await round_trip(peers_.at(other), 64);
      trip = worker_.now() - start;
    }
    std::ranges::sort(trips);
    report_.median_ns = trips[trips.size() / 2] / 2ns;
  }

  Worker& worker_;
  unsigned number_;
  std::map<unsigned, Peer> peers_;
  unsigned connecting_ = 0;
  Condition connected_{worker_};
  bool streaming_ = false;
  unsigned messages_ = 0;
  Report report_;
};

Task<> obey_leader(Worker& worker, Member& member) {
  worker.spawn(serve_echoes(worker));
  Listener listener = worker.listen(kOrderPort);
  Connection leader = co_await listener.accept();
  const Buffer buffer = worker.buffer(sizeof(Order));
  for (;;) {
    (co_await leader.receive(buffer)).check();
    Order order{};
    std::memcpy(&order, buffer.bytes().data(), sizeof order);
    const Report report = co_await member.obey(order);
    (co_await leader.send(buffer.assign(std::as_bytes(std::span(&report, 1))))).check();
  }
}

}  // namespace

IpAddress address_of(unsigned member) {
  return IpAddress::from_ipv4({192, 0, 2, static_cast<std::uint8_t>(member)});
}

Config config_of(const std::string& link, unsigned member) {
  return {.device = {.addresses = {address_of(member)}},
          .port = {.socket = link},
          .eal = {.telemetry = ""}};
}

Task<Connection> connect_to(Worker& worker, unsigned member, std::uint16_t port) {
  const Endpoint peer{address_of(member), port};
  for (;;) {
    try {
      co_return co_await worker.connect(peer, kOptions);
    } catch (const Error& error) {
      if (error.code() != std::errc::connection_refused &&
          error.code() != std::errc::host_unreachable)
        throw;
    }
    co_await worker.sleep(10ms);
  }
}

int run_member(const std::string& link, unsigned number) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Runtime runtime(config_of(link, number));
  Member member(runtime.worker(), number);
  return runtime.on_each_worker([&](Worker& worker) { return obey_leader(worker, member); });
}

}  // namespace manaq::mesh
