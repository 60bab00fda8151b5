#include <poll.h>
#include <pthread.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <sanitizer/asan_interface.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "capi/fixture.hpp"
#include "manaq/device.hpp"
#include "manaq/version.hpp"

namespace manaq::test::from_c {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::StrEq;

TEST(Texts, NameEveryCodeAndTheRelease) {
  EXPECT_EQ(manaq_version(), version());
  EXPECT_STREQ(manaq_strerror(-EINVAL), "Invalid argument");
  for (const int stray : {EINVAL, -99999, INT_MIN})
    EXPECT_STREQ(manaq_strerror(stray), "Unknown error");
  EXPECT_STREQ(manaq_post_status_str(MANAQ_POST_QUEUE_FULL), "the queue is full");
  for (const int stray : {-1, 100, 257})
    EXPECT_STREQ(manaq_post_status_str(stray), "unknown status");
}

TEST(Errors, HaveACodeACauseAndARemedyAndClearTheHandle) {
  const Host host;
  const Lcore lcore(host);
  const manaq_qp_options options{.max_send_wr = 1U << 30};
  const Owned<manaq_qp> earlier = lcore.qp();
  manaq_qp* qp = earlier.get();
  EXPECT_EQ(manaq_qp_create(host.pd.get(), lcore.cq.get(), lcore.cq.get(), &options, &qp), -EINVAL);
  EXPECT_EQ(qp, nullptr);
  EXPECT_THAT(manaq_last_error(), AllOf(StartsWith("cannot create a queue pair: max_send_wr is "),
                                        HasSubstr("\n  remedy: ")));
}

TEST(Errors, BelongToTheirThread) {
  const Owned<manaq_config> config = config_with({});
  ASSERT_NE(manaq_config_set(config.get(), "mine", "1"), 0);
  std::thread([&] {
    EXPECT_STREQ(manaq_last_error(), "");
    EXPECT_THAT(outcome(manaq_config_set(config.get(), "theirs", "1")), HasSubstr("theirs"));
  }).join();
  EXPECT_THAT(manaq_last_error(), HasSubstr("mine"));
}

TEST(Errors, ThatAreTooLongEndBetweenTwoCharacters) {
  for (std::string path : {"", "x"}) {
    while (path.size() < 5000) path += "é";
    ASSERT_NE(manaq_config_load(config_with({}).get(), path.c_str()), 0);
    EXPECT_THAT(manaq_last_error(), testing::EndsWith("é"));
  }
}

TEST(Errors, NameAMissingOrImpossibleArgument) {
  const Host host;
  const Lcore lcore(host);
  manaq_cq* cq = nullptr;
  manaq_qp* qp = nullptr;
  EXPECT_EQ(outcome(manaq_cq_create(nullptr, 1, &cq)),
            "Invalid argument: cannot create a completion queue: `context` is NULL");
  EXPECT_THAT(outcome(manaq_cq_create(lcore.context.get(), 1, nullptr)), HasSubstr("new handle"));
  manaq_qp_options options{};
  std::memset(&options.fixed_wqes, 1, sizeof options.fixed_wqes);
  EXPECT_THAT(
      outcome(manaq_qp_create(host.pd.get(), lcore.cq.get(), lcore.cq.get(), &options, &qp)),
      HasSubstr("is no manaq_want"));

  const auto connecting = [&](const char* address, const manaq_connect_options& given) {
    return outcome(manaq_qp_connect(lcore.qp().get(), address, 2, &given));
  };
  EXPECT_THAT(connecting(nullptr, {}), HasSubstr("`peer_address` is NULL"));
  EXPECT_THAT(connecting("192.0.2", {}), HasSubstr("192.0.2"));
  EXPECT_THAT(connecting(host.address(), {.timeout = 256 + 14}), HasSubstr("`timeout` is 270"));
  EXPECT_THAT(connecting(host.address(), {.retry_cnt = -2}), HasSubstr("`retry_cnt` is -2"));
  manaq_connect_options in_bytes{};
  const int bytes = 1024;
  std::memcpy(&in_bytes.path_mtu, &bytes, sizeof bytes);
  EXPECT_THAT(connecting(host.address(), in_bytes), HasSubstr("such as IBV_MTU_1024"));
}

struct CommandLine {
  explicit CommandLine(std::vector<std::string> given) : words(std::move(given)) {
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
  }
  int take(manaq_config* config) { return manaq_config_take_options(config, &argc, argv.data()); }
  [[nodiscard]] std::vector<char*> left() const { return {argv.begin(), argv.begin() + argc + 1}; }

