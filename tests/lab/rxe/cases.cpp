// manaq against Linux's rxe, with each as the requester. Standard input is a socket to verbs_peer.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <string>
#include <tuple>
#include <vector>

#include "common/command_line.hpp"
#include "common/program.hpp"
#include "lab/rxe/ends.hpp"

namespace manaq::lab {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kLastPsn = 0xFFFFFF;
constexpr std::uint32_t kGuardBytes = 64;
constexpr std::array kRcOpcodes{IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ};

struct Ends {
  explicit Ends(const Config& config) : lossy(config.faults.loss > 0), ours(config) {}

  bool lossy;
  ManaqEnd ours;
  RxeEnd theirs{STDIN_FILENO, ours};
};
Ends* ends = nullptr;  // NOLINT(*-avoid-non-const-global-variables): main's, for the fixtures

bool has_immediate(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool takes_receive(ibv_wr_opcode opcode) { return opcode == IBV_WR_SEND || has_immediate(opcode); }

ibv_wc next_completion(End& end) {
  const auto completion = end(Poll{20s});
  if (!completion) throw std::runtime_error("nothing completed");
  return *completion;
}

ibv_wc expect_completion(End& end, std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) {
  const ibv_wc completion = next_completion(end);
  EXPECT_EQ(completion.wr_id, id);
  EXPECT_EQ(completion.status, status) << ibv_wc_status_str(completion.status);
  return completion;
}

// It goes from, or to, the same offset at both ends.
struct Message {
  std::uint32_t id;  // also the seed of its bytes, and its immediate data
  ibv_wr_opcode opcode;
  Extent extent;

  [[nodiscard]] Extent guard() const { return {extent.offset + extent.length, kGuardBytes}; }
};

enum class Requester : std::uint8_t { manaq, rxe };

class Pair : public testing::TestWithParam<std::tuple<Requester, Family>> {
 protected:
  static bool we_request() { return std::get<Requester>(GetParam()) == Requester::manaq; }

  void connect(ibv_qp_type type, Connect options = {}, bool windows = false) {
    const Create create{type, std::get<Family>(GetParam()), windows};
    requester_card = requester(create);
    responder_card = responder(create);
    options.lossy = ends->lossy;
    options.peer = requester_card;
    responder(options);
    options.peer = responder_card;
    requester(options);
  }

  // Each starts at an odd address, and leaves room for a guard after the one before.
  Message message(ibv_wr_opcode opcode, std::uint32_t length) {
    static std::uint32_t messages = 0;
    if (free_ + length + kGuardBytes > kMemoryBytes) free_ = 1;
    const Message next{++messages, opcode, {free_, length}};
    free_ = (free_ + length + kGuardBytes) | 1;
    return next;
  }

  [[nodiscard]] Send request(const Message& message) const {
    return {.id = message.id,
            .opcode = message.opcode,
            .local = message.extent,
            .remote_address = responder_card.address + message.extent.offset,
            .rkey = responder_card.rkey,
            .immediate = htonl(message.id)};
  }

  End& source(const Message& one) { return one.opcode == IBV_WR_RDMA_READ ? responder : requester; }
  End& sink(const Message& one) { return one.opcode == IBV_WR_RDMA_READ ? requester : responder; }

  void fill(const Message& message) {
    source(message)(Fill{message.extent, message.id});
    sink(message)(Fill{message.guard(), ~message.id});
  }

  void post_receive(const Message& message) {
    if (takes_receive(message.opcode)) responder(Receive{message.id, message.extent});
  }

  static void expect_immediate(const ibv_wc& received, const Message& message) {
    const bool flagged = (received.wc_flags & IBV_WC_WITH_IMM) != 0;
    EXPECT_EQ(flagged, has_immediate(message.opcode));
    EXPECT_EQ(flagged ? ntohl(received.imm_data) : message.id, message.id);
  }

  void expect_delivered(const Message& message) {
    SCOPED_TRACE(testing::Message()
                 << "opcode " << message.opcode << ", " << message.extent.length << " bytes");
    expect_completion(requester, message.id);
    if (takes_receive(message.opcode)) {
      const ibv_wc received = expect_completion(responder, message.id);
      EXPECT_EQ(received.opcode, message.opcode == IBV_WR_RDMA_WRITE_WITH_IMM
                                     ? IBV_WC_RECV_RDMA_WITH_IMM
                                     : IBV_WC_RECV);
      EXPECT_EQ(received.byte_len, message.extent.length);
      expect_immediate(received, message);
    }
    EXPECT_EQ(sink(message)(Compare{message.extent, message.id}), message.extent.length);
    EXPECT_EQ(sink(message)(Compare{message.guard(), ~message.id}), kGuardBytes);
  }

  // All are in flight together.
  void transfer(const std::vector<Message>& messages) {
    for (const Message& message : messages) {
      fill(message);
      post_receive(message);
    }
    for (const Message& message : messages) requester(request(message));
    for (const Message& message : messages) expect_delivered(message);
  }

  // Sends it again if the link loses it. Returns the receiver's completion.
  static ibv_wc send_datagram(End& from, End& to, const Message& message) {
    const auto [offset, length] = message.extent;
    const auto grh_bytes = static_cast<std::uint32_t>(kGrhBytes);
    from(Fill{message.extent, message.id});
    to(Receive{message.id, {offset, grh_bytes + length}});
    std::optional<ibv_wc> received;
    for (int tries = ends->lossy ? 5 : 1; tries > 0 && !received; --tries) {
      from(Send{.id = message.id,
                .opcode = message.opcode,
                .local = message.extent,
                .immediate = htonl(message.id)});
      expect_completion(from, message.id);
      received = to(Poll{ends->lossy ? 2s : 20s});
    }
    if (!received) throw std::runtime_error("the datagram did not arrive");
    EXPECT_EQ(received->status, IBV_WC_SUCCESS);
    EXPECT_EQ(received->byte_len, grh_bytes + length);
    EXPECT_NE(received->wc_flags & IBV_WC_GRH, 0U);
    expect_immediate(*received, message);
    EXPECT_EQ(to(Compare{{offset + grh_bytes, length}, message.id}), length);
    return *received;
  }

  End& requester = we_request() ? static_cast<End&>(ends->ours) : ends->theirs;
  End& responder = we_request() ? static_cast<End&>(ends->theirs) : ends->ours;
  Card requester_card;
  Card responder_card;

 private:
  std::uint32_t free_ = 1;
};

// tests/recorded replays a capture of this.
TEST_P(Pair, OneOfEach) {
  connect(IBV_QPT_RC, {.mtu = IBV_MTU_256, .psn = 1});
  for (const ibv_wr_opcode opcode : kRcOpcodes) transfer({message(opcode, 601)});
  connect(IBV_QPT_UD);
  send_datagram(requester, responder, message(IBV_WR_SEND_WITH_IMM, 101));
}

TEST_P(Pair, EveryOperationCarriesEverySizeAtEveryMtu) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    const std::uint32_t bytes = mtu_bytes(mtu);
    SCOPED_TRACE(testing::Message() << "MTU " << bytes);
    connect(IBV_QPT_RC, {.mtu = mtu});
    for (const ibv_wr_opcode opcode : kRcOpcodes) {
      std::vector<Message> messages;
      for (const std::uint32_t length :
           {0U, 1U, 2U, 3U, bytes - 1, bytes, bytes + 1, 2 * bytes, 129 * bytes + 1, 1U << 20}) {
        messages.push_back(message(opcode, length));
      }
      transfer(messages);
      if (HasFailure()) return;
    }
  }
}

