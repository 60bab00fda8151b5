// A server's replies and its requests for DMA, to the driver's vfio-user bus.
#include <linux/vfio.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "base/unix_socket.hpp"
#include "bus/vfio_user/vfio_user_bus.hpp"
#include "fuzz/leaks.hpp"
#include "fuzz/target.hpp"
#include "fuzz/vfio_user_peer.hpp"
#include "manaq/error.hpp"

namespace manaq::fuzz {
namespace {

constexpr std::uint16_t kVendor = 0x1414;
constexpr std::uint16_t kDevice = 0x00BA;
// What every register holds.
constexpr std::uint32_t kIds = kDevice << 16 | kVendor;

// It has a thread of its own, and answers one client until that hangs up.
class Server : Immovable {
 public:
  Server(Input& input, std::string path) : input_(input), path_(std::move(path)) {
    unlink(path_.c_str());
    ensure(bind_to(listener_, path_) == 0 && listen(listener_.get(), 1) == 0, "it listens");
    thread_ = std::thread([this] { serve(); });
  }
  ~Server() {
    thread_.join();
    unlink(path_.c_str());
  }

 private:
  void serve() try {
    pollfd called{.fd = listener_.get(), .events = POLLIN, .revents = 0};
    poll(&called, 1, -1);
    protocol::Connection client(Descriptor(accept(listener_.get(), nullptr, nullptr)),
                                std::chrono::minutes(1));
    for (;;) {
      const protocol::Message request = client.receive();
      if (!request.header.is_command() || !request.header.wants_reply()) continue;
      while (!mappings_.empty() && input_.one_in(3)) ask_for_dma(client.socket());
      answer(client.socket(), request);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the client has hung up
  }

  void answer(const Descriptor& socket, const protocol::Message& request) {
    protocol::Header header{.id = request.header.id,
                            .command = request.header.command,
                            .flags = protocol::Header::kReply};
    if (input_.one_in(64)) {
      header.flags |= protocol::Header::kError;
      header.error = input_.byte();
    }
    const std::array stray{listener_.get()};
    const auto reply = [&](std::span<const std::byte> body, std::span<const std::byte> data = {}) {
      send_damaged(input_, socket, header,
                   {body, data, std::span(stray).first(input_.one_in(16) ? 1 : 0)});
    };
    switch (header.command) {
      case Command::version: {
        protocol::Version version = protocol::Version::decode(request.payload);
        version.host_link = false;
        return reply(version.encode());
      }
      case Command::device_info:
        return reply(bytes_of(protocol::DeviceInfo{.flags = VFIO_DEVICE_FLAGS_PCI}));
      case Command::region_info: return reply(bytes_of(protocol::RegionInfo{.bytes = kPageBytes}));
      case Command::irq_info: return reply(bytes_of(protocol::IrqInfo{.count = 1}));
      case Command::region_read: return reply(request.payload, bytes_of(kIds));
      case Command::dma_map: mappings_.push_back(request.body<protocol::DmaMap>()); [[fallthrough]];
      default: return reply({});
    }
  }

  // Near the end of a mapping, or across it.
  void ask_for_dma(const Descriptor& socket) {
    const protocol::DmaMap& mapping = mappings_[input_.below(mappings_.size())];
    const protocol::DmaTransfer transfer{.address = mapping.address + mapping.bytes - input_.byte(),
                                         .bytes = input_.byte()};
    const bool writes = input_.one_in(2);
    const std::vector data(writes ? transfer.bytes : 0, std::byte{0xEE});
    send_damaged(input_, socket, {.command = writes ? Command::dma_write : Command::dma_read},
                 {bytes_of(transfer), data});
  }

  Input& input_;
  std::string path_;
  Descriptor listener_ = unix_socket(SOCK_STREAM);
  std::vector<protocol::DmaMap> mappings_;
  std::thread thread_;
};

class VfioUserReplies final : public Target {
 public:
  void run(Input& input) override {
    const std::ptrdiff_t before = open_descriptors();
    const bool may_damage = !input.empty();
    try {
      const Server server(input, path_);
      use_bus(may_damage);
    } catch (const Error& refusal) {
      ensure(may_damage, refusal.what());
    }
    std::ranges::fill(page(kWritable), std::byte{0});
    ensure(std::ranges::all_of(memory_.bytes(), [](std::byte one) { return one == std::byte{0}; }),
           "the server writes only where it may");
    ensure(open_descriptors() == before, "no descriptor leaks");
  }

 private:
  // Each has an unmapped page on either side.
  static constexpr std::size_t kWritable = 1;
  static constexpr std::size_t kReadOnly = 3;

  [[nodiscard]] std::span<std::byte> page(std::size_t index) const {
    return memory_.bytes().subspan(index * kPageBytes, kPageBytes);
  }

  void use_bus(bool may_damage) const {
    const std::chrono::milliseconds patience(may_damage ? 20 : 60'000);
    const std::unique_ptr<bus::Bus> bus = protocol::open_bus({path_, kVendor, kDevice, patience});
    ensure(bus->interrupt(bus->vectors() - 1).get() >= 0, "each vector has an interrupt");
    const bus::Pages shared = bus->allocate(kPageBytes);
    const std::array mappings{bus->map(page(kWritable), bus::DmaAccess::read_write),
                              bus->map(page(kReadOnly), bus::DmaAccess::read),
                              bus->map(shared.bytes(), bus::DmaAccess::read_write)};
    for (int i = 0; i < 4; ++i) ensure(bus->read32(0) == kIds || may_damage, "a register is read");
  }

  std::string path_ =
      std::filesystem::temp_directory_path() / ("manaq-fuzz-" + std::to_string(getpid()));
  bus::Pages memory_ = bus::Pages::anonymous(5 * kPageBytes);
};

}  // namespace

std::unique_ptr<Target> vfio_user_replies() { return std::make_unique<VfioUserReplies>(); }

}  // namespace manaq::fuzz