  std::vector<std::string> words;
  int argc = static_cast<int>(words.size());
  std::vector<char*> argv;
};

TEST(Settings, ComeFromAFileTheEnvironmentAndTheCommandLineWhoseOtherWordsStay) {
  const std::string path = testing::TempDir() + "capi-" + std::to_string(getpid()) + ".toml";
  std::ofstream(path) << "[device]\r\naddresses = [\"192.0.2.7\", \"2001:db8::7\"]\r\n";
  const Owned<manaq_config> config = config_with({});
  check(manaq_config_load(config.get(), path.c_str()));
  std::filesystem::remove(path);
  setenv("MANAQ_ADAPTER_MTU", "1500", 1);
  EXPECT_EQ(manaq_config_load_environment(config.get()), 0);
  unsetenv("MANAQ_ADAPTER_MTU");
  CommandLine line({"program", "-v", "--", "one", "--profile", "azure", "azure", "-v"});
  check(line.take(config.get()));
  EXPECT_THAT(line.left(),
              ElementsAre(StrEq("program"), StrEq("one"), StrEq("azure"), StrEq("-v"), nullptr));

  const Host host(config.get());
  EXPECT_STREQ(host.address(), "192.0.2.7");
  EXPECT_STREQ(manaq_device_address(host.device.get(), 1), "2001:db8::7");
  EXPECT_EQ(manaq_device_address(host.device.get(), 2), nullptr);
  EXPECT_EQ(manaq_device_limits(host.device.get())->max_cqe, 2048);
  EXPECT_EQ(manaq_device_limits(host.device.get())->active_mtu, IBV_MTU_1024);
  EXPECT_THAT(outcome(manaq_config_load(config.get(), path.c_str())), HasSubstr(path));
}

TEST(Settings, AndTheCommandLineStayAsTheyWereAfterAFailure) {
  const Owned<manaq_config> config = config_with({});
  CommandLine line({"program", "--set", "device.addresses=192.0.2.9", "--profile", "nope"});
  const std::vector<char*> before = line.left();
  EXPECT_THAT(outcome(line.take(config.get())), HasSubstr("nope"));
  EXPECT_EQ(line.left(), before);
  EXPECT_STREQ(Host(config.get()).address(), "192.0.2.1");
  EXPECT_EQ(CommandLine({}).take(config.get()), 0);
}

TEST(Devices, HaveTheLimitsThatCppSeesAndRefuseWhatTheyLack) {
  const Host host(Settings{{"adapter.profile", "minimal"}});
  const Device device({.adapter = {.profile = Profile::minimal}, .port = {.kind = PortKind::none}});
  const manaq_limits& limits = *manaq_device_limits(host.device.get());
  EXPECT_EQ(limits.max_qp_wr, device.limits().max_qp_wr);
  EXPECT_EQ(limits.max_send_sge, device.limits().max_send_sge);
  EXPECT_EQ(limits.max_recv_sge, 1);
  EXPECT_FALSE(limits.fixed_wqes);
  EXPECT_EQ(manaq_device_link_up(host.device.get()), device.link_up());

  const Lcore lcore(host, IBV_ACCESS_LOCAL_WRITE);
  const manaq_qp_options preferring{.fixed_wqes = MANAQ_WANT_PREFERRED};
  EXPECT_EQ(manaq_qp_get_options(lcore.qp(preferring).get()).fixed_wqes, MANAQ_WANT_NO);
  const manaq_qp_options requiring{.fixed_wqes = MANAQ_WANT_REQUIRED};
  manaq_qp* qp = nullptr;
  EXPECT_EQ(manaq_qp_create(host.pd.get(), lcore.cq.get(), lcore.cq.get(), &requiring, &qp),
            -EOPNOTSUPP);
}

TEST(Devices, GiveAsManyCountersAsFitEachWithItsWholeName) {
  const Host host;
  const Counters expected = Device({.port = {.kind = PortKind::none}}).counters();
  std::vector<manaq_counter> counters(expected.size());
  ASSERT_EQ(manaq_device_counters(host.device.get(), counters.data(), 1), expected.size());
  EXPECT_STREQ(counters[1].name, "");
  manaq_device_counters(host.device.get(), counters.data(), counters.size());
  for (const manaq_counter& counter : counters) EXPECT_TRUE(expected.contains(counter.name));
  EXPECT_EQ(manaq_device_counters(host.device.get(), nullptr, 1), -EINVAL);
}

TEST(Devices, TellOfEventsThroughTheirDescriptor) {
  const Host host;
  manaq_event event{};
  while (manaq_device_next_event(host.device.get(), &event)) {
  }
  check(manaq_device_set_pkey(host.device.get(), 1, 0x8001));
  pollfd watched{manaq_device_event_fd(host.device.get()), POLLIN, 0};
  ASSERT_EQ(poll(&watched, 1, 60'000), 1);
  ASSERT_TRUE(manaq_device_next_event(host.device.get(), &event));
  EXPECT_EQ(event.type, IBV_EVENT_PKEY_CHANGE);
  EXPECT_FALSE(manaq_device_next_event(host.device.get(), &event));
}

TEST(Handles, MayBeDestroyedBeforeWhatWasMadeFromThemAndLeaveNothingOpen) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  {
    Host host;
    Lcore lcore(host);
    const Owned<manaq_qp> qp = lcore.qp();
    const auto listener = lcore.listen();
    host.device.reset();
    host.pd.reset();
    lcore.context.reset();
    lcore.cq.reset();
    EXPECT_EQ(
        outcome(manaq_connect(qp.get(), "192.0.2.1", manaq_listener_port(listener.get()), nullptr)),
        "success");
  }
  EXPECT_EQ(descriptors(), before);
  manaq_qp_destroy(nullptr);
  manaq_listener_destroy(nullptr);
}

// g++'s ASan leaves its marks on the frames that a cancel unwinds, and meets them as the thread
// ends.
struct StackCleaner {  // NOLINT(*-special-member-functions)
  ~StackCleaner() {
    [[maybe_unused]] constexpr std::size_t kBytes = 256 << 10;
    ASAN_UNPOISON_MEMORY_REGION(reinterpret_cast<char*>(this) - kBytes, kBytes);
  }
};

[[gnu::no_sanitize_address]] void* wait_for_ever(void* context) {
  StackCleaner cleaner;  // NOLINT(misc-const-correctness)
  for (;;) manaq_context_wait(static_cast<manaq_context*>(context), -1);
}

TEST(Threads, MayBeCancelledWhileTheyWait) {
  Host host;
  Lcore lcore(host);
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, nullptr, wait_for_ever, lcore.context.get()), 0);
  pthread_cancel(thread);
  void* result = nullptr;
  pthread_join(thread, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
}

// The port's ring leads back to itself.
TEST(SharedPort, TakesTheDevicesFramesAndLeavesTheProgramsOwn) {
  rte_ring* ring = rte_ring_create("capi", 1024, SOCKET_ID_ANY, 0);
  rte_mempool* pool =
      rte_pktmbuf_pool_create("capi-port", 63, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
  const auto port = static_cast<std::uint16_t>(rte_eth_from_ring(ring));
  const rte_eth_conf usual{};
  ASSERT_EQ(rte_eth_dev_configure(port, 1, 1, &usual), 0);
  const Owned<manaq_config> config = config_with({});
  manaq_shared_port* refused = nullptr;
  EXPECT_NE(manaq_shared_port_create(port, 5, config.get(), &refused), 0);
  {
    const auto shared = make(manaq_shared_port_destroy, manaq_shared_port_create, port,
                             std::uint16_t{0}, config.get());
    std::array<rte_mbuf*, 2> burst{rte_pktmbuf_alloc(pool), rte_pktmbuf_alloc(pool)};
    rte_mbuf* const own = burst[1];
    for (const std::uint8_t host : std::array<std::uint8_t, 2>{1, 9}) {
      std::array<std::uint8_t, 60> arp{255, 255, 255, 255, 255, 255, 2, 0, 0, 0, 0,
                                       2,   8,   6,   0,   1,   8,   0, 6, 4, 0, 1};
      std::ranges::copy(std::array<std::uint8_t, 4>{192, 0, 2, host}, &arp[38]);
      std::ranges::copy(arp, rte_pktmbuf_append(burst[host == 1 ? 0 : 1], arp.size()));
    }
    ASSERT_EQ(manaq_shared_port_take(shared.get(), burst.data(), burst.size()), 1);
    EXPECT_EQ(burst[0], own);
    rte_pktmbuf_free(own);
  }
  rte_eth_dev_info info{};
  ASSERT_EQ(rte_eth_dev_info_get(port, &info), 0);
  rte_eth_dev_close(port);
  rte_dev_remove(info.device);
  rte_mempool_free(pool);
  rte_ring_free(ring);
}

}  // namespace
}  // namespace manaq::test::from_c
