// A Runtime, and storage on it, while the host takes its device away and gives it back.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <list>
#include <random>
#include <thread>

#include "manaq/nvmf_initiator.hpp"
#include "manaq/nvmf_target.hpp"
#include "softnic/server/served.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t kPort = 7471;

struct Upset {
  const char* action;
  const char* undoing;
  const char* reason;
};
constexpr std::array kUpsets{Upset{"suspend", "resume", "the host has suspended RDMA"},
                             Upset{"reset", "", "it asked to be reset"},
                             Upset{"remove", "add", "it is gone"}};

// One runtime on a served function, and one with an adapter of its own on the same link. The test's
// thread polls them both.
class Recovery : public testing::Test {
 protected:
  void tell(const char* action) const { std::ofstream(fifo_) << action << '\n'; }

  bool poll_until(const std::function<bool()>& condition) {
    for (const Instant end = std::chrono::steady_clock::now() + 2min; !condition();) {
      if (std::chrono::steady_clock::now() > end) return false;
      bool busy = steady_.worker().poll();
      for (std::size_t index = 0; index < upset_.workers(); ++index)
        busy |= upset_.worker(index).poll();
      if (!busy) std::this_thread::sleep_for(50us);
    }
    return true;
  }

  template <class Value>
  Value finish(Worker& worker, Task<Value> task) {
    std::optional<Value> value;
    worker.spawn([](Task<Value> inner, std::optional<Value>& place) -> Task<> {
      place.emplace(co_await inner);
    }(std::move(task), value));
    if (!poll_until([&] { return value.has_value(); })) throw std::runtime_error("it hangs");
    return std::move(*value);
  }
  void finish(Worker& worker, Task<> task) {
    finish(worker, [](Task<> inner) -> Task<bool> {
      co_await inner;
      co_return true;
    }(std::move(task)));
  }
  Result finish(Worker& worker, Operation operation) {
    return finish(worker, [](Operation inner) -> Task<Result> {
      co_return co_await inner;
    }(std::move(operation)));
  }

  [[nodiscard]] bool hears(ibv_event_type type) {
    return poll_until([&] {
      const std::optional<Event> event = upset_.device().next_event();
      return event && event->type == type;
    });
  }

  // Its listener is back a moment after the device.
  static Task<Connection> connect(Worker& worker, IpAddress peer) {
    for (int attempt = 0;; ++attempt) {
      try {
        co_return co_await worker.connect({peer, kPort}, {.ack_timeout = 18});
      } catch (const Error&) {
        if (attempt == 2000) throw;
      }
      co_await worker.sleep(20ms);
    }
  }

  [[nodiscard]] Config upset_config() const {
    Config config = served_.config();
    config.workers.count = 3;
    return config;
  }
  [[nodiscard]] Config steady_config() const {
    return {.device = {.addresses = {IpAddress::parse("192.0.2.2")}},
            .port = {.socket = served_.link()},
            .workers = {.count = 1},
            .log = {LogLevel::off}};
  }

  void store_through_upsets(Runtime& target_side, Runtime& host_side);

