#include "net/host.hpp"

#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "net/octets.hpp"
#include "net/path_mtus.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
using Frames = std::vector<Octets>;

const Octets kOurMac = hex("020000000001");
const Octets kPeerMac = hex("020000000002");
const Octets kOtherMac = hex("020000000003");
const Octets kEveryone = hex("ffffffffffff");
const Octets kOur4 = hex("c0000201");
const Octets kPeer4 = hex("c0000202");
const Octets kOther4 = hex("c0000203");
const Octets kOur6 = hex("20010db8 00000000 00000000 00000001");
const Octets kPeer6 = hex("20010db8 00000000 00000000 12abcdef");
const Octets kOurGroup = hex("ff020000 00000000 00000001 ff000001");
const Octets kAllNodes = hex("ff020000 00000000 00000000 00000001");
const Octets kNoMac(6);
constexpr const char* kPeer4Text = "192.0.2.2";
constexpr const char* kPeer6Text = "2001:db8::12ab:cdef";

Octets arp(std::uint8_t operation, const Octets& mac, const Octets& ip, const Octets& target_ip,
           const Octets& target_mac = kNoMac) {
  return (operation == 1 ? kEveryone : target_mac) + mac + hex("0806 0001 0800 06 04") +
         be16(operation) + mac + ip + target_mac + target_ip;
}

// `message` has 0 for its checksum.
Octets icmp(const Octets& from, const Octets& to, const Octets& message, std::uint8_t hops = 64) {
  const bool ipv4 = from.size() == 4;
  const Octets covered = ipv4 ? message : pseudo_header(from, to, 58, message.size()) + message;
  return ip_packet(from, to, ipv4 ? 1 : 58, patched(message, 2, checksum(covered)), hops);
}

Octets solicitation(const Octets& from, const Octets& to, const Octets& target,
                    const Octets& options, std::uint8_t hops = 255) {
  return hex("3333ff000001") + kPeerMac +
         icmp(from, to, hex("8700 0000 00000000") + target + options, hops);
}

Octets advertisement(const char* flags, const Octets& mac, const Octets& to = kOur6) {
  return kOurMac + mac +
         icmp(kPeer6, to,
              hex("8800 0000") + hex(flags) + hex("000000") + kPeer6 + hex("0201") + mac, 255);
}

Octets announcement6(const Octets& mac) {
  return hex("333300000001") + mac +
         icmp(kOur6, kAllNodes, hex("8800 0000 20000000") + kOur6 + hex("0201") + mac, 255);
}

const Octets kOurAnnouncement4 = padded(arp(1, kOurMac, kOur4, kOur4));
const Octets kOurProbe4 = padded(arp(1, kOurMac, Octets(4), kOur4));
const Octets kOurProbe6 = patched(solicitation(Octets(16), kOurGroup, kOur6, {}), 6, kOurMac);
const Octets kAnswerToProbe4 = arp(2, kPeerMac, kOur4, Octets(4), kOurMac);

Octets listener_report() {
  const Octets routers = hex("ff020000 00000000 00000000 00000016");
  const Octets report =
      slice(icmp(Octets(16), routers, hex("8f00 0000 0000 0001 04 00 0000") + kOurGroup), 42);
  return hex("333300000016") + kOurMac +
         ip_packet(Octets(16), routers, 0, hex("3a00 0502 0000 0100") + report, 1);
}

class HostTest : public testing::Test {
 protected:
  Frames answers_to(const Octets& frame) {
    host.receive(std::as_bytes(std::span(frame)), now);
    return std::exchange(sent, {});
  }
  Frames solicit(const char* peer, const char* source) {
    host.solicit(IpAddress::parse(peer), IpAddress::parse(source), now);
    return std::exchange(sent, {});
  }
  Frames after(std::chrono::milliseconds time, bool link_up = true) {
    for (const net::Time end = now + time; now < end;) now = std::min(end, host.run(now, link_up));
    return std::exchange(sent, {});
  }
  // The other station, if there is one.
  std::string duplicate() const {
    const auto& [mac, ip] = host.detection().holder();
    if (host.detection().state() != net::AddressState::duplicate) return {};
    return ip.to_string() + " at " + mac.to_string();
  }
  Octets mac_of(const char* peer) const {
    const auto mac = host.find(IpAddress::parse(peer), now);
    return mac ? Octets(mac->bytes.begin(), mac->bytes.end()) : Octets{};
  }

