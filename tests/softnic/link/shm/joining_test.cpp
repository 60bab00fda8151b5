// Who is on the link, and under which address.
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <future>

#include "base/unix_socket.hpp"
#include "softnic/link/shm/connection.hpp"
#include "softnic/link/shm/fixture.hpp"
#include "softnic/link/shm/names.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::softnic {
namespace {

using testing::HasSubstr;

TEST_F(LocalLink, DevicesTakeTheFirstFreeAddressesAndAllReachEachOther) {
  const Device second = open("192.0.2.2,2001:db8::2");
  EXPECT_FALSE(second.link_up());
  std::optional<Device> first = open();
  Config choosy = config();
  choosy.set("device.reserved", "2001:db8::3");
  const Device fourth(choosy);
  EXPECT_EQ(address_of(*first), "192.0.2.1");
  EXPECT_EQ(address_of(fourth), "192.0.2.4");
  EXPECT_EQ(fourth.addresses().back().to_string(), "2001:db8::4");
  EXPECT_TRUE(reaches(*first, second) && reaches(second, fourth) && reaches(fourth, *first));
  EXPECT_TRUE(eventually([&] { return second.link_up(); }));
  first.reset();
  EXPECT_EQ(address_of(open()), "192.0.2.1");
}

TEST_F(LocalLink, DevicesThatOpenAtOnceMeetOnce) {
  std::vector<std::future<Device>> opening(6);
  for (auto& one : opening) one = std::async(std::launch::async, [this] { return open(); });
  std::vector<Device> devices;
  for (auto& one : opening) devices.push_back(one.get());
  for (const Device& from : devices) {
    for (const Device& to : devices) {
      ASSERT_EQ(&from == &to, address_of(from) == address_of(to));
      Station sender(from);
      Station receiver(to);
      connect(sender, receiver);
      ASSERT_TRUE(passes_a_message(sender, receiver));
    }
  }
}

TEST_F(LocalLink, OpeningWaitsForAPeerThatRunsButIsSlowAndNotForEver) {
  const Names names({.socket = name_});
  const std::unique_ptr<Names::Held> never_answers = names.take("1");
  const auto start = std::chrono::steady_clock::now();
  const Device device = open();
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::seconds(2));
  EXPECT_FALSE(device.link_up());
}

TEST_F(LocalLink, APeerThatIsStoppedIsToldFromOneThatRunsAndJoinsLater) {
  const test::Process peer(
      {.words = {test::built("tests/mesh/mesh"), "member", "1", name_}, .unprivileged = false});
  const Names names({.socket = name_});
  shm::Connection probe{{}, shm::Connection::State::calling};
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(probe.socket = names.call("1").socket); }));
  EXPECT_FALSE(probe.is_stopped());
  kill(peer.pid(), SIGSTOP);
  ASSERT_TRUE(eventually([&] { return probe.is_stopped(); }));
  const Device device = open();
  kill(peer.pid(), SIGCONT);
  EXPECT_TRUE(eventually([&] { return device.link_up(); }));
}

TEST_F(LocalLink, ADeviceWhoseAddressIsTakenSaysSoAndJoinsWhenThatIsFree) {
  const Device client = open("192.0.2.9");
  std::optional<Device> holder = open("10.0.0.1");
  testing::internal::CaptureStderr();
  const Device late = open("10.0.0.2,10.0.0.1");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("process " + std::to_string(getpid()) + " has the address 10.0.0.1"));
  EXPECT_TRUE(late.address_is_taken());
  EXPECT_FALSE(late.link_up());
  EXPECT_FALSE(open("10.0.0.2").address_is_taken());
  Station one(late);
  Station other(late);
  connect(one, other);
  EXPECT_TRUE(passes_a_message(one, other));

  holder.reset();
  EXPECT_TRUE(eventually([&] { return late.link_up(); }));
  EXPECT_FALSE(late.address_is_taken());
  EXPECT_TRUE(reaches(late, client));
}

TEST_F(LocalLink, OtherNamesAndOtherVlansAreOtherLinks) {
  const Device first = open();
  Config other = config();
  other.port.vlan = 7;
  EXPECT_EQ(address_of(Device(other)), "192.0.2.1");
  name_ += std::string(100, 'x');
  const Device long_named = open();
  EXPECT_EQ(address_of(long_named), "192.0.2.1");
  EXPECT_TRUE(reaches(open(), long_named));
  EXPECT_FALSE(first.link_up());
}