  ScratchFolder folder_;
  std::string fifo_ = folder_.path() + "/control";
  Served served_{"--control " + fifo_};
  Runtime upset_{upset_config()};
  Runtime steady_{steady_config()};
};

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_F(Recovery, BuffersRegionsAndListenersWorkAgain) {
  Worker& server = upset_.worker(2);
  Worker& client = steady_.worker();
  const int event_fd = server.event_fd();
  Listener listener = server.listen(kPort);
  const Buffer inbox = server.buffer(64);
  const Buffer exposed = finish(server, server.expose(64));
  const auto region = MemoryRegion::allocate(server.domain(), 64, IBV_ACCESS_LOCAL_WRITE);
  const Buffer message = client.buffer(64);
  std::optional<std::ptrdiff_t> descriptors;
  Buffer large = inbox;

  for (std::size_t round = 0; round <= 2 * kUpsets.size(); ++round) {
    std::optional<Connection> accepted;
    server.spawn([](Listener& on, std::optional<Connection>& place) -> Task<> {
      place.emplace(co_await on.accept());
    }(listener, accepted));
    Connection caller = finish(client, connect(client, upset_.device().addresses()[0]));
    ASSERT_TRUE(poll_until([&] { return accepted.has_value(); }));
    const std::string text = fmt::format("round {}", round);
    for (const Payload& into : {Payload(inbox), Payload(large), Payload(region.sge(0, 64))}) {
      Operation received = accepted->receive(into);
      EXPECT_TRUE(finish(client, caller.send(message.assign(text))));
      EXPECT_TRUE(finish(server, std::move(received)));
    }
    EXPECT_TRUE(finish(client, caller.write(message.first(text.size()), exposed.remote())));
    for (const Buffer& buffer : {inbox, large, exposed})
      EXPECT_EQ(buffer.first(text.size()).text(), text);
    EXPECT_TRUE(
        std::ranges::equal(region.bytes().first(text.size()), message.bytes().first(text.size())));
    if (round == 2 * kUpsets.size()) break;

    const Upset& upset = kUpsets.at(round % kUpsets.size());
    Operation waiting = accepted->receive(inbox);
    tell(upset.action);
    EXPECT_EQ(finish(server, std::move(waiting)).status, Status::closed);
    EXPECT_HAS(accepted->why_closed(), fmt::format("the device is lost: {}", upset.reason));
    ASSERT_TRUE(hears(IBV_EVENT_DEVICE_FATAL));
    // The pool grows while there is no device.
    if (round == 0) large = server.buffer(8 << 20);
    tell(upset.undoing);
    ASSERT_TRUE(hears(IBV_EVENT_PORT_ACTIVE));
    EXPECT_EQ(server.event_fd(), event_fd);
    if (round == 1) descriptors = open_descriptors();
  }
  EXPECT_LT(open_descriptors(), descriptors.value() + 16) << "a lost device is let go of";
}

TEST_F(Recovery, AListenerMayBeMadeWhileTheDeviceIsAway) {
  Worker& server = upset_.worker(1);
  tell("remove");
  ASSERT_TRUE(hears(IBV_EVENT_DEVICE_FATAL));
  const auto try_to_connect = [](Worker& worker) -> Task<std::string> {
    try {
      co_await worker.connect("192.0.2.2", kPort);
    } catch (const Error& error) {
      co_return error.code() == std::errc::no_such_device ? error.what() : "another code";
    }
    co_return "connected";
  };
  EXPECT_HAS(finish(server, try_to_connect(server)), "the device is lost: it is gone");
  Listener listener = server.listen(0);
  for (int turn = 0; turn < 10; ++turn)
    poll_until([once = false]() mutable { return std::exchange(once, true); });
  tell("add");
  EXPECT_NE(finish(server, listener.local()).port, 0);
}

TEST_F(Recovery, AnIdleSocketClosesAndAnOldRecipientIsRefused) {
  Worker& sender = upset_.worker(0);
  Worker& receiver = steady_.worker();
  DatagramSocket inbox = finish(receiver, receiver.open_datagram_socket());
  const auto find = [&] {
    return finish(sender, sender.recipient(steady_.device().addresses()[0], inbox.number()));
  };
  const Recipient stale = find();
  const DatagramSocket idle = finish(sender, sender.open_datagram_socket());
  tell("reset");
  finish(sender, idle.closed());
  EXPECT_HAS(idle.why_closed(), "the device is lost");
  ASSERT_TRUE(hears(IBV_EVENT_DEVICE_FATAL));
  ASSERT_TRUE(hears(IBV_EVENT_PORT_ACTIVE));

  DatagramSocket socket = finish(sender, sender.open_datagram_socket());
  const Recipient fresh = find();
  const Buffer datagram = sender.buffer(8);
  EXPECT_EQ(finish(sender, socket.send(datagram, stale)).refusal, PostStatus::bad_destination);
  Operation received = inbox.receive(receiver.buffer(kGrhBytes + 8));
  receiver.poll();
  EXPECT_TRUE(finish(sender, socket.send(datagram, fresh)));
  EXPECT_TRUE(finish(receiver, std::move(received)));
}

