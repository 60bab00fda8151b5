// rdma-core's programs, fio, perftest and qperf, each against itself.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <deque>

#include "support/paths.hpp"
#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Tools : public Programs {
 protected:
  // For a program whose client takes the server's words and then its host.
  std::string against_itself(const std::string& line) { return meet(line, line + " 127.0.0.1"); }
};

TEST_F(Tools, ListAndDescribeTheDevice) {
  MANAQ_NEEDS("ibv_devices ibv_devinfo");
  EXPECT_THAT(run("--pair-end 1 ibv_devices"), ContainsRegex("manaq0\\s+0276ce53063535e9"));
  const std::string full = run("ibv_devinfo -v");
  for (const char* line :
       {"state:\\s+PORT_ACTIVE", "link_layer:\\s+Ethernet", "::ffff:192.0.2.1, RoCE v2",
        "2001:db8::1, RoCE v2", "atomic_cap:\\s+ATOMIC_HCA", "max_srq:\\s+32000", "MEM_WINDOW"})
    EXPECT_THAT(full, ContainsRegex(line));
  const std::string azure = run("--profile azure ibv_devinfo -v");
  for (const char* line :
       {"max_qp_wr:\\s+2048", "ATOMIC_NONE", "max_mw:\\s+0", "local_ca_ack_delay:\\s+16",
        "active_mtu:\\s+1024", "active_width:\\s+4X", "active_speed:\\s+50.0 Gbps"})
    EXPECT_THAT(azure, ContainsRegex(line));
}

TEST_F(Tools, PingPong) {
  MANAQ_NEEDS("ibv_rc_pingpong ibv_ud_pingpong ibv_uc_pingpong ibv_srq_pingpong");
  for (const char* line :
       {"ibv_rc_pingpong -g 0", "ibv_rc_pingpong -g 1 -e", "ibv_rc_pingpong -g 0 -N -s 20",
        "ibv_ud_pingpong -g 0", "ibv_ud_pingpong -g 1 -e", "ibv_rc_pingpong -g 0 -t",
        "ibv_uc_pingpong -g 0", "--profile azure ibv_uc_pingpong -g 1 -e",
        "ibv_srq_pingpong -g 0 -e", "--profile azure ibv_srq_pingpong -g 1",
        "--profile minimal ibv_srq_pingpong -g 0 -e",
        "--profile minimal ibv_rc_pingpong -g 0 -e"}) {
    const std::string output = against_itself(fmt::format("{} -c -n 50 -p PORT", line));
    EXPECT_THAT(output, HasSubstr("50 iters"));
  }
}

// It asks for a hop limit of 1, as Linux lets it.
TEST_F(Tools, PingPongCouldCrossARouter) {
  MANAQ_NEEDS("ibv_rc_pingpong tshark");
  const std::string capture = folder_ / "wire.pcapng";
  const std::string line = "ibv_rc_pingpong -g 0 -n 1 -s 8 -p PORT";
  meet(fmt::format("--set adapter.pcap={} {}", capture, line), line + " 127.0.0.1");
  Process reader(
      {.words = words_of("/usr/bin/tshark -Y infiniband -T fields -e ip.ttl -r " + capture),
       .unprivileged = false});
  EXPECT_THAT(output_of(reader), testing::MatchesRegex("(64\n)+"));
}

TEST_F(Tools, Rping) {
  MANAQ_NEEDS("rping");
  for (const auto& [ours, address] :
       {std::pair("", "192.0.2.1"), {"", "2001:db8::1"}, {"-q", "127.0.0.1"}}) {
    const std::string line = fmt::format("rping -V -v -C 10 -S 3000 {} -a {}", ours, address);
    EXPECT_THAT(meet("--pair-end 0 " + line + " -s", "--pair-end 1 " + line + " -c"),
                HasSubstr("rdma-ping-9"));
  }
}

TEST_F(Tools, AServerLearnsThatItsClientWasKilled) {
  MANAQ_NEEDS("rping");
  Process server(under_manaq("--pair-end 0 --set log.level=info rping -s"));
  await_listener(server);
  std::ignore = Process(under_manaq("--pair-end 1 rping -c -v -a 192.0.2.1")).await_out();
  // A request that was under way fails first, with IBV_WC_RETRY_EXC_ERR.
  EXPECT_THAT(server.finish().err, testing::ContainsRegex("DISCONNECT EVENT|failed status 12"));
}

TEST_F(Tools, UcmatoseAndUdaddy) {
  MANAQ_NEEDS("ucmatose udaddy");
  for (const std::string line : {"ucmatose -c 8", "ucmatose -m", "--profile azure udaddy -c 2"})
    EXPECT_THAT(meet(line, line + " -s 192.0.2.1"), HasSubstr("return status 0"));
}

