// UD, and the frames that any queue pair drops in silence.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <array>

#include "softnic/transport/script.hpp"

namespace manaq::test {
namespace {

using enum Op;

constexpr Script::Options kUd{.type = IBV_QPT_UD};

Packet datagram(const Bytes& payload, std::uint32_t qkey = Script::kQkey) {
  return {.op = ud_send, .payload = payload, .qkey = qkey, .source_qpn = Script::kPeerQpn};
}

TEST(Datagrams, CarryTheirKeySourceImmediateAndSolicitedBit) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    Script us(kUd);
    const AddressHandle peer(us.host.device, address_of(2, family));
    fill(us.memory, 0, pattern(4096));
    us.post({.flags = IBV_SEND_SIGNALED, .to = peer.to(Script::kPeerQpn, 7)},
            {us.memory.sge(0, 5), us.memory.sge(5, 4091)});
    us.post({.opcode = IBV_WR_SEND_WITH_IMM,
             .flags = IBV_SEND_SOLICITED,
             .imm_data = htonl(0x01020304),
             .to = peer.to(Script::kPeerQpn, 0x8000'0007)},
            {});
    ASSERT_EQ(us.listen(), "ud_send 0, ud_send_imm 1");
    EXPECT_EQ(us.heard[0].payload, pattern(4096));
    EXPECT_EQ(us.heard[0].family, family);
    EXPECT_EQ(us.heard[0].qkey, 7);
    EXPECT_EQ(us.heard[0].source_qpn, us.qp.number());
    EXPECT_FALSE(us.heard[0].solicited);
    EXPECT_EQ(us.heard[1].payload, Bytes());
    EXPECT_EQ(us.heard[1].qkey, Script::kQkey) << "the top bit asks for the queue pair's own";
    EXPECT_EQ(us.heard[1].immediate, 0x01020304);
    EXPECT_TRUE(us.heard[1].solicited);
    EXPECT_EQ(us.outcomes(), (Outcomes{{1, kOk}}));
  }
}

TEST(Datagrams, ArriveBehindTheirIpHeaderWhichLeadsBackToTheSender) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    Script us({.type = IBV_QPT_UD, .family = family});
    fill(us.memory, 0, Bytes(64, 0xEE));
    us.post_receive(kGrhBytes + 5);
    Packet packet = datagram(pattern(5));
    packet.op = ud_send_imm;
    packet.psn = 999;
    packet.immediate = 42;
    packet.from = 3;
    EXPECT_EQ(us.tell({packet}), "");
    ASSERT_EQ(us.outcomes(), (Outcomes{{101, kOk}}));
    const ibv_wc completion = us.done[0];
    EXPECT_EQ(completion.byte_len, kGrhBytes + 5);
    EXPECT_EQ(completion.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
    EXPECT_EQ(completion.imm_data, htonl(42));
    EXPECT_EQ(completion.src_qp, Script::kPeerQpn);

    const Frame frame = us.frame_of(packet);
    Bytes grh(family == Family::ipv4 ? 20 : 0);
    grh.insert(grh.end(), &frame[kIpAt], &frame[kIpAt + kGrhBytes - grh.size()]);
    EXPECT_EQ(bytes_in(us.memory, 0, kGrhBytes), grh);
    EXPECT_EQ(bytes_in(us.memory, kGrhBytes, 5), pattern(5));
    EXPECT_EQ(bytes_in(us.memory, kGrhBytes + 5, 3), Bytes(3, 0xEE));

    const auto back =
        AddressHandle::to_sender(us.host.device, us.memory.bytes().first<kGrhBytes>());
    us.post({.to = back.to(completion.src_qp, 7)}, {});
    Frame reply = us.host.tap.take().at(0);
    reply[kIpAt + (family == Family::ipv4 ? 8 : 7)] = 64;  // the hop limit is the sender's choice
    if (family == Family::ipv4) mend_checksum(reply);
    EXPECT_EQ(decode(reply).to, 3);
    EXPECT_EQ(decode(reply).family, family);
  }
}

TEST(Datagrams, GoEachToItsOwnAddressAndNoneIsLostAtAFullPort) {
  constexpr std::uint32_t kCount = 120;
  Rig rig({.port = {.ring = 4}});
  const QueuePairOptions options{.type = IBV_QPT_UD, .max_recv_sge = 2};
  End sender(rig.a, options);
  std::array receivers{End(rig.a, options), End(rig.b, options)};
  const std::array handles{AddressHandle(rig.a.device, address_of(1)),
                           AddressHandle(rig.a.device, address_of(2, Family::ipv6))};
  for (End* end : {&sender, &receivers.front(), &receivers.back()}) end->qp.activate(7);
  fill(sender.memory, 0, pattern(kCount));
  for (std::uint32_t i = 0; i < kCount; ++i) {
    const std::size_t which = i % 4 == 0 ? 0 : 1;
    End& receiver = receivers[which];
    const std::array parts{receiver.memory.sge(1000, kGrhBytes), receiver.memory.sge(i, 1)};
    ASSERT_TRUE(receiver.qp.post_recv({.sges = parts}));
    ASSERT_TRUE(sender.qp.post_send({.sges = std::array{sender.memory.sge(i, 1)},
                                     .flags = IBV_SEND_SIGNALED,
                                     .to = handles[which].to(receiver.qp.number(), 7)}));
  }
  rig.settle();
  EXPECT_EQ(sender.completions().size(), kCount);
  EXPECT_EQ(receivers[0].completions().size(), kCount / 4);
  EXPECT_EQ(receivers[1].completions().size(), kCount - kCount / 4);
  for (std::uint32_t i = 0; i < kCount; ++i) {
    EXPECT_EQ(receivers[i % 4 == 0 ? 0 : 1].memory.bytes()[i], sender.memory.bytes()[i]);
  }
}

TEST(Datagrams, WithABadBufferFailAndFlushTheRest) {
  for (const bool sending : {false, true}) {
    Script us(kUd);
    const AddressHandle peer(us.host.device, address_of(2));
    const SendRequest request{.flags = IBV_SEND_SIGNALED, .to = peer.to(Script::kPeerQpn, 7)};
    const ibv_sge bad{us.memory.remote().address, 64, us.memory.lkey() ^ 1};
    us.post_receive(bad);
    us.post_receive();
    us.post(request, {});
    if (sending) {
      us.post(request, {bad});
    } else {
      us.host.tap.put(us.frame_of(datagram({1})));
      us.host.poll();
    }
    us.post(request, {});
    EXPECT_EQ(us.listen(), "ud_send 0");
    EXPECT_EQ(
        us.outcomes(),
        sending ? (Outcomes{{1, kOk},
                            {2, IBV_WC_LOC_PROT_ERR},
                            {3, kFlushed},
                            {101, kFlushed},
                            {102, kFlushed}})
                : (Outcomes{{1, kOk}, {2, kFlushed}, {101, IBV_WC_LOC_PROT_ERR}, {102, kFlushed}}));
  }
}

TEST(Datagrams, LongerThanTheMtuAreRefusedAtThePost) {
  for (const auto& [profile, mtu] : {std::pair(Profile::full, 4096U), {Profile::minimal, 1024U}}) {
    Script us({.type = IBV_QPT_UD, .profile = profile});
    const AddressHandle peer(us.host.device, address_of(2));
    const Destination to = peer.to(Script::kPeerQpn, 7);
    EXPECT_EQ(us.qp.post_send({.sges = std::array{us.memory.sge(0, mtu + 1)}, .to = to}).status,
              PostStatus::message_too_long);
    us.post({.to = to}, {us.memory.sge(0, mtu)});
    EXPECT_EQ(us.listen(), "ud_send 0");
  }
}

void expect_drop(Script& us, const Frame& frame, const std::string& reason) {
  us.host.counted();
  EXPECT_EQ(us.tell_frame(frame), "") << reason;
  EXPECT_EQ(us.host.counted(), (Counters{{"drop_" + reason, 1}}));
  EXPECT_EQ(us.outcomes(), Outcomes()) << reason;
}

TEST(SilentDrops, OfDatagramsMoveOnlyTheirCounters) {
  Script us(kUd);
  expect_drop(us, us.frame_of(datagram({1})), "no_receive");
  us.post_receive(kGrhBytes + 1);
  expect_drop(us, us.frame_of(datagram({1}, Script::kQkey + 1)), "qkey");
  expect_drop(us, us.frame_of(datagram({1}, Script::kQkey | 0x8000'0000)), "qkey");
  expect_drop(us, us.frame_of(datagram({1, 2})), "receive_too_small");
  expect_drop(us, us.frame_of({send_only}), "qp_type");
  expect_drop(us, us.frame_of(ack(0)), "qp_type");
  us.tell({datagram({1})});
  EXPECT_EQ(us.outcomes(), (Outcomes{{101, kOk}}));
}

TEST(SilentDrops, OfRcPacketsMoveOnlyTheirCounters) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    Script us({.family = family});
    us.post_receive();
    const auto drop = [&](const Packet& packet, const std::string& reason) {
      expect_drop(us, us.frame_of(packet), reason);
    };
    for (const std::uint8_t opcode : Bytes{0x15, 0x1C, 0x1D, 0x2C, 0x66, 0xFF}) {
      drop({.op = Op{opcode}}, "opcode");
    }
    drop({.version = 1}, "version");
    for (const int pkey : {0, 0x8000, 0xFFFE})
      drop({.pkey = static_cast<std::uint16_t>(pkey)}, "pkey");
    for (const std::uint32_t qpn : {1U, us.qp.number() + 1, 0xFF'FFFFU})
      drop({.qpn = qpn}, "unknown_qp");
    expect_drop(us, encode({.qpn = 0, .family = family}), "unknown_qp");
    drop(datagram({1}), "qp_type");
    drop({.op = Op{0x24}}, "qp_type");  // UC's SEND
    drop({.from = 3}, "wrong_peer");
    drop({.to = 3}, "wrong_mac");
    const Family other = family == Family::ipv4 ? Family::ipv6 : Family::ipv4;
    expect_drop(us, encode({.qpn = us.qp.number(), .family = other}), "wrong_peer");

    Frame frame = us.frame_of({.to = 3});
    frame[5] = 1;
    expect_drop(us, frame, "wrong_ip");
    const Frame good = us.frame_of({.payload = pattern(8), .pkey = 0x7FFF});
    expect_drop(us, {good.begin(), good.end() - 1}, "truncated");
    expect_drop(us, {good.begin(), good.begin() + 40}, "not_roce");
    frame = good;
    frame.back() ^= 1;
    expect_drop(us, frame, "icrc");
    frame = good;
    frame[kIpAt + 10] ^= 1;
    if (family == Family::ipv4) expect_drop(us, frame, "ip_checksum");

    frame = good;
    frame.resize(good.size() + 7, 0xEE);  // as Ethernet pads
    EXPECT_EQ(us.tell_frame(frame), "ack 0");
    ASSERT_EQ(us.outcomes(), (Outcomes{{101, kOk}}));
    EXPECT_EQ(us.done[0].byte_len, 8);
  }
}

TEST(SilentDrops, IncludePacketsTooShortForTheirHeadersOrPad) {
  Script us;
  constexpr std::size_t kBthAt = kIpAt + 28;
  for (const Bytes& start : {Bytes{0x0A, 0}, Bytes{0x05, 0}, Bytes{0x11, 0}, Bytes{0x04, 0x10}}) {
    Frame frame = us.frame_of({send_only});
    std::ranges::copy(start, &frame[kBthAt]);
    frame.resize(frame.size() - 4);
    const std::uint32_t icrc = icrc_of(std::span(frame).subspan(kIpAt));
    for (const int shift : {0, 8, 16, 24})
      frame.push_back(static_cast<std::uint8_t>(icrc >> shift));
    expect_drop(us, frame, "truncated");
  }
}

TEST(SilentDrops, IncludeWhatComesTooEarlyOrTooLateForTheState) {
  {
    Script us({.state = IBV_QPS_INIT});
    us.post_receive();
    expect_drop(us, us.frame_of({send_only}), "qp_state");
  }
  Script us({.state = IBV_QPS_RTR});
  expect_drop(us, us.frame_of(ack(0)), "qp_state");
  for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    us.qp.modify(attributes, IBV_QP_STATE);
    expect_drop(us, us.frame_of({send_only}), "qp_state");
  }
}

TEST(CongestionNotices, AreCountedAndTouchNoPsn) {
  Script us;
  us.post_receive();
  EXPECT_EQ(us.tell({{cnp, 0}}), "");
  EXPECT_EQ(us.host.counted()["cnps_received"], 1);
  EXPECT_EQ(us.tell({{send_only, 0}}), "ack 0");
}

TEST(Icrc, OfTheTestsMatchesAKnownPacket) {
  const Bytes packet{0x45, 0x00, 0x00, 0x30, 0x00, 0x01, 0x40, 0x00, 0x40, 0x11, 0xb6,
                     0xb8, 0xc0, 0x00, 0x02, 0x01, 0xc0, 0x00, 0x02, 0x02, 0xc0, 0x00,
                     0x12, 0xb7, 0x00, 0x1c, 0x00, 0x00, 0x04, 0x10, 0xff, 0xff, 0x00,
                     0x00, 0x00, 0x11, 0x80, 0x12, 0x34, 0x56, 0x61, 0x62, 0x63, 0x00};
  EXPECT_EQ(icrc_of(packet), 0x44dc6fc7);
}

TEST(Icrc, LetsThroughAChangeOfAMaskedBitAndOfNoOther) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const bool ipv4 = family == Family::ipv4;
    Script us({.family = family});
    const Frame duplicate = us.frame_of({send_only, -1, {1, 2, 3}});
    Bytes masked(duplicate.size() - kIpAt);
    for (const std::size_t at :
         ipv4 ? Bytes{1, 8, 10, 11, 26, 27, 32} : Bytes{1, 2, 3, 7, 46, 47, 52}) {
      masked[at] = 0xFF;
    }
    if (!ipv4) masked[0] = 0x0F;
    for (std::size_t bit = 0; bit < 8 * masked.size(); ++bit) {
      Frame frame = duplicate;
      frame[kIpAt + bit / 8] ^= static_cast<std::uint8_t>(1 << bit % 8);
      if (ipv4) mend_checksum(frame);
      const std::string answer = bit == (ipv4 ? 8 : 12) ? "cnp 0, ack -1" : "ack -1";  // ECN's CE
      EXPECT_EQ(us.tell_frame(frame), (masked[bit / 8] >> bit % 8 & 1) != 0 ? answer : "") << bit;
    }
  }
}

}  // namespace
}  // namespace manaq::test
