// manaq-softnic against a client that speaks vfio-user by hand, as QEMU does and as nobody should.
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <fstream>

#include "base/unix_socket.hpp"
#include "bus/bus.hpp"
#include "bus/vfio_user_connection.hpp"
#include "hw/registers.hpp"
#include "softnic/server/served.hpp"
#include "support/paths.hpp"

namespace manaq::test {
namespace {

using namespace bus::vfio_user;
using bus::vfio_user::Connection;
using bus::vfio_user::Payload;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;

constexpr std::uint32_t kConfig = VFIO_PCI_CONFIG_REGION_INDEX;
constexpr std::uint32_t kReadWrite = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE;
constexpr std::uint32_t kRoute = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;
constexpr std::uint32_t kTrigger = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE;
constexpr std::uint64_t kRings = 0x10'0000;
constexpr std::uint64_t kRingBytes = hw::channel_rings * kPageBytes;
constexpr std::uint64_t kWindow = sizeof(hw::Registers);
constexpr const char* kFileName = "raw-client";

Descriptor new_file(std::uint64_t bytes) {
  Descriptor file(memfd_create(kFileName, MFD_CLOEXEC));
  EXPECT_EQ(ftruncate(file.get(), static_cast<off_t>(bytes)), 0);
  return file;
}

bool is_blank(const Descriptor& file) {
  std::array<char, kRingBytes> bytes{};
  EXPECT_EQ(pread(file.get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
  return std::ranges::count(bytes, 0) == std::ssize(bytes);
}

// What returns a number returns the server's errno, or 0.
class Raw {
 public:
  explicit Raw(const Served& served, bool greets = true)
      : connection(unix_socket(SOCK_STREAM), 1min) {
    EXPECT_EQ(connect_to(connection.socket(), served.socket()), 0);
    if (greets) std::ignore = greet({});
  }

  Message greet(const Version& version) { return call(Command::version, {version.encode()}); }
  Message call(Command command, const Payload& payload = {}) {
    const Header request{.id = ++id_, .command = command};
    connection.send(request, payload);
    Message reply = connection.receive();
    EXPECT_TRUE(reply.header.answers(request));
    return reply;
  }
  int status(Command command, std::span<const std::byte> body, int descriptor = -1) {
    const Payload payload{.body = body, .descriptors = {&descriptor, descriptor < 0 ? 0U : 1U}};
    return static_cast<int>(call(command, payload).header.error);
  }
  int map(bus::Extent range, int file, std::uint64_t offset = 0, std::uint32_t flags = kReadWrite);
  int unmap(std::uint64_t address, std::uint64_t bytes) {
    return status(Command::dma_unmap, bytes_of(DmaUnmap{.address = address, .bytes = bytes}));
  }
  int set_irqs(std::uint32_t flags, std::uint32_t start, std::uint32_t count, int eventfd = -1) {
    const SetIrqs request{
        .flags = flags, .index = VFIO_PCI_MSIX_IRQ_INDEX, .start = start, .count = count};
    return status(Command::set_irqs, bytes_of(request), eventfd);
  }

  std::uint32_t read(std::uint32_t region, std::uint64_t offset) {
    return call(Command::region_read, {bytes_of(RegionAccess{offset, region, 4})})
        .body<std::uint32_t>(sizeof(RegionAccess));
  }
  void write(std::uint32_t region, std::uint64_t offset, std::uint32_t value) {
    call(Command::region_write, {bytes_of(RegionAccess{offset, region, 4}), bytes_of(value)});
  }
  std::uint32_t capability(std::uint8_t id) {
    std::uint32_t at = read(kConfig, PCI_CAPABILITY_LIST);
    while (at != 0 && (read(kConfig, at) & 0xFF) != id) at = read(kConfig, at) >> 8 & 0xFF;
    return at;
  }
  void be_master() { write(kConfig, PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER); }

  // Starts the hardware channel at kRings, in one posted message. It writes events, and interrupts.
  void post_establish() const {
    hw::Establish request{.control = raw(hw::WindowMessage::establish)};
    for (const auto ring : {hw::channel_eq, hw::channel_cq, hw::channel_rq, hw::channel_sq}) {
      request.set_address(ring, kRings + ring * kPageBytes);
    }
    const auto words = std::bit_cast<hw::Window>(request);
    std::array<ShortWrite, words.size()> writes;
    for (std::size_t i = 0; i < words.size(); ++i) {
      writes[i].access = {kWindow + 4 * i, 0, 4};
      store(writes[i].data.data(), words[i]);
    }
    connection.send({.command = Command::region_write_multi, .flags = Header::kNoReply},
                    {bytes_of(std::uint64_t{writes.size()}), bytes_of(writes)});
  }
  bool establish() {
    post_establish();
    const std::uint32_t control = read(0, kWindow + 4 * hw::kControlWord);
    return hw::control::IsResponse::of(control) == 1 && hw::control::Status::of(control) == 0;
  }

  void send_bytes(std::span<const std::byte> bytes) const {
    EXPECT_EQ(send(connection.socket().get(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
  }

  Connection connection;

 private:
  std::uint16_t id_ = 0;
};

int Raw::map(bus::Extent range, int file, std::uint64_t offset, std::uint32_t flags) {
  const DmaMap request{
      .flags = flags, .file_offset = offset, .address = range.address, .bytes = range.bytes};
  return status(Command::dma_map, bytes_of(request), file);
}

TEST(Protocol, OffersOnlyTheCapabilitiesThatWereProposed) {
  const Served served;
  const auto answer_to = [&](const Version& proposal) {
    return Version::decode(Raw(served, false).greet(proposal).payload);
  };
  const Version full = answer_to(
      {.minor = 3, .max_descriptors = 16, .max_data_bytes = 1 << 20, .write_multi = true});
  EXPECT_EQ(full.minor, 0);
  EXPECT_EQ(full.max_descriptors, kMaxDescriptors);
  EXPECT_EQ(full.max_data_bytes, kMaxDataBytes);
  EXPECT_TRUE(full.write_multi);
  const Version bare = answer_to({});
  EXPECT_FALSE(bare.max_descriptors || bare.max_data_bytes || bare.write_multi);
  EXPECT_EQ(Raw(served, false).greet({.major = 1}).header.error, ENOTSUP);
}

TEST(Protocol, ShowsAManaFunctionWithMsixAndFlr) {
  const Served served;
  Raw client(served);
  EXPECT_EQ(client.read(kConfig, PCI_VENDOR_ID), 0x00BA'1414U);
  EXPECT_EQ(client.read(kConfig, PCI_CLASS_REVISION) >> 8, 0x020000U);
  client.write(kConfig, PCI_VENDOR_ID, 0);
  EXPECT_EQ(client.read(kConfig, PCI_VENDOR_ID), 0x00BA'1414U);

  for (const std::uint32_t bar : {0U, 2U}) {
    const auto info =
        client.call(Command::region_info, {bytes_of(RegionInfo{.index = bar})}).body<RegionInfo>();
    EXPECT_EQ(info.flags, VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE);
    client.write(kConfig, PCI_BASE_ADDRESS_0 + 4 * bar, ~0U);
    EXPECT_EQ(~(client.read(kConfig, PCI_BASE_ADDRESS_0 + 4 * bar) & ~0xFU) + 1, info.bytes);
  }
  const std::uint32_t msix = client.capability(PCI_CAP_ID_MSIX);
  EXPECT_EQ(client.read(kConfig, msix) >> 16, 15U);
  EXPECT_EQ(client.read(kConfig, msix + PCI_MSIX_TABLE), 2U);
  const std::uint32_t express = client.capability(PCI_CAP_ID_EXP);
  EXPECT_NE(client.read(kConfig, express + PCI_EXP_DEVCAP) & PCI_EXP_DEVCAP_FLR, 0U);
}

TEST(Protocol, FlrDropsTheChannelAndMasteringButKeepsTheMappings) {
  const Served served;
  Raw client(served);
  ASSERT_EQ(client.map({kRings, kRingBytes}, new_file(kRingBytes).get()), 0);
  client.be_master();
  ASSERT_TRUE(client.establish());
  ASSERT_FALSE(client.establish());  // there is one

  const std::uint32_t control = client.capability(PCI_CAP_ID_EXP) + PCI_EXP_DEVCTL;
  client.write(kConfig, control, PCI_EXP_DEVCTL_BCR_FLR);
  EXPECT_EQ(client.read(kConfig, control) & PCI_EXP_DEVCTL_BCR_FLR, 0U);
  EXPECT_EQ(client.read(kConfig, PCI_COMMAND) & PCI_COMMAND_MASTER, 0U);
  client.be_master();
  EXPECT_TRUE(client.establish());
}

TEST(Protocol, DoesNoDmaAndSendsNoInterruptUnlessBusMaster) {
  const Served served;
  Raw client(served);
  const Descriptor file = new_file(kRingBytes);
  const EventFd interrupt;
  ASSERT_EQ(client.map({kRings, kRingBytes}, file.get()), 0);
  ASSERT_EQ(client.set_irqs(kRoute, 0, 1, interrupt.get()), 0);
  EXPECT_FALSE(client.establish());
  ASSERT_EQ(client.set_irqs(kTrigger, 0, 1), 0);
  EXPECT_TRUE(is_blank(file));
  EXPECT_FALSE(interrupt.clear());

  client.be_master();
  EXPECT_TRUE(interrupt.clear());
  EXPECT_TRUE(client.establish());
  EXPECT_FALSE(is_blank(file));
  EXPECT_TRUE(interrupt.clear());
}

TEST(Protocol, AnswersItsLinkWhileItIsNoBusMasterAndKeepsItsAddress) {
  const Served served;
  Raw client(served);
  client.be_master();
  std::ignore = client.establish();
  client.write(kConfig, PCI_COMMAND, PCI_COMMAND_MEMORY);
  const Device peer({.device = {.addresses = {}}, .port = {.socket = served.link()}});
  EXPECT_EQ(peer.addresses().front().to_string(), "192.0.2.2");
  EXPECT_TRUE(eventually([&] { return peer.link_up(); }));
}

TEST(Protocol, KeepsAnInterruptUntilItsEventfdComes) {
  const Served served;
  Raw client(served);
  const EventFd interrupt;
  ASSERT_EQ(client.map({kRings, kRingBytes}, new_file(kRingBytes).get()), 0);
  client.be_master();
  ASSERT_EQ(client.set_irqs(kRoute, 0, 1), 0);  // as QEMU begins
  ASSERT_TRUE(client.establish());
  ASSERT_EQ(client.set_irqs(kRoute, 0, 1, interrupt.get()), 0);
  EXPECT_TRUE(interrupt.clear());
  ASSERT_EQ(client.set_irqs(kRoute, 0, 1, interrupt.get()), 0);
  EXPECT_FALSE(interrupt.clear());

  ASSERT_EQ(client.set_irqs(kTrigger, 0, 0), 0);  // disables all
  ASSERT_EQ(client.set_irqs(kTrigger, 0, 1), 0);
  EXPECT_FALSE(interrupt.clear());
}

TEST(Protocol, IsNotHeldUpByAnInterruptDescriptor) {
  const Served served;
  Raw client(served);
  client.be_master();
  const Descriptor full(eventfd(0, EFD_CLOEXEC));  // and it blocks
  ASSERT_EQ(eventfd_write(full.get(), ~eventfd_t{0} - 1), 0);
  EXPECT_EQ(client.set_irqs(kRoute, 0, 1, full.get()), 0);
  EXPECT_EQ(client.set_irqs(kTrigger, 0, 1), 0);

  std::array<int, 2> ends{};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const std::array pipe{Descriptor(ends[0]), Descriptor(ends[1])};
  EXPECT_EQ(client.set_irqs(kRoute, 1, 1, pipe[1].get()), EINVAL);
}

TEST(Protocol, MapsAFileOnceForThousandsOfPagesAndUnmapsByRange) {
  constexpr std::uint64_t kPages = 4096;
  const Served served;
  Raw client(served);
  const std::size_t descriptors = served.descriptors();
  const Descriptor file = new_file(kPages * kPageBytes);
  for (std::uint64_t page = 0; page < kPages; ++page) {
    const std::uint64_t offset = (kPages - 1 - page) * kPageBytes;
    ASSERT_EQ(client.map({page * kPageBytes, kPageBytes}, file.get(), offset), 0);
  }
  EXPECT_EQ(served.mappings_of(kFileName), 1U);
  EXPECT_EQ(served.descriptors(), descriptors);
  client.be_master();
  EXPECT_TRUE(client.establish());

  EXPECT_EQ(client.unmap(0, std::uint64_t{1} << 47), 0);
  EXPECT_EQ(served.mappings_of(kFileName), 0U);
  EXPECT_EQ(client.unmap(0, ~std::uint64_t{0xFFF}), 0);
}

TEST(Protocol, UnmapsPartOfAMapping) {
  const Served served;
  Raw client(served);
  const Descriptor file = new_file(kRingBytes);
  const bus::Extent middle{kRings + kPageBytes, kPageBytes};
  ASSERT_EQ(client.map({kRings, kRingBytes}, file.get()), 0);
  ASSERT_EQ(client.unmap(middle.address, middle.bytes), 0);
  client.be_master();
  EXPECT_FALSE(client.establish());
  EXPECT_EQ(client.map({kRings, kPageBytes}, -1), EEXIST);
  EXPECT_EQ(client.map({middle.address, 2 * kPageBytes}, -1), EEXIST);
  EXPECT_EQ(client.map(middle, file.get(), kPageBytes), 0);
  EXPECT_TRUE(client.establish());
}

TEST(Protocol, TakesReadOnlyAndFilelessMappingsButPutsNoRingThere) {
  const Served served;
  Raw client(served);
  const Descriptor file = new_file(kRingBytes);
  client.be_master();
  ASSERT_EQ(client.map({kRings, kRingBytes}, file.get(), 0, VFIO_DMA_MAP_FLAG_READ), 0);
  EXPECT_FALSE(client.establish());
  EXPECT_TRUE(is_blank(file));
  ASSERT_EQ(client.unmap(kRings, kRingBytes), 0);
  ASSERT_EQ(client.map({0, std::uint64_t{1} << 47}, -1), 0);
  EXPECT_FALSE(client.establish());
}

TEST(Protocol, DeniesBadRequestsAndGoesOn) {
  const Served served;
  Raw client(served);
  const Descriptor file = new_file(kPageBytes);
  const EventFd eventfd;
  EXPECT_EQ(client.map({0, 2 * kPageBytes}, file.get()), EINVAL);
  EXPECT_EQ(client.map({0, kPageBytes}, file.get(), ~std::uint64_t{0xFFF}), EINVAL);
  EXPECT_EQ(client.map({0, kPageBytes}, eventfd.get()), EINVAL);
  EXPECT_EQ(client.map({0, 0}, -1), EINVAL);
  EXPECT_EQ(client.map({1, kPageBytes}, -1), EINVAL);
  EXPECT_EQ(client.map({~std::uint64_t{0xFFF}, 2 * kPageBytes}, -1), EINVAL);
  EXPECT_EQ(client.set_irqs(kRoute, 16, 1, eventfd.get()), EINVAL);
  EXPECT_EQ(client.set_irqs(kRoute, 1, ~0U), EINVAL);
  EXPECT_EQ(client.set_irqs(kRoute, 0, 2, eventfd.get()), EINVAL);
  for (const RegionAccess access : {RegionAccess{4094, kConfig, 4}, RegionAccess{~0ULL, 0, 4},
                                    RegionAccess{0, 1, 4}, RegionAccess{0, 0, ~0U}}) {
    EXPECT_EQ(client.status(Command::region_read, bytes_of(access)), EINVAL);
  }
  EXPECT_EQ(client.status(Command::region_info, bytes_of(RegionInfo{.index = 9})), EINVAL);
  EXPECT_EQ(client.status(Command{99}, {}), ENOTSUP);
  EXPECT_EQ(client.read(kConfig, PCI_VENDOR_ID), 0x00BA'1414U);
}

struct Misdeed {
  const char* logged;
  void (*commit)(Raw& client, const Descriptor& mapped_file);
};

constexpr std::array<Misdeed, 10> kMisdeeds{{
    {"claims 3 bytes",
     [](Raw& client, const Descriptor&) { client.send_bytes(bytes_of(Header{.bytes = 3})); }},
    {"claims 4294967295 bytes",
     [](Raw& client, const Descriptor&) { client.send_bytes(bytes_of(Header{.bytes = ~0U})); }},
    {"half sent",
     [](Raw& client, const Descriptor&) { client.send_bytes(bytes_of(Header{.bytes = 48})); }},
    {"command 2 is too short",
     [](Raw& client, const Descriptor&) { client.connection.send({.command = Command::dma_map}); }},
    {"command 15 is too short",
     [](Raw& client, const Descriptor&) {
       client.connection.send({.command = Command::region_write_multi}, {bytes_of(~0ULL)});
     }},
    {"a reply that nobody asked for",
     [](Raw& client, const Descriptor&) { client.connection.send({.flags = Header::kReply}); }},
    {"3 descriptors with command 13",
     [](Raw& client, const Descriptor& file) {
       const std::vector stray(3, file.get());
       client.connection.send({.command = Command::reset}, {.descriptors = stray});
     }},
    {"truncated a mapped file",
     [](Raw& client, const Descriptor& file) {
       ASSERT_EQ(ftruncate(file.get(), 0), 0);
       client.post_establish();
     }},
    {"has read nothing",
     [](Raw& client, const Descriptor&) {
       const RegionAccess all{0, kConfig, 4096};
       EXPECT_HAS(failure_of([&] {
                    for (;;) client.connection.send({0, Command::region_read}, {bytes_of(all)});
                  }),
                  "closed");
     }},
    {"",  // it leaves in mid-message, which is no offence
     [](Raw& client, const Descriptor&) {
       client.send_bytes(bytes_of(Header{}).first(5));
       shutdown(client.connection.socket().get(), SHUT_WR);
     }},
}};

TEST(Protocol, CleansUpAfterAClientThatMisbehavesAndServesTheNext) {
  Served served("--set device.command_timeout=200ms --set port.kind=none");
  const std::size_t descriptors = served.descriptors();
  for (const Misdeed& misdeed : kMisdeeds) {
    SCOPED_TRACE(misdeed.logged);
    Raw client(served);
    const Descriptor file = new_file(kRingBytes);
    ASSERT_EQ(client.map({kRings, kRingBytes}, file.get()), 0);
    ASSERT_EQ(client.set_irqs(kRoute, 0, 1, EventFd().get()), 0);
    client.be_master();
    misdeed.commit(client, file);
    ASSERT_TRUE(eventually([&] { return client.connection.peer_has_closed(); }));
    EXPECT_EQ(served.mappings_of(kFileName), 0U);
    EXPECT_EQ(served.descriptors(), descriptors);
    expect_to_work(served);
  }
  const Outcome outcome = served.end(SIGTERM);
  EXPECT_EQ(outcome.status, 0);
  for (const Misdeed& misdeed : kMisdeeds) EXPECT_HAS(outcome.err, misdeed.logged);
}

TEST(Protocol, CallersThatSayNothingOrNonsenseHoldNothing) {
  const Served served;
  std::vector<Raw> silent;
  while (silent.size() < 20) silent.emplace_back(served, false);
  Raw rude(served, false);
  rude.connection.send({.command = Command::reset});
  Raw garbled(served, false);
  garbled.connection.send({.command = Command::version}, {bytes_of("\0\0\0\0{\"capab")});
  EXPECT_TRUE(eventually(
      [&] { return rude.connection.peer_has_closed() && garbled.connection.peer_has_closed(); }));
  expect_to_work(served);
}

TEST(Socket, IsItsOwnersAloneAndGoesWithTheServer) {
  const mode_t mask = umask(0);
  for (const int signal : {SIGINT, SIGTERM}) {
    Served served;
    struct stat file{};
    EXPECT_EQ(stat(served.socket().c_str(), &file), 0);
    EXPECT_EQ(file.st_mode, S_IFSOCK | 0600);
    const Raw client(served);
    EXPECT_EQ(served.end(signal).status, 0);
    EXPECT_FALSE(std::filesystem::exists(served.socket()));
  }
  umask(mask);
}

TEST(Socket, IsNeverTakenFromALiveServerOrAnotherKindOfFile) {
  const Served served;
  const auto start_on = [](const std::string& path) {
    return Process(launch_of(built("manaq-softnic"), "--set port.kind=none --socket " + path))
        .finish();
  };
  const Outcome second = start_on(served.socket());
  EXPECT_EQ(second.status, 1);
  EXPECT_HAS(second.err, "another server has it");
  expect_to_work(served);

  const std::string notes = served.socket() + ".txt";
  std::ofstream(notes) << "mine";
  const Outcome third = start_on(notes);
  EXPECT_EQ(third.status, 2);
  EXPECT_HAS(third.err, "is not a socket");
  EXPECT_EQ(std::filesystem::file_size(notes), 4U);
}

// Root passes the file's mode, so only the check of credentials stands in its way.
TEST(Socket, ServesNoOtherUser) {
  if (geteuid() != 0) GTEST_SKIP() << "skipped: only root can be two users";
  const ScratchFolder folder;
  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  const std::string path = folder.path() + "/socket";
  Launch launch = launch_of(built("manaq-softnic"), "--set port.kind=none --socket " + path);
  launch.unprivileged = true;
  const Process server(launch);
  EXPECT_HAS(server.await_err(), "listening");

  const Connection connection(unix_socket(SOCK_STREAM), 1min);
  ASSERT_EQ(connect_to(connection.socket(), path), 0);
  EXPECT_TRUE(eventually([&] { return connection.peer_has_closed(); }));
  Config config;
  config.device.name = "vfio-user:" + path;
  EXPECT_HAS(failure_of([&] { Device{config}; }), "no permission");
}

}  // namespace
}  // namespace manaq::test
