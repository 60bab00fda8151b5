// Several addresses of one subsystem.
#include "nvmf/host/host_rig.hpp"

namespace manaq::test {
namespace {

// Three times 1.5 s in whole seconds, and the quiesce time.
constexpr Time kForeignFence = 8s;
const InitiatorOptions kBriefKeepAlive{.keep_alive = 1500ms};

std::size_t connected(const Initiator& host) {
  return std::ranges::count(host.paths(), true, &PathInfo::connected);
}

void cut_ipv6(HostRig& rig) {
  rig.rig.meddler = [](const Host&, Frame frame) {
    return frame[12] == 0x86 ? std::vector<Frame>{} : std::vector<Frame>{std::move(frame)};
  };
}

TEST(NvmfPaths, EachGetsItsShareAndItsFlush) {
  HostRig rig;
  ForeignTarget target(rig);
  Initiator host = rig.host();
  const std::string data = noise(9 * 4096, 1);
  for (std::size_t at = 0; at < data.size(); at += 4096) rig.write(host, at, data.substr(at, 4096));
  for (const PathInfo& path : host.paths()) EXPECT_EQ(path.commands, 3);
  rig.run(rig.a(), host.flush(1));
  EXPECT_EQ(target.flushes, (std::map<std::uint16_t, int>{{1, 1}, {2, 1}, {3, 1}}));
  EXPECT_TRUE(rig.read(host, 0, data.size()) == data);
}

TEST(NvmfPaths, AWriteIsNotRepeatedWhileItsFirstTryMayLand) {
  HostRig rig;
  ForeignTarget target(rig);
  Initiator host = rig.host(kBriefKeepAlive);
  target.stalling_ports = {1};
  const Background first(rig.a(), rig.writing(host, 0, std::string(512, 'o')));
  ASSERT_TRUE(rig.run_until([&] { return !target.stalled.empty(); }));
  target.stalling_ports.clear();
  target.drop(1);

  // The rest goes on, and the path comes back, with a controller that proves nothing.
  const Time lost = rig.rig.now;
  rig.write(host, 512, noise(512, 2));
  EXPECT_EQ(rig.read(host, 512, 512), noise(512, 2));
  rig.pass(lost + kForeignFence - 50ms - rig.rig.now);
  EXPECT_EQ(connected(host), 3);
  EXPECT_FALSE(first.ended());
  EXPECT_EQ(target.blocks().substr(0, 512), std::string(512, '\0'));

  rig.pass(200ms);
  ASSERT_TRUE(first.ended());
  EXPECT_EQ(first.failure(), "");
  EXPECT_EQ(target.blocks().substr(0, 512), std::string(512, 'o'));
}

TEST(NvmfPaths, AControllerIsKnownToBeGoneWhenItsIdComesAgain) {
  HostRig rig;
  ForeignTarget target(rig);
  rig.paths.resize(1);
  Initiator host = rig.host();
  target.stalling_ports = {1};
  const Background write(rig.a(), rig.writing(host, 0, noise(512, 3)));
  ASSERT_TRUE(rig.run_until([&] { return !target.stalled.empty(); }));
  target.stalling_ports.clear();
  target.crash();
  EXPECT_TRUE(rig.run_until([&] { return write.ended(); }, 1s));
  EXPECT_EQ(target.blocks().substr(0, 512), noise(512, 3));
}

TEST(NvmfPaths, AWriteThatTimesOutFailsOnlyOnceNoTryMayLand) {
  HostRig rig;
  ForeignTarget target(rig);
  Initiator host = rig.host({.keep_alive = 1500ms, .command_timeout = 400ms});
  target.stalling_ports = {1, 2, 3};
  const Background write(rig.a(), rig.writing(host, 0, noise(512, 4)));
  ASSERT_TRUE(rig.run_until([&] { return target.stalled.size() == 3; }));
  rig.pass(kForeignFence);
  EXPECT_FALSE(write.ended());
  ASSERT_TRUE(rig.run_until([&] { return write.ended(); }));
  EXPECT_THAT(write.failure(), HasSubstr("each try has timed out"));
}

TEST(NvmfPaths, AFlushDoesNotVouchForAForeignControllerThatIsLost) {
  HostRig rig;
  ForeignTarget target(rig);
  Initiator host = rig.host();
  rig.write(host, 0, noise(512, 5));  // on the first
  target.closed_ports = {1};
  target.drop(1);
  EXPECT_THAT(
      error_text([&] { rig.run(rig.a(), host.flush(1)); }, std::errc::state_not_recoverable),
      HasSubstr("may have lost them"));
  EXPECT_EQ(host.lost_caches(1), 1);
  rig.run(rig.a(), host.disconnect());
}

TEST(NvmfPaths, ASilentOneLosesNothingOfManaqsTargetAndComesBack) {
  HostRig rig;
  rig.serve(exporting(rig.image()));
  Initiator host = rig.host({.keep_alive = 1s});
  const std::string data = noise(1 << 20, 6);
  rig.write(host, 1 << 20, data);
  cut_ipv6(rig);
  const Buffer copy = rig.a().buffer(data.size());
  const Background write(rig.a(), rig.writing(host, 0, data));
  EXPECT_TRUE(rig.finishes({{rig.a(), host.read(1, 1 << 20, copy)}}));
  EXPECT_FALSE(write.ended());  // a read need not wait
  EXPECT_TRUE(rig.finishes({write, {rig.a(), host.flush(1)}}));
  EXPECT_TRUE(copy.text() == data && file_text(rig.image().path).substr(0, 2 << 20) == data + data);
  EXPECT_EQ(connected(host), 1);

  rig.rig.meddler = {};
  EXPECT_TRUE(rig.run_until([&] { return connected(host) == 2; }));
  EXPECT_EQ(host.lost_caches(1), 0);
  cut_ipv6(rig);
  rig.run(rig.a(), host.disconnect());
}

TEST(NvmfPaths, ARestartCountsBeforeAnyIoThoughAPathHasNotNoticedIt) {
  HostRig rig;
  rig.serve(exporting(rig.image()));
  Initiator host = rig.host();
  rig.write(host, 0, noise(512, 8));
  cut_ipv6(rig);
  rig.serve(exporting(rig.image()));
  ASSERT_TRUE(rig.run_until([&] { return host.reconnects() == 1; }));
  EXPECT_EQ(host.lost_caches(1), 1);
}

TEST(NvmfPaths, OneIsEnoughToConnectAndAllMustBeLostToFail) {
  HostRig rig;
  ForeignTarget target(rig);
  target.closed_ports = {1, 3};
  Initiator host = rig.host({.reconnect_for = 2s});
  rig.pass(5s);
  EXPECT_EQ(connected(host), 1);
  target.closed_ports = {2};
  ASSERT_TRUE(rig.run_until([&] { return connected(host) == 3; }));
  target.drop(2);
  rig.pass(5s);
  rig.write(host, 0, noise(512, 7));

  target.closed_ports = {1, 2, 3};
  target.crash();
  EXPECT_THAT(error_text([&] { rig.read(host, 0, 512); }, std::errc::connection_aborted),
              HasSubstr("the connection is lost"));
  EXPECT_THAT(error_text([&] { rig.host(); }, std::errc::connection_refused),
              HasSubstr("192.0.2.2"));
  EXPECT_TRUE(rig.run_until([&] { return rig.a().counters().at("tasks") == 0; }));
}

TEST(NvmfPaths, MustLeadToOneSubsystem) {
  HostRig rig;
  rig.serve(exporting());
  TargetConfig twin = opened(exporting());
  twin.local.port = 4421;
  Target other(*rig.runtime_b, twin);
  rig.paths[1].port = rig.run(rig.b(), other.start()).port;
  EXPECT_THAT(error_text([&] { rig.host(); }), HasSubstr("is another disk than on another path"));
  rig.paths[1] = rig.paths[0];
  EXPECT_THAT(error_text([&] { rig.host(); }), HasSubstr("192.0.2.2:4420 is given twice"));
  rig.paths.clear();
  EXPECT_THAT(error_text([&] { rig.host(); }), HasSubstr("there are 0 addresses"));
}

}  // namespace
}  // namespace manaq::test
