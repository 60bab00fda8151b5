#include "sim/fixture.hpp"

namespace manaq::test {
namespace {

TEST(KeepAlive, FindsAnIdlePeersDeathFromEitherEnd) {
  for (const Profile profile : {Profile::full, Profile::azure, Profile::minimal}) {
    for (const bool server_dies : {true, false}) {
      ThreeNodes net(posing_as(profile));
      const Ends ends = net.connect();
      net.run_for(1min);
      (server_dies ? net.b : net.a).crash();
      const Connection& survivor = server_dies ? ends.client : ends.server;
      EXPECT_TRUE(net.run_until([&] { return !survivor.is_open(); }, 15s));
      if (profile == Profile::minimal) continue;  // its device gives no cause
      EXPECT_EQ(survivor.why_closed(), "the peer has not answered a keep-alive");
    }
  }
}

TEST(KeepAlive, FindsAPeerThatHasRestarted) {
  ThreeNodes net;
  const Ends ends = net.connect({.keep_alive = 100ms});
  net.b.restart();
  EXPECT_TRUE(net.run_until([&] { return !ends.client.is_open(); }, 1s));
}

TEST(KeepAlive, NeedsNoReceiveAndNoRightOfThePeer) {
  ThreeNodes net({.network = {.loss = 0.02}});
  const Ends ends = net.connect({}, {.responder_resources = 0, .access = 0, .keep_alive = {}});
  net.run_for(1h);
  EXPECT_TRUE(ends.client.is_open() && ends.server.is_open());
  EXPECT_GE(count_of(net.b, "rx_write_requests"), 3600 / 5);
  EXPECT_EQ(count_of(net.a, "rx_write_requests"), 0);
}

TEST(KeepAlive, CanBeTurnedOffAndOnAgain) {
  ThreeNodes net;
  Ends ends = net.connect();
  ends.client.keep_alive({});
  net.b.crash();
  net.run_for(1h);
  EXPECT_TRUE(ends.client.is_open());
  ends.client.keep_alive(1ms);
  EXPECT_TRUE(net.run_until([&] { return !ends.client.is_open(); }, 1s));
}

}  // namespace
}  // namespace manaq::test