// Writes its own blocks over and over, and reads each back.
struct Writer {
  static constexpr std::size_t kBytes = 16 << 10;
  static constexpr std::size_t kBlocks = 4;

  Task<> run(Worker& worker, nvmf::Initiator& host, std::size_t first_block, const bool& goes_on) {
    const Buffer out = co_await worker.expose(kBytes);
    const Buffer in = co_await worker.expose(kBytes);
    for (; goes_on || rounds < kBlocks; ++rounds) {
      const std::size_t block = rounds % kBlocks;
      fill(out.bytes(), static_cast<unsigned>(first_block << 20 | rounds));
      co_await host.write(1, (first_block + block) * kBytes, out);
      acknowledged.at(block) = out.text();
      co_await host.read(1, (first_block + block) * kBytes, in);
      EXPECT_TRUE(in.text() == out.text());
    }
    has_ended = true;
  }

  std::size_t rounds = 0;
  std::array<std::string, kBlocks> acknowledged;
  bool has_ended = false;
};

// An error in any task is thrown from a poll.
void Recovery::store_through_upsets(Runtime& target_side, Runtime& host_side) {
  const std::string image = folder_.path() + "/image";
  const std::string nqn = "nqn.2026-01.com.example:disk";
  nvmf::Target target(target_side,
                      {.subsystems = {{.nqn = nqn,
                                       .namespaces = {{.path = image, .bytes = 1 << 20}},
                                       .allow_any_host = true}}});
  const Endpoint local = finish(target_side.worker(), target.start());
  Worker& worker = host_side.worker();
  nvmf::Initiator host = finish(
      worker,
      nvmf::Initiator::connect(worker, {target_side.device().addresses()[0], local.port}, nqn));

  bool goes_on = true;
  std::array<Writer, 8> writers;
  for (std::size_t i = 0; i < writers.size(); ++i)
    worker.spawn(writers.at(i).run(worker, host, i * Writer::kBlocks, goes_on));
  // `expose` fails while the device is away, so every writer must have its buffers first.
  ASSERT_TRUE(poll_until([&] { return std::ranges::all_of(writers, &Writer::rounds); }));
  const auto makes_progress = [&] {
    const std::size_t rounds = writers[0].rounds;
    return poll_until([&] { return writers[0].rounds > rounds + 2; });
  };
  for (const Upset& upset : kUpsets) {
    ASSERT_TRUE(makes_progress());
    const std::uint64_t reconnects = host.reconnects();
    tell(upset.action);
    ASSERT_TRUE(hears(IBV_EVENT_DEVICE_FATAL));
    tell(upset.undoing);
    ASSERT_TRUE(poll_until([&] { return host.reconnects() > reconnects; })) << upset.action;
  }
  ASSERT_TRUE(makes_progress());
  goes_on = false;
  ASSERT_TRUE(poll_until([&] { return std::ranges::all_of(writers, &Writer::has_ended); }));
  finish(worker, host.flush(1));
  finish(worker, host.disconnect());
  finish(target_side.worker(), target.stop());

  std::ifstream stored(image, std::ios::binary);
  for (const Writer& writer : writers) {
    for (const std::string& wanted : writer.acknowledged) {
      std::string found(Writer::kBytes, '\0');
      stored.read(found.data(), std::ssize(found));
      EXPECT_TRUE(found == wanted);
    }
  }
}

TEST_F(Recovery, ATargetRidesThroughEachKindOfLoss) { store_through_upsets(upset_, steady_); }

TEST_F(Recovery, AnInitiatorRidesThroughEachKindOfLoss) { store_through_upsets(steady_, upset_); }

}  // namespace
}  // namespace manaq::test