TEST_F(LocalLink, APathIsAFolderOfSocketsForItsOwnerAlone) {
  namespace fs = std::filesystem;
  name_ = testing::TempDir() + name_;
  ASSERT_EQ(bind_to(unix_socket(SOCK_SEQPACKET), name_),
            0);  // as a killed program left it
  const mode_t mask = umask(0);
  std::optional<Device> first = open();
  umask(mask);
  EXPECT_EQ(fs::status(name_).permissions(), fs::perms{0700});
  for (const fs::directory_entry& entry : fs::directory_iterator(name_))
    EXPECT_EQ(entry.status().permissions(), fs::perms{0600});
  const std::string stale = name_ + "/" + std::to_string(geteuid()) + "-0-192.0.2.2";
  ASSERT_EQ(bind_to(unix_socket(SOCK_SEQPACKET), stale), 0);
  {
    const Device second = open();
    EXPECT_EQ(address_of(second), "192.0.2.2");
    EXPECT_TRUE(reaches(second, *first));
  }
  first.reset();
  EXPECT_TRUE(fs::remove(name_)) << "it is empty";

  std::ofstream(name_) << "notes";
  EXPECT_THAT(test::error_text([&] { std::ignore = open(); }, std::errc::not_a_directory),
              HasSubstr("port.socket"));
  EXPECT_EQ(fs::file_size(name_), 5);
  fs::remove(name_);
}

TEST_F(LocalLink, AnotherUserWhoTakesOurNamesIsPassedOver) {
  const Names ours({.socket = name_});
  std::vector<std::unique_ptr<Names::Held>> squatted;
  // The system call changes this thread alone.
  std::thread([&] {
    if (syscall(SYS_setresuid, -1, 4001, -1) != 0) return;
    for (const char* name : {"1", "192.0.2.1", "tcp-7471"}) squatted.push_back(ours.take(name));
  }).join();
  if (squatted.empty()) GTEST_SKIP() << "acting as another user needs CAP_SETUID";

  const Device server = open("192.0.2.1");
  const Device client = open();
  EXPECT_TRUE(reaches(client, server));
  cm::Manager manager(client, Context(client));
  EXPECT_NO_THROW(std::ignore = manager.listen({.port = 7471}));
  const ProcessSocket call = squatted.front()->socket().accept();
  std::array<char, 1> byte{};
  EXPECT_EQ(recv(call.get(), byte.data(), 1, 0), 0) << "it is told nothing";
}

TEST_F(LocalLink, AutomaticAddressesNeedALinkThatGivesThem) {
  Config wrong = config();
  wrong.port = {.kind = PortKind::dpdk, .device = "net_null0"};
  EXPECT_THAT(test::error_text([&] { Device{wrong}; }), HasSubstr("name them in device.addresses"));
  wrong.port.kind = PortKind::none;
  EXPECT_EQ(address_of(Device(wrong)), "192.0.2.1");
}

TEST_F(LocalLink, ComingAndGoingLeaksNothing) {
  const Device stays = open();
  const auto mappings = [] {
    std::ifstream file("/proc/self/maps");
    std::size_t count = 0;
    for (std::string line; std::getline(file, line);)
      count += line.find("memfd:manaq-") != std::string::npos ? 1 : 0;
    return count;
  };
  const auto visit = [&] {
    Station here(stays);
    Station visitor(open());
    connect(here, visitor);
    EXPECT_TRUE(passes_a_message(here, visitor));
  };
  const auto is_alone = [&] { return !stays.link_up() && mappings() == 1; };
  visit();
  ASSERT_TRUE(eventually(is_alone));
  const auto descriptors = open_descriptors();
  for (int round = 0; round < 3; ++round) {
    visit();
    ASSERT_TRUE(eventually(is_alone)) << "the next visitor has the same addresses";
  }
  EXPECT_TRUE(eventually([&] { return open_descriptors() <= descriptors; }));
}

}  // namespace
}  // namespace manaq::softnic