  net::Time now{};
  Frames sent;
  net::Host host{{{2, 0, 0, 0, 0, 1}},
                 {IpAddress::parse("192.0.2.1"), IpAddress::parse("2001:db8::1")},
                 [this](net::Bytes frame) {
                   const auto* start = reinterpret_cast<const std::uint8_t*>(frame.data());
                   sent.emplace_back(start, start + frame.size());
                 }};
};

TEST_F(HostTest, AnswersArpForItsAddressAndLearnsWhoAsks) {
  EXPECT_EQ(answers_to(arp(1, kPeerMac, kPeer4, kOther4)), Frames{});
  EXPECT_EQ(mac_of(kPeer4Text), Octets{});
  EXPECT_EQ(answers_to(arp(1, kPeerMac, kPeer4, kOur4)),
            Frames{padded(arp(2, kOurMac, kOur4, kPeer4, kPeerMac))});
  EXPECT_EQ(mac_of(kPeer4Text), kPeerMac);
}

TEST_F(HostTest, AnswersAnArpProbeAndLearnsNothingFromIt) {
  EXPECT_EQ(answers_to(arp(1, kPeerMac, Octets(4), kOur4)),
            Frames{padded(arp(2, kOurMac, kOur4, Octets(4), kPeerMac))});
  EXPECT_EQ(mac_of("0.0.0.0"), Octets{});
}

TEST_F(HostTest, TakesAnArpReplyOnlyIfItAsked) {
  const Octets reply = arp(2, kPeerMac, kPeer4, kOur4, kOurMac);
  answers_to(reply);
  EXPECT_EQ(mac_of(kPeer4Text), Octets{});
  EXPECT_EQ(solicit(kPeer4Text, "192.0.2.1"), Frames{padded(arp(1, kOurMac, kOur4, kPeer4))});
  EXPECT_EQ(answers_to(reply), Frames{});
  EXPECT_EQ(mac_of(kPeer4Text), kPeerMac);
}

TEST_F(HostTest, ForgetsANeighbourUnlessLaterArpRefreshesIt) {
  answers_to(arp(1, kPeerMac, kPeer4, kOur4));
  now += 59s;
  answers_to(arp(1, kOtherMac, kPeer4, kPeer4));  // it announces that it has moved
  now += 59s;
  EXPECT_EQ(mac_of(kPeer4Text), kOtherMac);
  now += 1s;
  EXPECT_EQ(mac_of(kPeer4Text), Octets{});
}

TEST_F(HostTest, AFullTableDropsItsOldestEntry) {
  answers_to(arp(1, kPeerMac, kPeer4, kOur4));
  for (std::size_t i = 0; i < net::NeighbourCache::kCapacity; ++i) {
    ASSERT_EQ(mac_of(kPeer4Text), kPeerMac);
    now += 1us;
    answers_to(arp(1, kOtherMac, hex("0a00") + be16(i), kOur4));
  }
  EXPECT_EQ(mac_of(kPeer4Text), Octets{});
  EXPECT_EQ(mac_of("10.0.0.0"), kOtherMac);
}

TEST_F(HostTest, AnEntryThatIsConfirmedIsNoLongerTheOldest) {
  answers_to(arp(1, kPeerMac, kPeer4, kOur4));
  for (std::size_t i = 0; i < net::NeighbourCache::kCapacity; ++i) {
    now += 1us;
    if (i == 1) answers_to(arp(1, kPeerMac, kPeer4, kOur4));
    answers_to(arp(1, kOtherMac, hex("0a00") + be16(i), kOur4));
  }
  EXPECT_EQ(mac_of(kPeer4Text), kPeerMac);
  EXPECT_EQ(mac_of("10.0.0.0"), Octets{});
}

