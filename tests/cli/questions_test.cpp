// The questions of an attached shell, against queues that their owner is using.
#include "eal/questions.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <map>
#include <thread>

#include "manaq/manaq.hpp"
#include "manaq/metrics.hpp"

namespace manaq::test {
namespace {

using testing::HasSubstr;
using Texts = std::map<std::string, std::string>;

// By key, with each page fetched and each text whole.
std::map<std::string, Texts> ask(eal::Question question, const std::string& parameters = {}) {
  eal::Conversation conversation;
  std::map<std::string, Texts> records;
  const auto* syntax = std::ranges::find(eal::kQuestions, question, &eal::QuestionSyntax::question);
  for (eal::Reply reply = conversation.ask(*syntax, parameters);;
       reply = conversation.ask(eal::kQuestions[0], {})) {
    for (const auto& [key, fields] : reply.page) {
      for (const auto& [name, value] : fields) {
        const auto* number = std::get_if<std::uint64_t>(&value);
        records[key][name.substr(0, name.find('/'))] +=
            number != nullptr ? std::to_string(*number) : std::get<std::string>(value);
      }
    }
    if (reply.more == 0) return records;
  }
}

// A queue pair that sends to itself.
struct Loop {
  Loop(const Device& device, const Context& context, const QueuePairOptions& options = {})
      : domain(device), cq(context, 64), qp(domain, cq, cq, options), own(device.addresses()[0]) {
    connect();
  }
  void connect() { qp.connect({own, qp.number()}); }
  void move_to(ibv_qp_state state) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    qp.modify(attributes, IBV_QP_STATE);
  }
  // Each has its wr_id for its immediate too.
  void post(std::uint32_t count) {
    for (std::uint32_t i = 0; i < count; ++i, ++next) {
      ASSERT_TRUE(qp.post_recv({.wr_id = next}));
      ASSERT_TRUE(qp.post_send({.wr_id = next,
                                .opcode = IBV_WR_SEND_WITH_IMM,
                                .flags = IBV_SEND_SIGNALED,
                                .imm_data = htobe32(next)}));
    }
  }
  void complete(std::size_t count, bool must_succeed = true) {
    std::array<ibv_wc, 4> done{};
    for (std::size_t left = 2 * count; left != 0;) {
      for (const ibv_wc& each : std::span(done).first(cq.poll(done))) {
        ASSERT_TRUE(each.status == IBV_WC_SUCCESS || !must_succeed) << describe(each);
        --left;
      }
    }
  }

