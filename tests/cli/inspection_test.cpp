#include "manaq/inspection.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>

#include "support/errors.hpp"
#include "support/rig.hpp"

namespace manaq::test {
namespace {

using inspect::WorkQueue;
using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::chrono_literals;

std::string field(const inspect::Fields& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &inspect::Field::name);
  if (found == fields.end()) return "(none)";
  const auto* number = std::get_if<std::uint64_t>(&found->value);
  return number != nullptr ? std::to_string(*number) : std::get<std::string>(found->value);
}

// One field of each entry, with a star on those that are pending.
std::vector<std::string> column(const inspect::Ring& ring, std::string_view name) {
  std::vector<std::string> cells;
  for (const auto& entry : ring.entries)
    cells.push_back(field(entry.fields, name) + (entry.pending ? "*" : ""));
  return cells;
}

std::string findings(const End& end) {
  std::string text;
  for (const std::string& finding : inspect::explain(end.qp).findings) text += finding;
  return text;
}

void move_to(End& end, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  end.qp.modify(attributes, IBV_QP_STATE);
}

struct Ends {
  explicit Ends(const QueuePairOptions& options = {}, const Config& config = {})
      : rig(config), a(rig.a, options), b(rig.b, options) {}

  void send(std::uint64_t wr_id, ibv_wr_opcode opcode = IBV_WR_SEND, std::uint32_t rkey_flips = 0) {
    const ibv_sge sge = a.memory.sge(0, 8);
    ASSERT_TRUE(
        a.qp.post_send({.wr_id = wr_id,
                        .sges = {&sge, 1},
                        .opcode = opcode,
                        .flags = IBV_SEND_SIGNALED,
                        .remote = {b.memory.remote().address, b.memory.rkey() ^ rkey_flips}}));
  }
  void receive(std::uint64_t wr_id) {
    const ibv_sge sge = b.memory.sge(0, 100);
    ASSERT_TRUE(b.qp.post_recv({.wr_id = wr_id, .sges = {&sge, 1}}));
  }
  void run_for(Time time) {
    EXPECT_FALSE(rig.run_until([] { return false; }, time, time / 50));
  }