TEST_F(HostTest, AnswersASolicitationAndLearnsWhoAsks) {
  const Frames answer{
      kPeerMac + kOurMac +
      icmp(kOur6, kPeer6, hex("8800 0000 60000000") + kOur6 + hex("0201") + kOurMac, 255)};
  EXPECT_EQ(answers_to(solicitation(kPeer6, kOur6, kOur6, {})), answer);
  EXPECT_EQ(mac_of(kPeer6Text), Octets{});
  const Octets unknown_option = hex("0e02") + Octets(14);
  EXPECT_EQ(
      answers_to(solicitation(kPeer6, kOurGroup, kOur6, unknown_option + hex("0101") + kPeerMac)),
      answer);
  EXPECT_EQ(mac_of(kPeer6Text), kPeerMac);
}

TEST_F(HostTest, TellsAllNodesWhenOneProbesForItsAddress) {
  EXPECT_EQ(answers_to(solicitation(Octets(16), kOurGroup, kOur6, {})),
            Frames{hex("333300000001") + kOurMac +
                   icmp(kOur6, kAllNodes, hex("8800 0000 20000000") + kOur6 + hex("0201") + kOurMac,
                        255)});
}

TEST_F(HostTest, SolicitsThePeersGroupAndHonoursTheOverrideFlag) {
  answers_to(advertisement("60", kPeerMac));
  EXPECT_EQ(mac_of(kPeer6Text), Octets{});
  EXPECT_EQ(solicit(kPeer6Text, "2001:db8::1"),
            Frames{hex("3333ffabcdef") + kOurMac +
                   icmp(kOur6, hex("ff020000 00000000 00000001 ffabcdef"),
                        hex("8700 0000 00000000") + kPeer6 + hex("0101") + kOurMac, 255)});
  answers_to(advertisement("40", kPeerMac));
  answers_to(advertisement("40", kOtherMac));
  answers_to(advertisement("60", kOtherMac, kAllNodes));  // a solicited one is never multicast
  EXPECT_EQ(mac_of(kPeer6Text), kPeerMac);
  answers_to(advertisement("20", kOtherMac, kAllNodes));
  EXPECT_EQ(mac_of(kPeer6Text), kOtherMac);
}

TEST_F(HostTest, ProbesBeforeItSpeaksAndThenAnnounces) {
  const Octets question = arp(1, kPeerMac, kPeer4, kOur4);
  host.join_network();
  EXPECT_EQ(after(1min, false), Frames{});
  EXPECT_EQ(after(49ms), (Frames{listener_report(), kOurProbe4, kOurProbe6, kOurProbe4, kOurProbe6,
                                 kOurProbe4, kOurProbe6}));
  for (const Octets& frame : {question, kOurProbe4, kOurProbe6})
    EXPECT_EQ(answers_to(frame), Frames{});
  EXPECT_EQ(solicit(kPeer6Text, "2001:db8::1"), Frames{});
  EXPECT_EQ(after(2ms), Frames{});
  EXPECT_EQ(answers_to(question).size(), 1);

  const Frames twice{kOurAnnouncement4, announcement6(kOurMac), kOurAnnouncement4,
                     announcement6(kOurMac)};
  EXPECT_EQ(after(59s), twice);
  EXPECT_EQ(after(1min), Frames{listener_report()});
  after(1s, false);
  EXPECT_EQ(after(1s), (Frames{listener_report(), kOurAnnouncement4, announcement6(kOurMac)}));
  EXPECT_EQ(duplicate(), "");
}

TEST_F(HostTest, GivesWayToAnySignOfItsAddressWhileItProbes) {
  for (const auto& [frame, holder] : std::vector<std::pair<Octets, std::string>>{
           {kAnswerToProbe4, "192.0.2.1 at 02:00:00:00:00:02"},
           {arp(1, kOtherMac, kOur4, kPeer4), "192.0.2.1 at 02:00:00:00:00:03"},
           {arp(1, kPeerMac, Octets(4), kOur4), "192.0.2.1 at 02:00:00:00:00:02"},
           {arp(2, kOurMac, kOur4, Octets(4), kOurMac), "192.0.2.1 at 02:00:00:00:00:01"},
           {announcement6(kOtherMac), "2001:db8::1 at 02:00:00:00:00:03"},
           {solicitation(Octets(16), kOurGroup, kOur6, {}), "2001:db8::1 at 02:00:00:00:00:02"}}) {
    host.join_network();
    after(5ms);
    EXPECT_EQ(answers_to(frame), Frames{});
    EXPECT_EQ(duplicate(), holder);
    EXPECT_EQ(after(10s), Frames{});
    EXPECT_EQ(answers_to(arp(1, kPeerMac, kPeer4, kOur4)), Frames{});
  }
}