TEST_F(Tools, RpingThroughAServedAdapter) {
  MANAQ_NEEDS("rping ibv_devinfo");
  const std::string socket = folder_ / "function";
  Process adapter({.words = {built("manaq-softnic"), "--socket", socket, "--set", "log.level=info",
                             "--set", "port.socket=" + (folder_ / "link").string()},
                   .unprivileged = false});
  while (!std::filesystem::exists(socket)) std::ignore = adapter.await_err();
  const std::string device = "--device vfio-user:" + socket;
  EXPECT_THAT(run(device + " ibv_devinfo"), HasSubstr("PORT_ACTIVE")) << "with no peer yet";
  EXPECT_THAT(run(device + " --set port.kind=dpdk ibv_devinfo"), HasSubstr("PORT_DOWN"));
  const std::string line = "rping -V -v -C 5 -S 9000 -a 192.0.2.1";
  EXPECT_THAT(meet(fmt::format("{} {} -s", device, line), "--pair-end 1 " + line + " -c"),
              HasSubstr("rdma-ping-4"));
}

TEST_F(Tools, FioWritesAndReads) {
  MANAQ_NEEDS("fio");
  const std::string line =
      "fio --name=job --ioengine=rdma --port=7471 --bs=64k --size=1m --iodepth=4 --thread";
  const std::string client = line + " --rw=write --hostname=127.0.0.1 --verb=";
  for (const char* verb : {"write", "read"})
    EXPECT_THAT(meet(line + " --rw=read", client + verb), HasSubstr("io=1024KiB"));
}

class Perftest : public Tools, public testing::WithParamInterface<const char*> {};

// The server of a one-sided test makes no call meanwhile.
TEST_P(Perftest, WithAndWithoutTheConnectionManager) {
  MANAQ_NEEDS("ib_send_lat");
  for (const char* meeting : {"", "-R"}) {
    const std::string line = fmt::format("{} -F -n 30 -u 18 -p PORT {}", GetParam(), meeting);
    EXPECT_THAT(against_itself(line), ContainsRegex("\n +[0-9]+ +[39]0 "));  // 30 for each QP
  }
}

INSTANTIATE_TEST_SUITE_P(Tools, Perftest,
                         testing::Values("ib_send_lat", "ib_write_lat", "ib_read_lat",
                                         "ib_atomic_lat", "ib_send_bw", "ib_write_bw", "ib_read_bw",
                                         "ib_atomic_bw", "ib_send_lat -c UD",
                                         "ib_send_bw -c UD -s 4096", "ib_send_lat -e",
                                         "ib_send_bw --use-srq -q 3",
                                         "--profile azure ib_send_lat --use-srq",
                                         "--profile azure ib_send_bw -e -s 64 -I 64"),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::erase(name, '-');
                           std::ranges::replace(name, ' ', '_');
                           return name;
                         });

// The connection manager has no UC.
TEST_F(Tools, PerftestOverUc) {
  MANAQ_NEEDS("ib_send_lat");
  for (const char* test : {"ib_send_lat", "ib_send_bw", "ib_write_lat", "ib_write_bw"})
    EXPECT_THAT(against_itself(fmt::format("{} -c UC -F -n 30 -p PORT", test)),
                ContainsRegex("\n +[0-9]+ +30 "));
}

// Its sender waits 3 s for the switches, and a receiver ends when it has every message.
TEST_F(Tools, MckeyReachesThreeReceivers) {
  MANAQ_NEEDS("mckey stdbuf");
  const std::string line = "stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1 -C 20";
  std::deque<Process> receivers;
  for (int i = 0; i < 3; ++i) {
    const Process& receiver = receivers.emplace_back(under_manaq(line));
    while (receiver.await_out().find("joined dgid") == std::string::npos) continue;
  }
  EXPECT_THAT(run(line + " -s"), HasSubstr("return status 0"));
  for (Process& receiver : receivers)
    EXPECT_THAT(output_of(receiver), HasSubstr("data transfers complete"));
}

// Its server forks for each test. Without -cm1, which its UD tests lack, it knows only LIDs.
TEST_F(Tools, Qperf) {
  MANAQ_NEEDS("qperf");
  Process server(under_manaq("qperf -lp PORT"));
  await_port();
  for (const std::string tests : {"rc_lat rc_bi_bw rc_rdma_read_bw rc_rdma_write_lat "
                                  "rc_rdma_write_poll_lat ver_rc_compare_swap "
                                  "ver_rc_fetch_add ud_lat ud_bw uc_lat",
                                  "-cm1 rc_bw rc_rdma_read_lat rc_rdma_write_bw"}) {
    const std::string output = run("qperf 127.0.0.1 -lp PORT -t 1 -to 30 " + tests);
    for (const std::string& test : words_of(tests)) {
      if (test != "-cm1") {
        EXPECT_THAT(output, ContainsRegex(test + ":\n +[a-z_]+ += +[0-9.]*[1-9]"));
      }
    }
  }
  run("qperf 127.0.0.1 -lp PORT quit");
}

}  // namespace
}  // namespace manaq::test
