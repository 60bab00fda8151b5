// Peers that leave, sleep, stall or lie.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <fstream>
#include <list>

#include "base/addresses.hpp"
#include "softnic/link/ring.hpp"
#include "softnic/link/shm/fixture.hpp"
#include "softnic/link/shm/messages.hpp"
#include "softnic/link/shm/names.hpp"
#include "softnic/link/shm/shared_file.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

// Speaks the link's protocol by hand, as 192.0.2.9 with the QP 256. It reads no ring.
class Puppet {
 public:
  static constexpr std::uint32_t kQp = 256;

  explicit Puppet(const std::string& link)
      : names_({.socket = link}), socket_(names_.call("1").socket) {
    reinterpret_cast<Directory*>(directory_.pages.bytes().data())->set_queue_of(kQp, 1);
  }

  [[nodiscard]] static IpAddress address() { return IpAddress::parse("192.0.2.9"); }
  template <class Body>
  void say(const Body& body, const std::vector<int>& files = {}) const {
    EXPECT_EQ(shm::send(socket_.get(), bytes_of(body), files), 0);
  }
  // Empty at the end of the connection.
  shm::Message hear(std::optional<shm::Type> type) {
    for (;;) {
      pollfd readable{socket_.get(), POLLIN, 0};
      EXPECT_EQ(poll(&readable, 1, 60'000), 1);
      shm::Message message = shm::peek(socket_.get(), buffer_).value_or(shm::Message{});
      shm::consume(socket_.get());
      if (message.bytes.empty() || message.type() == type) return message;
    }
  }
  [[nodiscard]] bool is_put_off() { return hear({}).bytes.empty(); }
  // With no farewell.
  void die() const { shutdown(socket_.get(), SHUT_RDWR); }
  // Returns the other's Hello.
  shm::Message join(std::vector<int> files = {}) {
    say(shm::Call{.number = 9, .incarnation = 9});
    shm::Message theirs = hear(shm::Type::hello);
    files.insert(files.begin(), directory_.file.get());
    say(shm::Hello{.mac = mac_for(address()), .incarnation = 9, .mtu = 4200}, files);
    return theirs;
  }

 private:
  Names names_;
  ProcessSocket socket_;
  SharedFile directory_ = SharedFile::create("puppet", sizeof(Directory), SharedFile::Access::read);
  std::array<std::byte, 8192> buffer_{};
};

class Peers : public LocalLink {
 protected:
  Peers() {
    connect(ours_, theirs_);
    device_.add_neighbour(Puppet::address(), mac_for(Puppet::address()));
  }
  void TearDown() override { EXPECT_TRUE(passes_a_message(ours_, theirs_)) << "it harms no other"; }

  [[nodiscard]] bool has_puppet() const { return has_peer_at(device_, mac_for(Puppet::address())); }
  [[nodiscard]] bool meets_puppet() const {
    return eventually([this] { return has_puppet(); });
  }
  [[nodiscard]] static SharedFile new_ring(std::size_t bytes = ring::kMappedBytes) {
    return SharedFile::create("puppet", bytes, SharedFile::Access::read_write);
  }

  Device device_ = open();
  Station ours_{device_};
  Station theirs_{open()};
};

TEST_F(Peers, OneThatTalksNonsenseIsPutOff) {
  const SharedFile small = new_ring(kPageBytes);
  const SharedFile good = new_ring();
  const Descriptor unsealed(memfd_create("puppet", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(unsealed.get(), ring::kMappedBytes), 0);
  const std::array<std::function<void(Puppet&)>, 7> after_joining{
      [](Puppet& it) { it.say(std::uint8_t{99}); },
      [](Puppet& it) { it.say(shm::Call{}); },
      [](Puppet& it) { it.say(shm::Ring{}); },
      [&](Puppet& it) { it.say(shm::Ring{}, {small.file.get()}); },
      [&](Puppet& it) { it.say(shm::Ring{}, {unsealed.get()}); },
      [&](Puppet& it) { it.say(shm::Ring{.to = 200}, {good.file.get()}); },
      [&](Puppet& it) {
        it.say(shm::Ring{}, {good.file.get()});
        it.say(shm::Ring{}, {good.file.get()});
      }};
  for (const auto& misbehave : after_joining) {
    Puppet puppet(name_);
    puppet.join();
    misbehave(puppet);
    EXPECT_TRUE(puppet.is_put_off());
  }
  Puppet newer(name_);
  newer.say(shm::Call{.version = 2});
  EXPECT_TRUE(newer.is_put_off());
}

TEST_F(Peers, AWakeUpMayOvertakeItsHello) {
  Puppet puppet(name_);
  puppet.say(shm::Type::wake);
  puppet.join();
  EXPECT_TRUE(meets_puppet());
}

TEST_F(Peers, OneWhoseProcessCannotBeWatchedStays) {
  const SharedFile memory = new_ring();
  Puppet puppet(name_);
  const bus::Pages directory = SharedFile::map(puppet.join({memory.file.get()}).files.at(0),
                                               sizeof(Directory), SharedFile::Access::read);
  const auto queue =
      reinterpret_cast<const Directory*>(directory.bytes().data())->queue_of(ours_.qp.number());
  puppet.say(shm::Ring{.to = queue.value()}, {memory.file.get()});
  EXPECT_FALSE(puppet.hear(shm::Type::wake_socket).bytes.empty());
}

TEST_F(Peers, NoneCanWriteToOurDirectory) {
  Puppet puppet(name_);
  const shm::Message hello = puppet.join();
  const int file = hello.files.at(0).get();
  EXPECT_EQ(mmap(nullptr, kPageBytes, PROT_WRITE, MAP_SHARED, file, 0), MAP_FAILED);
  EXPECT_EQ(pwrite(file, "x", 1, 0), -1);
  EXPECT_EQ(ftruncate(file, 0), -1);
}

TEST_F(Peers, OneThatDamagesItsRingIsPutOffAndCounted) {
  const std::uint64_t dropped = device_.counters().at("drop_port");
  Puppet puppet(name_);
  puppet.join();
  const SharedFile memory = new_ring();
  RingWriter writer(memory.pages.bytes().data());
  writer.push(100, true);
  writer.commit();
  store(&memory.pages.bytes()[kPageBytes + ring::kLinesOffset], std::uint16_t{0xFFFF});
  puppet.say(shm::Ring{}, {memory.file.get()});
  EXPECT_TRUE(puppet.is_put_off());
  EXPECT_EQ(device_.counters().at("drop_port"), dropped + 1);
}

TEST_F(Peers, OneThatReadsNothingKeepsItsConnectionUntilItEnds) {
  std::optional<Puppet> puppet(name_);
  puppet->join();
  ASSERT_TRUE(meets_puppet());
  Station station(device_);
  station.qp.connect({Puppet::address(), Puppet::kQp}, {.timeout = 8, .retry_cnt = 0});
  for (std::uint32_t i = 0; i < Station::kDepth; ++i) station.send(8192);
  EXPECT_FALSE(puppet->hear(shm::Type::wake).bytes.empty()) << "its adapter is called on";
  std::this_thread::sleep_for(50ms);
  std::array<ibv_wc, 1> none{};
  EXPECT_EQ(station.cq.poll(none), 0);
  puppet.reset();
  EXPECT_EQ(station.next_status(), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Peers, AnIdleQueuePairFailsIfItsPeerIsKilledAndNotIfItLeaves) {
  std::list<Station> stations;
  for (const bool is_killed : {false, true}) {
    Puppet puppet(name_);
    puppet.join();
    ASSERT_TRUE(meets_puppet());
    stations.emplace_back(device_).qp.connect({Puppet::address(), Puppet::kQp});
    stations.back().receive();
    if (!is_killed) puppet.say(shm::Type::farewell);
    puppet.die();
    ASSERT_TRUE(eventually([this] { return !has_puppet(); }));
  }
  EXPECT_EQ(stations.back().next_status(), IBV_WC_WR_FLUSH_ERR);
  std::array<ibv_wc, 1> none{};
  EXPECT_EQ(stations.front().cq.poll(none), 0);
}

TEST_F(Peers, DatagramsForOneThatReadsNothingAreDroppedInTheEnd) {
  Puppet puppet(name_);
  puppet.join();
  ASSERT_TRUE(meets_puppet());
  Station sender(device_, IBV_QPT_UD);
  sender.qp.activate(0);
  const AddressHandle way(device_, Puppet::address());
  for (int i = 0; i < 100; ++i) {
    sender.send(4096, way.to(Puppet::kQp, 0));
    ASSERT_EQ(sender.next_status(), IBV_WC_SUCCESS);
  }
  EXPECT_GT(device_.counters().at("drop_congested"), 0);
}

TEST_F(Peers, AQueuePairDoesNotFollowItsAddressToANewProcess) {
  const ConnectOptions endless{.timeout = 0};
  Station station(device_);
  std::optional<Station> other(open("192.0.2.7"));
  connect(station, *other, endless);
  const std::uint32_t number = other->qp.number();
  const MacAddress mac = other->device.mac();
  other.reset();
  ASSERT_TRUE(eventually([&] { return !has_peer_at(device_, mac); }));
  other.emplace(open("192.0.2.7"));
  meet(device_, other->device);
  ASSERT_EQ(other->qp.number(), number);
  other->connect(station);
  other->receive();
  station.send();
  EXPECT_EQ(station.next_status(), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(other->device.counters().at("rx_packets"), 0);
}

TEST_F(Peers, TheLastFramesOfOneThatHasLeftArrive) {
  Station station(device_);
  std::optional<Station> other(open());
  connect(station, *other);
  for (int i = 0; i < 3; ++i) station.receive();
  for (int i = 0; i < 3; ++i) other->send();
  other.reset();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(station.next_status(), IBV_WC_SUCCESS);
}

TEST_F(Peers, EachContextOfADeviceGetsItsOwnFrames) {
  std::list<Station> here;
  std::list<Station> there;
  // More rings than a poll looks at.
  for (int i = 0; i < 12; ++i) {
    Station& one = here.emplace_back(device_, IBV_QPT_RC, &*ours_.context);
    connect(one, there.emplace_back(i % 2 == 0 ? device_ : theirs_.device));
  }
  for (auto one = here.begin(), other = there.begin(); one != here.end(); ++one, ++other)
    EXPECT_TRUE(passes_a_message(*other, *one, 5000) && passes_a_message(*one, *other));
}

// Of the threads of all devices in this process.
std::uint64_t wake_ups_of_other_threads() {
  std::uint64_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    std::ifstream status(task.path() / "status");
    for (std::string word; name.starts_with("manaq-") && status >> word;) {
      if (word == "voluntary_ctxt_switches:" && status >> word) count += std::stoull(word);
    }
  }
  return count;
}

TEST_F(Peers, IdleDevicesSleepUntilAFrameWakesThem) {
  ASSERT_TRUE(passes_a_message(ours_, theirs_));
  theirs_.receive();
  theirs_.cq.arm();
  EXPECT_TRUE(eventually([] {
    const std::uint64_t before = wake_ups_of_other_threads();
    std::this_thread::sleep_for(600ms);
    return wake_ups_of_other_threads() == before;
  }));
  std::ignore = theirs_.context->wait({});
  ours_.send();
  EXPECT_TRUE(theirs_.context->wait(1min));
  EXPECT_EQ(theirs_.next_status(), IBV_WC_SUCCESS);
  EXPECT_EQ(ours_.next_status(), IBV_WC_SUCCESS);
}

TEST_F(LocalLink, CorruptionIsCaughtThoughTheIcrcIsLeftOutOtherwise) {
  Config noisy = config();
  noisy.faults.corrupt = 0.2;
  Station sender{Device(noisy)};
  Station receiver(open());
  sender.device.add_neighbour(receiver.device.addresses().front(), receiver.device.mac());
  receiver.device.add_neighbour(sender.device.addresses().front(), sender.device.mac());
  connect(sender, receiver, {.timeout = 12});
  const std::span<std::byte> sent = sender.memory.bytes().subspan(8192);
  for (int i = 0; i < 30; ++i) {
    std::ranges::fill(sent, std::byte(i));
    ASSERT_TRUE(passes_a_message(sender, receiver, 8192));
    ASSERT_TRUE(std::ranges::equal(receiver.memory.bytes().first(8192), sent));
  }
  EXPECT_GT(receiver.device.counters().at("drop_icrc"), 0);
}

TEST_F(LocalLink, EitherEndCanAskForTheIcrc) {
  for (const Icrc icrc : {Icrc::automatic, Icrc::always}) {
    Config settings = config();
    settings.port.icrc = icrc;
    Station station{Device(settings)};
    Puppet puppet(name_);
    const auto hello = puppet.join().as<shm::Hello>(1);
    EXPECT_EQ(hello.wants_icrc != 0, icrc == Icrc::always);
    ASSERT_TRUE(eventually([&] { return station.device.link_up(); }));
    station.device.add_neighbour(Puppet::address(), mac_for(Puppet::address()));
    station.qp.connect({Puppet::address(), Puppet::kQp});
    station.send(64);
    const bus::Pages memory = SharedFile::map(puppet.hear(shm::Type::ring).files.at(0),
                                              ring::kMappedBytes, SharedFile::Access::read_write);
    RingReader::Headers headers{};
    RxFrame frame{};
    ASSERT_TRUE(eventually([&] { return RingReader(memory.bytes().data()).peek(headers, frame); }));
    EXPECT_EQ(frame.icrc_omitted, icrc == Icrc::automatic);
    EXPECT_EQ(frame.bytes.size(), icrc == Icrc::always ? 122 : 118);
  }
}

TEST(Mesh, AllToAllOutlivesStopsKillsForksAndRestarts) {
  const test::Outcome outcome =
      test::Process({.words = {test::built("tests/mesh/mesh"), "faults", MANAQ_MESH_PROCESSES}})
          .finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

}  // namespace
}  // namespace manaq::softnic