TEST_F(HostTest, GivesWayToALateAnswerButNotToALaterNewcomer) {
  for (const Octets& answer : {kAnswerToProbe4, announcement6(kPeerMac)}) {
    host.join_network();
    after(1s);
    EXPECT_EQ(answers_to(arp(1, kOtherMac, Octets(4), kOur4)).size(), 1);
    answers_to(arp(1, kOtherMac, kOur4, kPeer4));
    EXPECT_EQ(duplicate(), "");
    answers_to(answer);
    EXPECT_NE(duplicate(), "");
  }
}

TEST_F(HostTest, DefendsAnAddressThatItHoldsOnceInTenSeconds) {
  host.join_network();
  after(5s);
  for (int round = 0; round < 2; ++round, now += 10s) {
    EXPECT_EQ(answers_to(arp(1, kPeerMac, kOur4, kPeer4)), Frames{kOurAnnouncement4});
    EXPECT_EQ(answers_to(kAnswerToProbe4), Frames{});
    EXPECT_EQ(answers_to(announcement6(kPeerMac)), Frames{announcement6(kOurMac)});
    EXPECT_EQ(answers_to(announcement6(kPeerMac)), Frames{});
  }
  EXPECT_EQ(duplicate(), "");
}

TEST_F(HostTest, APathHasTheLargestMtuThatIsEchoed) {
  net::PathMtus mtus(host, IBV_MTU_4096, 9000);
  const auto find = [&] {
    return mtus.find(IpAddress::parse("192.0.2.1"),
                     {{{2, 0, 0, 0, 0, 2}}, IpAddress::parse(kPeer4Text)}, now);
  };
  for (const auto& [carried, mtu] : std::map<std::size_t, ibv_mtu>{{1500, IBV_MTU_1024},
                                                                   {2143, IBV_MTU_1024},
                                                                   {2144, IBV_MTU_2048},
                                                                   {4192, IBV_MTU_4096}}) {
    EXPECT_EQ(find(), std::nullopt);
    sent.erase(sent.begin());  // one loss changes nothing
    for (const Octets& request : std::exchange(sent, {})) {
      if (request.size() - 14 <= carried)
        answers_to(kOurMac + kPeerMac + icmp(kPeer4, kOur4, Octets(4) + slice(request, 38)));
    }
    EXPECT_EQ(find(), mtu);
    now += 59s;
    EXPECT_EQ(find(), mtu);
    now += 1s;
  }
  EXPECT_EQ(find(), std::nullopt);
  now += 250ms;
  EXPECT_EQ(find(), IBV_MTU_1024) << "a peer that answers no echo";
}

TEST_F(HostTest, EchoesWithoutKnowingTheSender) {
  const Octets rest = hex("00 0000 1234 0007 616263");
  EXPECT_EQ(answers_to(padded(kOurMac + kPeerMac + icmp(kPeer4, kOur4, hex("08") + rest, 3))),
            Frames{padded(kPeerMac + kOurMac + icmp(kOur4, kPeer4, hex("00") + rest))});
  EXPECT_EQ(answers_to(kOurMac + kPeerMac + icmp(kPeer6, kOur6, hex("80") + rest, 3)),
            Frames{kPeerMac + kOurMac + icmp(kOur6, kPeer6, hex("81") + rest)});
}

