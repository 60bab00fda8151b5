// A client's messages to the served adapter, over a socket pair.
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <tuple>

#include "fuzz/leaks.hpp"
#include "fuzz/target.hpp"
#include "fuzz/vfio_user_peer.hpp"
#include "hw/gdma_commands.hpp"
#include "manaq/error.hpp"
#include "softnic/server/session.hpp"

namespace manaq::fuzz {
namespace {

// A client that has mapped memory and started the hardware channel in it, if nothing was damaged.
class Caller : Immovable {
 public:
  Caller(Input& input, Descriptor socket) : input_(input), socket_(std::move(socket)) {
    ensure(ftruncate(memory_.get(), kMemoryBytes) == 0, "there is a file to map");
  }

  void greet() {
    const protocol::Version version{
        .max_descriptors = 16, .max_data_bytes = 4096, .write_multi = true};
    send(Command::version, {version.encode()});
  }

  void start_channel() {
    map(kAddress, true);
    write(VFIO_PCI_CONFIG_REGION_INDEX, PCI_COMMAND, std::uint16_t{PCI_COMMAND_MASTER});
    hw::Establish establish{.control = raw(hw::WindowMessage::establish)};
    for (const auto ring : {hw::channel_eq, hw::channel_cq, hw::channel_rq, hw::channel_sq})
      establish.set_address(ring, kAddress + ring * kPageBytes);
    write(VFIO_PCI_BAR0_REGION_INDEX, softnic::Function::kWindowOffset, establish);
  }

  void act() {
    const std::uint32_t index = input_.below(10);
    const std::uint64_t offset = input_.below(256);
    const std::uint64_t address = kAddress + offset % 16 * kPageBytes;
    switch (input_.below(12)) {
      case 0: return send(Command::device_info, {bytes_of(protocol::DeviceInfo{})});
      case 1: return send(Command::region_info, {bytes_of(protocol::RegionInfo{.index = index})});
      case 2: return send(Command::irq_info, {bytes_of(protocol::IrqInfo{.index = index})});
      case 3: return set_irqs(index);
      case 4: return map(address, input_.one_in(2));
      case 5:
        return send(
            Command::dma_unmap,
            {bytes_of(protocol::DmaUnmap{.address = address, .bytes = index * kPageBytes})});
      case 6:
        return send(Command::region_read, {bytes_of(protocol::RegionAccess{offset, index, 4})});
      case 7: return write(index, offset, input_.below(65'536));
      case 8: return send(Command::reset);
      case 9: return start_channel();
      default: return command();
    }
  }

  void discard_replies() const {
    for (std::array<char, 4096> unused{};
         recv(socket_.get(), unused.data(), unused.size(), 0) > 0;) {
    }
  }

 private:
  static constexpr std::uint64_t kAddress = 1U << 20;
  static constexpr std::uint64_t kMemoryBytes = 8 * kPageBytes;

  void send(Command command, const protocol::Payload& payload = {}) {
    send_damaged(input_, socket_, {.command = command}, payload);
  }

  template <class Value>
  void write(std::uint32_t region, std::uint64_t offset, const Value& value) {
    send(Command::region_write,
         {bytes_of(protocol::RegionAccess{offset, region, sizeof value}), bytes_of(value)});
  }

  void map(std::uint64_t address, bool shared) {
    const std::array file{input_.one_in(32) ? interrupt_.get() : memory_.get()};
    const protocol::DmaMap request{.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
                                   .address = address,
                                   .bytes = kMemoryBytes};
    send(Command::dma_map, {bytes_of(request), {}, std::span(file).first(shared ? 1 : 0)});
  }

  void set_irqs(std::uint32_t vector) {
    const std::uint32_t kind = 1U << input_.below(3);
    const std::array file{input_.one_in(8) ? memory_.get() : interrupt_.get()};
    const protocol::SetIrqs request{.flags = VFIO_IRQ_SET_ACTION_TRIGGER | kind,
                                    .index = VFIO_PCI_MSIX_IRQ_INDEX,
                                    .start = vector,
                                    .count = 1};
    send(Command::set_irqs, {bytes_of(request), bytes_of(true),
                             std::span(file).first(kind == VFIO_IRQ_SET_DATA_EVENTFD ? 1 : 0)});
  }

  template <class Value>
  void put(std::uint64_t offset, Value value) {
    if (input_.one_in(8)) input_.damage(writable_bytes_of(value));
    std::ignore = pwrite(memory_.get(), &value, sizeof value, static_cast<off_t>(offset));
  }

  // The ids and the key are those that the adapter's channel always has.
  void command() {
    constexpr std::uint64_t kRequest = hw::channel_rings * kPageBytes;
    constexpr std::uint64_t kResponse = kRequest + kPageBytes;
    put(kRequest, hw::RequestHeader{.request = {.code = input_.below(40), .bytes = 256},
                                    .wanted_response = {.bytes = 256}});
    const std::uint64_t receive = hw::channel_rq * kPageBytes + commands_ * 32 % kPageBytes;
    put(receive, hw::WqeHeader{0, hw::wqe_shape(hw::OobSize::small, 1)});
    put(receive + 16, hw::Sge{kAddress + kResponse, softnic::kBusAddressKey, 256});
    const std::uint64_t request = hw::channel_sq * kPageBytes + commands_ * 64 % kPageBytes;
    put(request, hw::WqeHeader{0, hw::wqe_shape(hw::OobSize::large, 1)});
    put(request + 32, hw::Sge{kAddress + kRequest, softnic::kBusAddressKey, 256});
    ++commands_;

    const auto doorbell = [](std::uint32_t offset, std::uint64_t value) {
      return protocol::ShortWrite{{softnic::Function::kDoorbellsOffset + offset, 0, sizeof value},
                                  std::bit_cast<std::array<std::byte, 8>>(value)};
    };
    const std::array writes{
        doorbell(hw::kRqDoorbell, hw::rq_doorbell(hw::QueueId{4}, 1, commands_ * 32)),
        doorbell(hw::kSqDoorbell, hw::sq_doorbell(hw::QueueId{8}, commands_ * 64))};
    send(Command::region_write_multi, {bytes_of(writes.size()), bytes_of(writes)});
  }

  Input& input_;
  Descriptor socket_;
  Descriptor memory_{memfd_create("fuzz", MFD_CLOEXEC)};
  EventFd interrupt_;
  std::uint32_t commands_ = 0;
};

class VfioUser final : public Target {
 public:
  void run(Input& input) override {
    const std::ptrdiff_t before = open_descriptors();
    try {
      converse(input);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the server drops the client
    }
    ensure(pci_.function().usage() == softnic::Function::Usage{}, "a client leaves nothing");
    ensure(open_descriptors() == before, "no descriptor leaks");
  }

 private:
  static Config unplugged() {
    Config config;
    config.port.kind = PortKind::none;
    return config;
  }

  void converse(Input& input) {
    std::array<int, 2> ends{};
    ensure(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets open");
    protocol::Connection connection(Descriptor{ends[0]}, std::chrono::milliseconds(2));
    Caller caller(input, Descriptor{ends[1]});
    caller.greet();
    const protocol::Message greeting = connection.receive();
    softnic::Session session(pci_, std::move(connection), greeting);
    for (caller.start_channel(); !input.empty(); caller.act()) {
      session.serve();
      pci_.serve();
      caller.discard_replies();
    }
    session.serve();
  }

  softnic::PciFunction pci_{unplugged()};
};

}  // namespace

std::unique_ptr<Target> vfio_user() { return std::make_unique<VfioUser>(); }

}  // namespace manaq::fuzz