TEST_P(Pair, MixedOperationsCompleteInOrder) {
  connect(IBV_QPT_RC);
  std::vector<Message> messages;
  for (std::uint32_t i = 0; i < 100; ++i) {
    messages.push_back(message(kRcOpcodes.at(i * i / 3 % kRcOpcodes.size()), i * 977 % 9000));
  }
  transfer(messages);
}

TEST_P(Pair, ReadsBeyondTheLimitWaitTheirTurn) {
  connect(IBV_QPT_RC);
  std::vector<Message> messages;
  while (messages.size() < 10UL * kReadsInFlight) {
    messages.push_back(message(IBV_WR_RDMA_READ, 50'000));
  }
  transfer(messages);
}

TEST_P(Pair, PsnWrapsInsideAMessage) {
  for (const ibv_wr_opcode opcode : kRcOpcodes) {
    connect(IBV_QPT_RC, {.psn = kLastPsn - 2});
    transfer({message(opcode, 8000), message(IBV_WR_SEND, 1)});
  }
}

TEST_P(Pair, SendsWaitForALateReceive) {
  connect(IBV_QPT_RC);
  const std::array messages{message(IBV_WR_SEND, 5000), message(IBV_WR_RDMA_WRITE_WITH_IMM, 5000)};
  for (const Message& one : messages) fill(one);
  for (const Message& one : messages) requester(request(one));
  for (const Message& one : messages) {
    EXPECT_FALSE(requester(Poll{200ms}));
    post_receive(one);
    expect_delivered(one);
  }
}

TEST_P(Pair, EmptyReadAndWriteNeedNoKey) {
  connect(IBV_QPT_RC);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    requester(Send{.id = 1, .opcode = opcode, .remote_address = 1, .rkey = 0});
    expect_completion(requester, 1);
  }
}

// On a lossy link some are repeated, and must still count once.
TEST_P(Pair, AtomicsAreCarriedOutOnceAndReturnWhatWasThere) {
  constexpr std::uint64_t kStep = 0x0102'0304'0506'0708;
  constexpr std::uint32_t kAdds = 100;
  connect(IBV_QPT_RC);
  responder(Fill{{0, 8}, 1});
  const std::uint64_t first = responder(ReadWord{0});
  const auto post = [&](std::uint32_t id, ibv_wr_opcode opcode, std::uint64_t compare_add,
                        std::uint64_t swap = 0) {
    requester(Send{id,
                   opcode,
                   {8 * id, 8},
                   responder_card.address,
                   responder_card.rkey,
                   0,
                   compare_add,
                   swap});
  };
  for (std::uint32_t id = 0; id < kAdds; ++id) post(id, IBV_WR_ATOMIC_FETCH_AND_ADD, kStep);
  post(kAdds, IBV_WR_ATOMIC_CMP_AND_SWP, first, 1);
  post(kAdds + 1, IBV_WR_ATOMIC_CMP_AND_SWP, first + kAdds * kStep, kStep);
  for (std::uint32_t id = 0; id < kAdds + 2; ++id) {
    EXPECT_EQ(expect_completion(requester, id).opcode,
              id < kAdds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
    EXPECT_EQ(requester(ReadWord{8 * id}), first + std::min(id, kAdds) * kStep);
  }
  EXPECT_EQ(responder(ReadWord{0}), kStep);
}

TEST_P(Pair, DatagramsCarryEverySize) {
  connect(IBV_QPT_UD);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM}) {
    for (const std::uint32_t length : {0, 1, 2, 3, 255, 256, 257, 1024, 2048, 4095, 4096}) {
      SCOPED_TRACE(testing::Message() << length << " bytes");
      EXPECT_EQ(send_datagram(requester, responder, message(opcode, length)).src_qp,
                requester_card.qpn);
    }
  }
}