  ProtectionDomain domain;
  CompletionQueue cq;
  QueuePair qp;
  IpAddress own;
  std::uint32_t next = 1;
};

class Questions : public testing::Test {
 protected:
  Device device{Config{.port = {.kind = PortKind::none}}};
};

// Returns how many pending sends it has seen.
std::size_t look_at_every_queue() {
  std::size_t pending = 0;
  for (const auto& [id, cq] : ask(eal::Question::completion_queues)) {
    EXPECT_EQ(cq.at("overflowed"), "0");
    ask(eal::Question::dump, "cq=" + id);
  }
  for (const auto& [number, row] : ask(eal::Question::queue_pairs)) {
    for (const char* queue : {"rq", "read", "mmq"})
      ask(eal::Question::dump, fmt::format("qp={},queue={},count=100", number, queue));
    for (int round = 0; round < 20; ++round) {
      auto dump = ask(eal::Question::dump, "qp=" + number);
      if (dump.contains("error") || dump["ring"]["moved"] == "1") continue;
      for (auto& [key, entry] : dump) {
        if (entry["pending"] != "1") continue;
        EXPECT_EQ(std::stoul(entry["imm"], nullptr, 16), std::stoul(entry["wr_id"]));
        ++pending;
      }
    }
    if (auto explained = ask(eal::Question::explain, "qp=" + number); explained.contains("error")) {
      EXPECT_THAT(explained["error"]["text"], HasSubstr("has none with that number"));
    }
  }
  return pending;
}

TEST_F(Questions, DisturbNoOwnerThatPostsResetsAndDestroys) {
  std::atomic<unsigned> lives = 0;
  const auto own = [&](const std::stop_token& stop, const QueuePairOptions& options) {
    for (const Context context(device); !stop.stop_requested(); ++lives) {
      Loop loop(device, context, options);
      for (int round = 0; round < 400 && !stop.stop_requested(); ++round) {
        loop.post(3);
        if (round % 8 == 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
        const bool fails = round % 200 == 100;
        if (fails) loop.move_to(IBV_QPS_ERR);
        loop.complete(3, !fails);
        if (fails) loop.move_to(IBV_QPS_RESET);
        if (fails) loop.connect();
      }
    }
  };
  const std::jthread plain(own, QueuePairOptions{.max_send_wr = 4, .max_recv_wr = 4});
  const std::jthread fixed(own, QueuePairOptions{.max_send_wr = 4, .memory_queue = Want::required});
  for (std::size_t pending = 0; (pending < 300 || lives < 12) && !HasFailure();) {
    pending += look_at_every_queue();
    EXPECT_FALSE(ask(eal::Question::faults, "seed=2").contains("error"));
    EXPECT_THAT(collect_metrics().text(), HasSubstr("manaq_metric_sources_failed 0"));
  }
}

TEST_F(Questions, FindTheThreadThatPollsAQueuePairThatAnotherMade) {
  const Context context(device);
  Loop loop(device, context);
  const std::string which = fmt::format("qp={}", loop.qp.number());
  Texts qp = ask(eal::Question::queue_pairs, which)["qp"];
  EXPECT_EQ(qp["thread"], std::to_string(gettid()));
  EXPECT_EQ(qp["polled"], "0");
  {
    const std::jthread poller([&](const std::stop_token& stop) {
      pthread_setname_np(pthread_self(), "a) \"b\"");
      for (std::array<ibv_wc, 1> done{}; !stop.stop_requested(); std::this_thread::yield())
        ASSERT_EQ(loop.cq.poll(done), 0U);
    });
    while (qp["polled"] != "1") qp = ask(eal::Question::queue_pairs, which)["qp"];
    EXPECT_NE(qp["thread"], std::to_string(gettid()));
    EXPECT_EQ(qp["thread_name"], "a) %22b%22");
  }
  EXPECT_THAT(ask(eal::Question::explain, which)["1"]["finding"], HasSubstr("Nobody has polled"));
  loop.post(1);
  loop.complete(1);
}

TEST_F(Questions, ThatAreBadChangeNothing) {
  const auto error = [](eal::Question question, const std::string& parameters) {
    return ask(question, parameters)["error"]["text"];
  };
  using enum eal::Question;
  EXPECT_THAT(error(faults, "loss=1,corrupt=nan"), HasSubstr("not a number from 0 to 1"));
  EXPECT_THAT(error(faults, "loss=1,los=1"), HasSubstr("no parameter %22los%22"));
  EXPECT_THAT(error(faults, "loss=1,loss=0"), HasSubstr("given twice"));
  EXPECT_THAT(error(faults, "loss=1,device=9"), HasSubstr("no such one"));
  EXPECT_EQ(ask(faults)["faults"]["loss"], "0");
  EXPECT_THAT(error(capture, "file=/x%4"), HasSubstr("two hexadecimal digits"));
  EXPECT_THAT(error(capture, "file=x"), HasSubstr("not absolute"));
  EXPECT_THAT(error(capture, "file=/dev/null"), HasSubstr("no regular file"));
  EXPECT_THAT(error(explain, ""), HasSubstr("names no qp"));
  EXPECT_THAT(error(dump, "7"), HasSubstr("NAME=VALUE"));
}

}  // namespace
}  // namespace manaq::test