TEST_F(HostTest, TimesOnlyTheFirstReplyToItsOwnEcho) {
  const net::Host::Echo echo(host, IpAddress::parse("192.0.2.1"),
                             {{{2, 0, 0, 0, 0, 2}}, IpAddress::parse(kPeer4Text)}, now);
  const Octets number = slice(sent.at(0), 38, 4);
  EXPECT_EQ(sent,
            Frames{padded(kPeerMac + kOurMac + icmp(kOur4, kPeer4, hex("0800 0000") + number))});
  const auto reply = [&](const Octets& from, const Octets& word) {
    now += 5us;
    answers_to(kOurMac + kPeerMac + icmp(from, kOur4, Octets(4) + word));
  };
  reply(kOther4, number);
  reply(kPeer4, hex("77777777"));
  EXPECT_FALSE(echo.round_trip());
  reply(kPeer4, number);
  reply(kPeer4, number);
  EXPECT_EQ(echo.round_trip(), 15us);
}

TEST_F(HostTest, IgnoresWhatIsMalformedOrForOthers) {
  const Octets option = hex("0101") + kPeerMac;
  const Octets request = hex("0800 0000 00010001");
  const Octets echo = kOurMac + kPeerMac + icmp(kPeer4, kOur4, request);
  Octets fragment = patched(patched(echo, 20, hex("2000")), 24, be16(0));
  fragment = patched(fragment, 24, checksum(slice(fragment, 14, 20)));
  const std::vector<std::pair<const char*, Octets>> cases{
      {"ARP from a group", arp(1, kEveryone, kPeer4, kOur4)},
      {"our own announcement, reflected", arp(1, kOurMac, kOur4, kOur4)},
      {"ARP of another protocol", patched(arp(1, kPeerMac, kPeer4, kOur4), 16, hex("86dd"))},
      {"reverse ARP", arp(3, kPeerMac, kPeer4, kOur4)},
      {"a routed solicitation", solicitation(kPeer6, kOurGroup, kOur6, option, 254)},
      {"another target", solicitation(kPeer6, kOur6, kPeer6, option)},
      {"an empty option", solicitation(kPeer6, kOurGroup, kOur6, hex("0100") + kPeerMac)},
      {"an option past the end", solicitation(kPeer6, kOurGroup, kOur6, hex("0e02") + kPeerMac)},
      {"a group in the option", solicitation(kPeer6, kOurGroup, kOur6, hex("0101") + kEveryone)},
      {"a probe with an option", solicitation(Octets(16), kOurGroup, kOur6, option)},
      {"a unicast probe", solicitation(Octets(16), kOur6, kOur6, {})},
      {"a bad ICMPv6 checksum", patched(solicitation(kPeer6, kOurGroup, kOur6, option), 58, {1})},
      {"a bad IP checksum", patched(echo, 22, {1})},
      {"a bad ICMP checksum", patched(echo, 41, {9})},
      {"a fragment", fragment},
      {"a broadcast echo", patched(echo, 0, kEveryone)},
      {"an echo for another", kOurMac + kPeerMac + icmp(kPeer4, kOther4, request)},
      {"an echo from a group", kOurMac + kPeerMac + icmp(hex("e0000001"), kOur4, request)},
      {"IPv4's echo in IPv6", kOurMac + kPeerMac + icmp(kPeer6, kOur6, request)},
  };
  for (const auto& [name, frame] : cases) EXPECT_EQ(answers_to(frame), Frames{}) << name;
  EXPECT_EQ(mac_of(kPeer4Text) + mac_of(kPeer6Text), Octets{});
}

TEST_F(HostTest, AnswersNoCutFrameAndAnyDamagedOneAtMostOnce) {
  std::mt19937 random(1);
  for (const Octets& whole :
       {arp(1, kPeerMac, kPeer4, kOur4),
        solicitation(kPeer6, kOurGroup, kOur6, hex("0101") + kPeerMac),
        kOurMac + kPeerMac + icmp(kPeer4, kOur4, hex("0800 0000 00010001 00"))}) {
    ASSERT_EQ(answers_to(whole).size(), 1);
    for (std::size_t size = 0; size < whole.size(); ++size)
      EXPECT_EQ(answers_to(slice(whole, 0, size)), Frames{}) << size;
    for (int i = 0; i < 2000; ++i) {
      const std::size_t at = random() % whole.size();
      EXPECT_LE(answers_to(patched(whole, at, {static_cast<std::uint8_t>(random())})).size(), 1);
    }
  }
}

}  // namespace
}  // namespace manaq::test