  Rig rig;
  End a;
  End b;
};

TEST(Dump, ShowsWhatWasPostedAndHowFarItHasCome) {
  Ends ends;
  connect(ends.a, ends.b, {.psn = 100});
  EXPECT_TRUE(inspect::dump(ends.a.qp, WorkQueue::send, 8).last_doorbell.empty());
  ends.send(1, IBV_WR_RDMA_WRITE);
  ends.rig.settle();
  EXPECT_THAT(column(inspect::dump(ends.a.cq, 8), "psn"), ElementsAre("100*"));
  ends.a.completions();
  ends.send(2, IBV_WR_RDMA_READ);
  ends.send(3);

  const inspect::Ring ring = inspect::dump(ends.a.qp, WorkQueue::send, 8);
  EXPECT_THAT(column(ring, "opcode"), ElementsAre("write", "read*", "send*"));
  EXPECT_THAT(column(ring, "psn"), ElementsAre("100", "101*", "102*"));
  EXPECT_THAT(column(ring, "sge0_length"), ElementsAre("8", "(none)*", "8*"));
  EXPECT_EQ(field(ring.entries[0].fields, "remote_address"),
            fmt::format("{:#x}", ends.b.memory.remote().address));
  EXPECT_EQ(std::pair(ring.consumer, ring.producer), std::pair(64UL, 192UL));
  EXPECT_EQ(field(ring.last_doorbell, "tail"), "192");
  EXPECT_THAT(column(inspect::dump(ends.a.qp, WorkQueue::send, 1), "wr_id"), ElementsAre("2*"));
  EXPECT_THAT(column(inspect::dump(ends.a.qp, WorkQueue::read, 8), "psn"), ElementsAre("101*"));
  EXPECT_THAT(error_text([&] { return inspect::dump(ends.a.qp, WorkQueue::memory, 8); }),
              HasSubstr("no memory queue"));
}

TEST(Dump, FollowsRingsThatHaveWrapped) {
  for (const Want fixed : {Want::no, Want::required}) {
    Ends ends({.max_send_wr = 3, .max_recv_wr = 3, .fixed_wqes = fixed});
    connect(ends.a, ends.b);
    const std::uint32_t count = 3 * ends.b.cq.entries() + 1;
    for (std::uint64_t i = 1; i <= count; ++i) {
      ends.receive(i);
      ends.send(i);
      ends.rig.settle();
      ASSERT_EQ(ends.a.completions().size() + ends.b.completions().size(), 2U);
      const inspect::Ring ring = inspect::dump(ends.a.qp, WorkQueue::send, 1000);
      ASSERT_GE(ring.entries.size(), std::min<std::size_t>(i, 3));
      for (const auto& entry : ring.entries)
        ASSERT_EQ(field(entry.fields, "wr_id"), field(entry.fields, "sequence"));
    }
    const inspect::Ring cq = inspect::dump(ends.b.cq, 2);
    EXPECT_EQ(cq.producer, count);
    EXPECT_THAT(column(cq, "length"), ElementsAre("8", "8"));
    ends.b.cq.arm();
    EXPECT_EQ(field(inspect::dump(ends.b.cq, 0).last_doorbell, "index"), std::to_string(count));
  }
}

TEST(Dump, LeavesOutRequestsThatAFailedQpNeverWrote) {
  Ends ends;
  connect(ends.a, ends.b);
  ends.receive(1);
  move_to(ends.b, IBV_QPS_ERR);
  ends.receive(2);
  EXPECT_THAT(column(inspect::dump(ends.b.qp, WorkQueue::receive, 8), "wr_id"), ElementsAre("1*"));
  EXPECT_THAT(findings(ends.b), HasSubstr("told to be"));
}

class Explain : public testing::TestWithParam<Want> {
 protected:
  Ends ends{{.out_of_order = GetParam()}};
};
INSTANTIATE_TEST_SUITE_P(Order, Explain, testing::Values(Want::no, Want::required));

TEST_P(Explain, FollowsAMessageFromItsRnrToItsPoll) {
  EXPECT_THAT(findings(ends.a), HasSubstr("waits to be connected"));
  connect(ends.a, ends.b);
  ends.send(1);
  ends.run_for(100us);
  EXPECT_THAT(findings(ends.a), HasSubstr("to post a receive"));
  EXPECT_THAT(findings(ends.b), HasSubstr("refused with RNR"));
  EXPECT_GT(inspect::counters(ends.rig.a.device, ends.a.qp.number())["requester_rnr_naks"], 0U);
  ends.receive(1);
  ends.run_for(1ms);
  EXPECT_EQ(findings(ends.a), "Sends are done, and wait for a poll of the send CQ.");
  EXPECT_EQ(findings(ends.b), "1 message arrived, waiting for a poll of the receive CQ.");
  ends.a.completions();
  EXPECT_THAT(findings(ends.a), HasSubstr("idle"));
}

TEST_P(Explain, FollowsASilentPeerToTheFailure) {
  connect(ends.a, ends.b, {.psn = 7, .timeout = 10, .retry_cnt = 3});
  inspect::set_faults(ends.rig.a.device, {.loss = 1});
  ends.send(1);
  ends.run_for(6ms);
  EXPECT_THAT(findings(ends.a), HasSubstr("to acknowledge PSN 7, with 1 packet in flight"));
  EXPECT_THAT(findings(ends.a), HasSubstr("1 of 3 retries are used, 4.19 ms apart"));
  ends.run_for(100ms);
  for (int polled = 0; polled < 2; ++polled, ends.a.completions())
    EXPECT_THAT(findings(ends.a), HasSubstr("a send failed: transport retry counter exceeded"));
}

TEST_P(Explain, NamesABadKeyAtBothEnds) {
  connect(ends.a, ends.b);
  ends.send(1, IBV_WR_RDMA_WRITE, 1);
  ends.rig.settle();
  EXPECT_THAT(findings(ends.a), HasSubstr("the peer refused the rkey"));
  EXPECT_THAT(findings(ends.b), HasSubstr("the peer used an rkey that is not valid here"));
  move_to(ends.b, IBV_QPS_RESET);
  EXPECT_THAT(findings(ends.b), HasSubstr("in RESET"));
}

TEST(Explanation, NamesThePsnThatTheEndsDisagreeOn) {
  Ends ends;
  ends.a.qp.connect({address_of(2), ends.b.qp.number()}, {.psn = 50});
  ends.b.qp.connect({address_of(1), ends.a.qp.number(), 40});
  ends.send(1);
  ends.rig.settle();
  EXPECT_THAT(findings(ends.b), HasSubstr("waits for PSN 40"));
}

TEST(Explanation, NamesWhyADatagramWasDropped) {
  Ends ends({.type = IBV_QPT_UD});
  ends.a.qp.activate(1);
  ends.b.qp.activate(1);
  const AddressHandle way(ends.rig.a.device, address_of(2));
  ASSERT_TRUE(ends.a.qp.post_send({.to = way.to(ends.b.qp.number(), 2)}));
  ends.rig.settle();
  EXPECT_THAT(findings(ends.b), HasSubstr("its Q_Key"));
  EXPECT_EQ(inspect::counters(ends.rig.b.device, ends.b.qp.number())["drop_qkey"], 1U);
}

TEST(Inspection, ALesserDeviceGivesWhatTheDriverKnowsAndRefusesTheRest) {
  Ends ends({}, {.adapter = {.profile = Profile::azure}});
  Device& device = ends.rig.a.device;
  connect(ends.a, ends.b);
  ends.send(1, IBV_WR_RDMA_WRITE, 1);
  EXPECT_THAT(findings(ends.a), HasSubstr("waits for the peer to answer 1 send"));
  ends.rig.settle();
  EXPECT_THAT(findings(ends.a), HasSubstr("the peer refused the rkey"));
  EXPECT_EQ(inspect::counters(device, ends.a.qp.number()).size(), 5U);
  EXPECT_THAT(
      error_text([&] { inspect::set_faults(device, {}); }, std::errc::operation_not_supported),
      HasSubstr("`full` profile"));
  EXPECT_THAT(
      error_text([&] { inspect::start_capture(device, "x"); }, std::errc::operation_not_supported),
      HasSubstr("`full` profile"));
}

TEST(Inspection, BadSwitchesChangeNothing) {
  Ends ends;
  Device& device = ends.rig.a.device;
  EXPECT_THAT(error_text([&] { inspect::set_faults(device, {.loss = 1, .corrupt = NAN}); }),
              HasSubstr("nan is not from 0 to 1"));
  EXPECT_THAT(error_text([&] { inspect::stop_capture(device); }, std::errc::no_such_process),
              HasSubstr("none is running"));
  EXPECT_THAT(error_text([&] { inspect::start_capture(device, "/dev/null/x"); },
                         std::errc::not_a_directory),
              HasSubstr("Not a directory"));
  connect(ends.a, ends.b);
  ends.send(1, IBV_WR_RDMA_WRITE);
  ends.rig.settle();
  EXPECT_EQ(ends.a.completions().size(), 1U);
}

}  // namespace
}  // namespace manaq::test