TEST_P(Pair, AReplyReachesADatagramsSender) {
  connect(IBV_QPT_UD);
  // A new queue pair, so that only the datagram tells the responder where to reply.
  requester(Create{IBV_QPT_UD, std::get<Family>(GetParam())});
  requester(Connect{.peer = responder_card});
  const Message question = message(IBV_WR_SEND, 100);
  responder(TurnToSender{send_datagram(requester, responder, question), question.extent.offset});
  EXPECT_EQ(send_datagram(responder, requester, message(IBV_WR_SEND, 200)).src_qp,
            responder_card.qpn);
}

// A responder in ERR does not repeat its NAK, so the outcome is certain only on a clean link.
class Refusal : public Pair {
 protected:
  void SetUp() override {
    if (ends->lossy) GTEST_SKIP() << "the NAK may be lost";
  }

  void expect_refused(const Send& order, ibv_wc_status status) {
    requester(order);
    expect_completion(requester, order.id, status);
    requester(Send{.id = order.id + 1});
    expect_completion(requester, order.id + 1, IBV_WC_WR_FLUSH_ERR);
  }
};

TEST_P(Refusal, WrongKeyIsAnAccessError) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    connect(IBV_QPT_RC);
    Send order = request(message(opcode, 100));
    order.rkey ^= 1;
    expect_refused(order, IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_P(Refusal, RangeBeyondTheRegionIsAnAccessError) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    connect(IBV_QPT_RC);
    Send order = request(message(opcode, 100));
    order.remote_address = responder_card.address + kMemoryBytes - 99;
    expect_refused(order, IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_P(Refusal, SendLongerThanTheReceiveFailsAtBothEnds) {
  connect(IBV_QPT_RC);
  responder(Receive{.id = 7, .local = {.length = 99}});
  // rxe blames its own WQE, where InfiniBand blames the request.
  expect_refused(request(message(IBV_WR_SEND, 100)),
                 we_request() ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
  expect_completion(responder, 7, we_request() ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR);
}

TEST_P(Refusal, MisalignedAtomicIsAnInvalidRequest) {
  if (!we_request()) GTEST_SKIP() << "rxe refuses to post one";
  connect(IBV_QPT_RC);
  expect_refused(
      {1, IBV_WR_ATOMIC_FETCH_AND_ADD, {0, 8}, responder_card.address + 4, responder_card.rkey},
      IBV_WC_REM_INV_REQ_ERR);
}

// Our end has fixed-size WQEs here.
TEST_P(Refusal, AWindowWorksUntilASendInvalidatesIt) {
  for (const std::uint32_t length : {10U, 3000U}) {
    connect(IBV_QPT_RC, {}, true);
    const Message data = message(IBV_WR_RDMA_WRITE, 5000);
    Send write = request(data);
    write.rkey = responder(Bind{1, data.extent});
    expect_completion(responder, 1);
    fill(data);
    requester(write);
    expect_delivered(data);

    const Message notice = message(IBV_WR_SEND, length);
    fill(notice);
    post_receive(notice);
    requester(Send{.id = notice.id,
                   .opcode = IBV_WR_SEND_WITH_INV,
                   .local = notice.extent,
                   .rkey = write.rkey});
    expect_completion(requester, notice.id);
    const ibv_wc received = expect_completion(responder, notice.id);
    // rxe gives its programs the key, but not this flag.
    EXPECT_TRUE(we_request() || (received.wc_flags & IBV_WC_WITH_INV) != 0);
    EXPECT_EQ(received.invalidated_rkey, write.rkey);
    EXPECT_EQ(responder(Compare{notice.extent, notice.id}), length);
    expect_refused(write, IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_P(Refusal, RnrRetriesRunOut) {
  connect(IBV_QPT_RC, {.rnr_retry = 1});
  expect_refused(request(message(IBV_WR_SEND, 100)), IBV_WC_RNR_RETRY_EXC_ERR);
}

std::string name_of(const testing::TestParamInfo<Pair::ParamType>& info) {
  const auto [requester, family] = info.param;
  return std::string(requester == Requester::manaq ? "ManaqToRxe" : "RxeToManaq") +
         (family == Family::ipv4 ? "Ipv4" : "Ipv6");
}

auto both_ways_and_families() {
  return testing::Combine(testing::Values(Requester::manaq, Requester::rxe),
                          testing::Values(Family::ipv4, Family::ipv6));
}

INSTANTIATE_TEST_SUITE_P(, Pair, both_ways_and_families(), name_of);
INSTANTIATE_TEST_SUITE_P(, Refusal, both_ways_and_families(), name_of);

app::Exit run_cases(std::span<const char* const> arguments) {
  Config config;
  if (!app::CommandLine("rxe_cases", "Part of `./run lab rxe`.", config).parse(arguments)) {
    return app::Exit::success;
  }
  Ends both(config);
  ends = &both;
  const bool passed = RUN_ALL_TESTS() == 0;
  ends = nullptr;
  for (const auto& [name, count] : both.ours.counters()) {
    if (count != 0) std::cout << name << ' ' << count << '\n';
  }
  return passed ? app::Exit::success : app::Exit::failed_run;
}

}  // namespace
}  // namespace manaq::lab

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return manaq::app::run_program(
      "rxe_cases", [&] { return manaq::lab::run_cases({argv, static_cast<std::size_t>(argc)}); });
}
