#include <algorithm>
#include <deque>
#include <random>

#include "async/fixture.hpp"
#include "driver/objects/device.hpp"

namespace manaq::test {
namespace {

// Counts each operation's completions.
class Ledger {
 public:
  void watch(const Operation& operation) {
    operation.then([&entry = entries_.emplace_back()](const Result& result) {
      ++entry.completions;
      entry.status = result.status;
    });
  }
  [[nodiscard]] bool each_once() const {
    return std::ranges::all_of(entries_, [](const Entry& entry) { return entry.completions == 1; });
  }
  [[nodiscard]] std::size_t count(Status status) const {
    return std::ranges::count(entries_, status, &Entry::status);
  }

 private:
  struct Entry {
    int completions = 0;
    std::optional<Status> status;
  };
  std::deque<Entry> entries_;
};

// Ten of each kind: some with the device, and some waiting for room.
void burden(Connected& rig, Ledger& ledger) {
  for (int i = 0; i < 10; ++i) {
    ledger.watch(rig.client.send(rig.a().buffer(100)));
    ledger.watch(rig.client.receive(rig.a().buffer(100)));
  }
  rig.pass(100us);
}

constexpr ConnectionOptions kShallow{.queues = {.max_send_wr = 4, .max_recv_wr = 4}};

TEST_P(OnEachProfile, ClosingCompletesEachOperationOnceAndTellsThePeer) {
  Ledger ledger;
  Connected rig(kShallow, with_profile(GetParam()));
  burden(rig, ledger);
  rig.client.close();
  ledger.watch(rig.client.send({}));
  rig.run(rig.a(), rig.client.closed());
  EXPECT_TRUE(ledger.each_once());
  EXPECT_EQ(ledger.count(Status::closed), 21);
  EXPECT_EQ(rig.run(rig.client.receive({})).status, Status::closed);

  rig.run(rig.b(), rig.server.closed());
  EXPECT_THAT(rig.server.why_closed(), testing::HasSubstr("has disconnected"));
  EXPECT_EQ(live(rig.a()), Counters{});
  EXPECT_EQ(live(rig.b()), Counters{});
}

TEST(Closing, AMessageThatWasSentIsReceivedThoughItsSenderClosesAtOnce) {
  Connected rig;
  const Buffer inbox = rig.b().buffer(8);
  const Operation got = rig.server.receive(inbox);
  rig.run(rig.a(), [](Connection peer) -> Task<> {
    (co_await peer.send(text_buffer(peer.worker(), "last"))).check();
  }(std::move(rig.client)));
  EXPECT_EQ(inbox.first(rig.run(got).check()).text(), "last");
}

TEST(Closing, TheEndOfTheRuntimeCompletesAllAndItsHandlesOutliveIt) {
  Ledger ledger;
  Connected rig(kShallow);
  burden(rig, ledger);
  const Buffer buffer = text_buffer(rig.a(), "still mine");
  const Buffer exposed = rig.run(rig.a(), rig.a().expose(64));
  const Operation kept = rig.client.receive(buffer);
  const Listener listener = rig.a().listen(1);
  bool cancelled = false;
  rig.a().spawn([](Worker& worker, bool& noted) -> Task<> {
    try {
      co_await worker.sleep(1h);
    } catch (const Error& error) {
      noted = error.code() == std::errc::operation_canceled;
      throw;
    }
  }(rig.a(), cancelled));

  rig.runtime_a.reset();
  EXPECT_TRUE(ledger.each_once());
  EXPECT_TRUE(cancelled);
  EXPECT_EQ(kept.result().status, Status::closed);
  EXPECT_EQ(buffer.text(), "still mine");
  EXPECT_EQ(rig.client.why_closed(), "its worker has stopped");
  EXPECT_THAT(error_text([&] { rig.client.send({}).detach(); }), testing::HasSubstr("is gone"));
  rig.run(rig.b(), rig.server.closed());
}

void post_for_ever(Connection& peer) {
  peer.receive({}).then([&peer](const Result&) { post_for_ever(peer); });
}

TEST(Closing, WhatIgnoresTheStopIsEndedInTheEnd) {
  Connected rig;
  const auto alive = std::make_shared<int>();
  post_for_ever(rig.client);
  rig.a().spawn([](Connection& peer, std::shared_ptr<int>) -> Task<> {
    for (;;) co_await peer.receive({});
  }(rig.client, alive));
  rig.a().spawn([](Worker& worker, std::shared_ptr<int>) -> Task<> {
    const auto nothing = [] {};
    for (;;) {
      try {
        co_await worker.offload(nothing);
      } catch (const Error&) {
        continue;
      }
    }
  }(rig.a(), alive));
  rig.runtime_a.reset();
  EXPECT_EQ(alive.use_count(), 1);
}

TEST(Closing, ATaskThatAwaitsTheEndGetsItHoweverSlowTheLoop) {
  Connected rig;
  bool ended = false;
  rig.a().spawn([](Connection& peer, bool& noted) -> Task<> {
    co_await peer.closed();
    noted = true;
  }(rig.client, ended));
  rig.runtime_a->stop();
  for (int turns = 0; turns < 100; ++turns, rig.rig.now += 3s) rig.step();
  EXPECT_TRUE(ended);
}

TEST(Closing, ALostDeviceCompletesAllAndFailsListeners) {
  Ledger ledger;
  Connected rig(kShallow);
  burden(rig, ledger);
  Listener listener = rig.a().listen(1);
  rig.run(rig.a(), listener.local());
  driver_of(rig.a().device())->health().give_up("the test says so");
  rig.run(rig.a(), rig.client.closed());
  EXPECT_TRUE(ledger.each_once());
  EXPECT_EQ(ledger.count(Status::ok), 0);
  EXPECT_THROW(rig.run(rig.a(), listener.accept()), Error);
  EXPECT_THROW(rig.run(rig.a(), rig.a().connect({address_of(2), 1})), Error);
}

// Two ends do random things on a lossy wire, and something closes at a random moment.
class Brawl {
 public:
  explicit Brawl(std::uint64_t seed)
      : random_(seed),
        rig_({.queues = {.max_send_wr = 1 + pick(8), .max_recv_wr = 1 + pick(8)}},
             {.adapter = {.profile = static_cast<Profile>(pick(3))}}) {
    rig_.rig.meddler = [this](const Host&, const Frame& frame) {
      return std::vector<Frame>(pick(50) == 0 ? pick(2) * 2 : 1, frame);
    };
  }

