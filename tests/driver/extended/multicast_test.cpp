#include <gmock/gmock.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <deque>
#include <thread>

#include "base/backoff.hpp"
#include "driver/extended/pair.hpp"
#include "manaq/address_handle.hpp"

namespace manaq::test {
namespace {

constexpr std::uint32_t kGroupQkey = 9;

End& add_member(std::deque<End>& ends, Host& host, const Context& context) {
  End& end = ends.emplace_back(host, context, QueuePairOptions{.type = IBV_QPT_UD});
  end.qp.activate(kGroupQkey);
  const std::array sges{end.memory.sge(4096, 2000)};
  for (int i = 0; i < 8; ++i) EXPECT_TRUE(end.qp.post_recv({0, sges}));
  return end;
}

// How many each of `ends` gets of one datagram from the first.
std::vector<std::size_t> spread(Rig& rig, std::deque<End>& ends, const IpAddress& group) {
  End& sender = ends.front();
  const AddressHandle way(sender.host.device, group);
  std::ranges::fill(sender.memory.bytes().first(1000), std::byte{0x5A});
  const std::array sges{sender.memory.sge(0, 1000)};
  EXPECT_TRUE(sender.qp.post_send({.sges = sges, .to = way.to(kMulticastQpn, kGroupQkey)}));
  rig.settle();
  rig.settle();
  std::vector<std::size_t> counts;
  for (End& end : ends) {
    const std::vector<ibv_wc> got = end.completions();
    for (const ibv_wc& one : got) {
      EXPECT_EQ(one.src_qp, sender.qp.number());
      EXPECT_TRUE(same(end.memory.bytes().subspan(4096 + kGrhBytes, one.byte_len - kGrhBytes),
                       sender.memory.bytes().first(1000)));
    }
    counts.push_back(got.size());
  }
  return counts;
}

TEST(Multicast, EachMemberGetsOneCopyOnAnyHostAndContext) {
  using testing::ElementsAre;
  for (const auto& [name, mac] :
       {std::pair("239.129.2.3", "01:00:5e:01:02:03"), {"ff0e::1:2", "33:33:00:01:00:02"}}) {
    Rig rig;
    const IpAddress group = IpAddress::parse(name);
    const Context second(rig.b.device);
    std::deque<End> ends;
    add_member(ends, rig.a, rig.a.context).qp.attach_to_group(group);
    add_member(ends, rig.b, rig.b.context).qp.attach_to_group(group);
    add_member(ends, rig.b, rig.b.context).qp.attach_to_group(IpAddress::parse("239.1.2.3"));
    add_member(ends, rig.b, second).qp.attach_to_group(group);
    ends[1].qp.attach_to_group(group);
    rig.meddler = [&, expected = MacAddress::parse(mac)](const Host&, const Frame& frame) {
      EXPECT_EQ(std::memcmp(frame.data(), &expected, sizeof expected), 0);
      return std::vector<Frame>(1, frame);
    };
    EXPECT_THAT(spread(rig, ends, group), ElementsAre(1, 1, 0, 1));
    ends[0].qp.detach_from_group(group);
    ends.pop_back();
    EXPECT_THAT(spread(rig, ends, group), ElementsAre(0, 1, 0));
  }
}

TEST(Multicast, ADatagramHasLeftOnceItIsPosted) {
  Rig rig;
  std::deque<End> ends;
  const AddressHandle way(rig.a.device, IpAddress::parse("239.1.2.3"));
  ASSERT_TRUE(add_member(ends, rig.a, rig.a.context)
                  .qp.post_send({.to = way.to(kMulticastQpn, kGroupQkey)}));
  EXPECT_EQ(rig.a.tap.take(8).size(), 1U);
}

// On the local link a datagram leaves by `sendmsg`, at which a cancelled thread would unwind.
TEST(Multicast, APostIsNoCancellationPoint) {
  Config config;
  config.port.socket = "manaq-groups-" + std::to_string(getpid());
  const Device device(config);
  config.device.addresses = {IpAddress::parse("192.0.2.2")};
  const Device peer(config);
  const Backoff backoff({.spin = {}, .longest = std::chrono::milliseconds(1)});
  while (!device.link_up()) ASSERT_TRUE(backoff.sleep_within(std::chrono::seconds(30)));
  const ProtectionDomain domain(device);
  CompletionQueue cq(Context(device), 16);
  QueuePair qp(domain, cq, cq, {.type = IBV_QPT_UD});
  qp.activate(kGroupQkey);
  const AddressHandle way(device, IpAddress::parse("239.1.2.3"));
  bool is_posted = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    is_posted = bool{qp.post_send({.to = way.to(kMulticastQpn, kGroupQkey)})};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  EXPECT_TRUE(is_posted);
}

TEST(Multicast, WhatCannotWorkIsRefusedWithItsCause) {
  const auto refusal = [](auto call) -> std::string {
    try {
      call();
    } catch (const Error& error) {
      return error.what();
    }
    return "none";
  };
  using testing::HasSubstr;
  const IpAddress group = IpAddress::parse("224.1.1.1");
  Host& host = common_rig().a;
  End connected(host);
  EXPECT_THAT(refusal([&] { connected.qp.attach_to_group(group); }), HasSubstr("not of UD"));
  std::deque<End> ends;
  for (std::uint32_t i = 0; i < host.device.limits().max_mcast_qp_attach; ++i)
    add_member(ends, host, host.context).qp.attach_to_group(group);
  QueuePair& late = add_member(ends, host, host.context).qp;
  EXPECT_THAT(refusal([&] { late.attach_to_group(group); }), HasSubstr("is full"));
  EXPECT_THAT(refusal([&] { late.detach_from_group(group); }), HasSubstr("not attached"));
  EXPECT_THAT(refusal([&] { late.attach_to_group(address_of(2)); }), HasSubstr("no multicast"));
  Rig azure({.adapter = {.profile = Profile::azure}});
  End lacking(azure.a, {.type = IBV_QPT_UD});
  EXPECT_THAT(refusal([&] { lacking.qp.attach_to_group(group); }), HasSubstr("full profile"));
}

}  // namespace
}  // namespace manaq::test
