#include "softnic/server/session.hpp"

#include <linux/vfio.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "softnic/server/request_error.hpp"

namespace manaq::softnic {
namespace {

using namespace vfio_user;  // NOLINT(google-build-using-namespace): this file speaks nothing else

// The port gets its turn between them.
constexpr unsigned kCommandsPerTurn = 32;

std::size_t descriptors_allowed(Command command) noexcept {
  if (command == Command::set_irqs) return kMaxDescriptors;
  return command == Command::dma_map ? 1 : 0;
}

RegionInfo describe(const RegionInfo& request) {
  deny_unless(request.index < VFIO_PCI_NUM_REGIONS, "no such region");
  const std::uint64_t bytes = PciFunction::region_bytes(request.index);
  // None can be mapped: the adapter must see every store to a doorbell.
  constexpr std::uint32_t kByMessages = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
  return {.flags = bytes != 0 ? kByMessages : 0, .index = request.index, .bytes = bytes};
}

IrqInfo describe(const IrqInfo& request) {
  deny_unless(request.index < VFIO_PCI_NUM_IRQS, "no such kind of interrupt");
  if (request.index != VFIO_PCI_MSIX_IRQ_INDEX) return {.index = request.index};
  return {.flags = VFIO_IRQ_INFO_EVENTFD, .index = request.index, .count = kVectors};
}

constexpr DeviceInfo kDeviceInfo{.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET,
                                 .regions = VFIO_PCI_NUM_REGIONS,
                                 .irq_kinds = VFIO_PCI_NUM_IRQS};

}  // namespace

Session::Session(PciFunction& pci, Connection connection, const vfio_user::Message& greeting)
    : pci_(pci), client_(std::move(connection)), memory_(pci.function(), client_) {
  const Version theirs = Version::decode(greeting.payload);
  if (theirs.major != 0 || theirs.max_data_bytes == 0) {
    client_.connection().refuse(greeting.header, std::errc::not_supported);
    fail_protocol(theirs.major != 0 ? fmt::format("it speaks version {}, not 0", theirs.major)
                                    : "it takes no data in a message");
  }
  // Only what it has proposed.
  Version ours{.write_multi = theirs.write_multi};
  if (theirs.max_descriptors) ours.max_descriptors = kMaxDescriptors;
  if (theirs.max_data_bytes) {
    ours.max_data_bytes = std::min<std::uint64_t>(*theirs.max_data_bytes, kMaxDataBytes);
    client_.limit_transfers(*ours.max_data_bytes);
  }
  Link& link = pci.function().port().link();
  if (!link.uses_host_sockets()) {
    reply(greeting, {ours.encode()});
    return;
  }
  if (!theirs.host_link) {
    client_.connection().refuse(greeting.header, std::errc::not_supported);
    throw Error(std::errc::not_supported,
                {.action = "serve it on the UDP link",
                 .cause = "only manaq's driver can share the host's addresses and ports",
                 .remedy = "give QEMU an adapter with port.kind=dpdk"});
  }
  ours.host_link = true;
  reply(greeting, {.body = ours.encode(),
                   .descriptors = link_.emplace(*link.local_link()).drivers_sockets()});
}

Session::~Session() {
  pci_.reset();
  pci_.interrupts().unroute(0, kVectors);
}

void Session::serve() {
  for (unsigned count = 0; count < kCommandsPerTurn; ++count) {
    memory_.require_intact();
    std::optional<vfio_user::Message> command = client_.next_command();
    if (!command) return;
    execute(*command);
  }
}

void Session::execute(vfio_user::Message& command) {
  const Header& header = command.header;
  if (!header.is_command()) fail_protocol("it has sent a reply that nobody asked for");
  if (command.descriptors.size() > descriptors_allowed(header.command)) {
    fail_protocol(fmt::format("it has sent {} descriptors with command {}",
                              command.descriptors.size(), raw(header.command)));
  }
  try {
    dispatch(command);
  } catch (const RequestError& denied) {
    log::warning("denied vfio-user command {}: {}", raw(header.command), denied.what());
    client_.connection().refuse(header, denied.code());
  }
}

void Session::dispatch(vfio_user::Message& command) {
  switch (command.header.command) {
    case Command::dma_map:
      memory_.map(command.body<DmaMap>(),
                  command.descriptors.empty() ? nullptr : command.descriptors.data());
      command.descriptors.clear();
      return reply(command);
    case Command::dma_unmap:
      memory_.unmap(command.body<DmaUnmap>());
      return reply(command, {command.part(0, sizeof(DmaUnmap))});
    case Command::device_info: return reply(command, {bytes_of(kDeviceInfo)});
    case Command::region_info:
      return reply(command, {bytes_of(describe(command.body<RegionInfo>()))});
    case Command::irq_info: return reply(command, {bytes_of(describe(command.body<IrqInfo>()))});
    case Command::set_irqs: set_irqs(command); return reply(command);
    case Command::region_read: return read_region(command);
    case Command::region_write: return write_region(command);
    case Command::region_write_multi: return write_regions(command);
    case Command::reset: pci_.reset(); return reply(command);
    default: throw RequestError(std::errc::not_supported, "the server does not take that command");
  }
}

void Session::set_irqs(vfio_user::Message& command) {
  const auto [argsz, flags, index, start, count] = command.body<SetIrqs>();
  const std::uint32_t vectors = describe(IrqInfo{.index = index}).count;
  deny_unless(start <= vectors && count <= vectors - start, "no such vector");
  Interrupts& interrupts = pci_.interrupts();
  switch (flags) {
    case VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD:
      if (command.descriptors.empty()) return interrupts.unroute(start, count);
      deny_unless(command.descriptors.size() == count, "there is not one eventfd for each vector");
      return interrupts.route(start, command.descriptors);
    case VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_NONE:
      if (count == 0) interrupts.unroute(0, vectors);
      for (std::uint32_t i = 0; i < count; ++i) interrupts.raise(start + i);
      return;
    case VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_BOOL:
      for (std::uint32_t i = 0; i < count; ++i) {
        if (command.body<std::uint8_t>(sizeof(SetIrqs) + i) != 0) interrupts.raise(start + i);
      }
      return;
    default: throw RequestError(std::errc::invalid_argument, "vectors can only be triggered");
  }
}

void Session::read_region(const vfio_user::Message& command) {
  const auto access = command.body<RegionAccess>();
  deny_unless(access.bytes <= kMaxDataBytes, "the read is too long");
  std::vector<std::byte> data(access.bytes);
  pci_.read(access.region, access.offset, data);
  reply(command, {bytes_of(access), data});
}

void Session::write_region(const vfio_user::Message& command) {
  const auto access = command.body<RegionAccess>();
  pci_.write(access.region, access.offset, command.part(sizeof access, access.bytes));
  reply(command, {bytes_of(access)});
}

// The writes are posted, each by itself, so one that is denied must not take the others with it.
void Session::write_regions(const vfio_user::Message& command) {
  const auto count = command.body<std::uint64_t>();
  std::uint64_t done = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    const auto [access, data] = command.body<ShortWrite>(sizeof count + i * sizeof(ShortWrite));
    try {
      deny_unless(access.bytes <= data.size(), "it is too long");
      pci_.write(access.region, access.offset, std::span(data).first(access.bytes));
      ++done;
    } catch (const RequestError& denied) {
      log::warning("denied one of several vfio-user writes: {}", denied.what());
    }
  }
  reply(command, {bytes_of(done)});
}

void Session::reply(const vfio_user::Message& command, const Payload& payload) const {
  client_.connection().reply(command.header, payload);
}

}  // namespace manaq::softnic