  void play() {
    for (std::uint32_t moves = pick(200); moves != 0; --moves) move(sides_[pick(2)]);
    end();
    ASSERT_TRUE(rig_.run_until([&] { return ledger_.each_once(); }));
    rig_.pass(10ms);
    EXPECT_TRUE(ledger_.each_once());
    for (const auto& [buffer, text] : handed_back_) EXPECT_EQ(buffer.text(), text);
  }

 private:
  struct Side {
    Connection& end;
    std::uint32_t sent = 0;
    std::optional<std::uint32_t> last_received = {};
  };

  std::uint32_t pick(std::uint32_t choices) {
    return static_cast<std::uint32_t>(random_() % choices);
  }

  void move(Side& side) {
    Worker& worker = side.end.worker();
    const std::uint32_t choice = pick(100);
    if (choice < 25) {
      const std::string text(pick(3000), static_cast<char>('a' + side.sent % 26));
      latest_ = side.end.send(text_buffer(worker, text), {.immediate = side.sent++});
      ledger_.watch(*latest_);
    } else if (choice < 50) {
      receive(side);
    } else if (choice == 50 && latest_) {
      pick(2) == 0 ? latest_->cancel() : latest_->within(pick(50) * 1us).detach();
    } else {
      rig_.pass(pick(20) * 1us);
    }
  }

  void receive(Side& side) {
    const Buffer buffer = side.end.worker().buffer(3000);
    latest_ = side.end.receive(buffer);
    ++receives_;
    latest_->then([this, &side, buffer](const Result& got) {
      --receives_;
      handed_back_.emplace_back(buffer, buffer.text());
      if (!got) return;
      EXPECT_GT(got.immediate, side.last_received);
      side.last_received = got.immediate;
      EXPECT_EQ(buffer.first(got.bytes).text(),
                std::string(got.bytes, static_cast<char>('a' + *got.immediate % 26)));
    });
  }

  void end() {
    switch (pick(5)) {
      case 0: rig_.client.close(); break;
      case 1: std::ignore = Connection(std::move(rig_.server)); break;
      case 2: rig_.runtime_a->stop(); break;
      case 3: rig_.runtime_b.reset(); break;
      default: rig_.client.close(), rig_.server.close();
    }
    rig_.pass(pick(100) * 1us);
    rig_.client.close();  // its peer's last word may have been lost
    ASSERT_TRUE(rig_.run_until([&] { return receives_ == 0; }));
  }

  std::mt19937 random_;
  Ledger ledger_;
  int receives_ = 0;
  Connected rig_;
  std::vector<std::pair<Buffer, std::string>> handed_back_;
  std::array<Side, 2> sides_{{{rig_.client}, {rig_.server}}};
  std::optional<Operation> latest_;
};

TEST(Closing, AtARandomMomentLosesNothingAndDoublesNothing) {
  for (std::uint64_t seed = 1; seed <= (MANAQ_FAST_BUILD ? 150 : 25) && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Brawl(seed).play();
  }
}

}  // namespace
}  // namespace manaq::test
