#include "driver/uverbs/fake_kernel.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "api/renewable.hpp"
#include "driver/uverbs/control_plane.hpp"

namespace manaq::test {
namespace {

namespace fs = std::filesystem;

// One record a read, as the kernel's files give. Returns the process's end.
int open_records(Descriptor& ours) {
  std::array<int, 2> ends{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
  ours = Descriptor(ends[0]);
  return ends[1];
}

void send_record(const Descriptor& file, const Record& record) {
  EXPECT_EQ(send(file.get(), record.bytes.data(), record.bytes.size(), MSG_NOSIGNAL),
            std::ssize(record.bytes));
}

std::byte* pointer_to(std::uint64_t address) { return std::bit_cast<std::byte*>(address); }

bool fail(int number) {
  errno = number;
  return false;
}

}  // namespace

Record& Record::address(std::size_t offset, const Endpoint& endpoint) {
  u16(offset + 2, swap16(endpoint.port));
  if (!endpoint.address.is_ipv4()) return u16(offset, 10).put(offset + 8, endpoint.address.bytes);
  return u16(offset, 2).u32(offset + 4, load<std::uint32_t>(&bytes_of(endpoint.address)[12]));
}

std::ostream& operator<<(std::ostream& out, const Record& record) {
  out << '(' << record.bytes.size() << ')';
  for (std::size_t i = 0; i < record.bytes.size(); ++i) {
    if (record.bytes[i] != std::byte{}) out << fmt::format(" @{}={:02x}", i, raw(record.bytes[i]));
  }
  return out;
}

std::ostream& operator<<(std::ostream& out, const Request& request) {
  return out << "\ncommand " << request.code << ' ' << request.input << " -> "
             << request.output_bytes << "; " << request.driver_input << " -> "
             << request.driver_output_bytes;
}

// The raw Ethernet device comes first, as in the lab.
FakeKernel::FakeKernel() : System(folder.path()) {
  const fs::path function = fs::path("sys/bus/pci/devices") / kPciAddress;
  write_file(function / "vendor", "0x1414");
  write_file(function / "device", "0x00ba");
  write_file(function / "mana.rdma.0/uevent", "");
  write_file(function / "net/enP30832s1/address", "");
  fs::create_symlink("../../drivers/mana", root() / function / "driver");
  fs::create_symlink("../eth0", root() / function / "net/enP30832s1/master");
  write_file("sys/module/mana_ib/refcnt", "0");
  write_file("sys/class/net/eth0/address", "7c:1e:52:00:00:01");
  write_file("sys/class/net/eth0/mtu", "1500");
  write_file("sys/class/net/eth0/speed", "200000");
  write_file("proc/self/status", "VmPin:\t    8000 kB\nCapEff:\t0000000000004000");
  for (unsigned index = 0; const std::string name : {"manae_0", "mana_0"}) {
    write_file("sys/class/infiniband/" + name + "/ports/1/state", "4: ACTIVE");
    fs::create_symlink(root() / function, root() / "sys/class/infiniband" / name / "device");
    write_file(fmt::format("sys/class/infiniband_verbs/uverbs{}/ibdev", index), name);
    write_file(fmt::format("dev/infiniband/uverbs{}", index++), "");
  }
  write_file("dev/infiniband/rdma_cm", "");
  write_file("sys/class/infiniband/mana_0/ports/1/gids/1",
             "0000:0000:0000:0000:0000:0000:0000:0000");
  set_gid(0, "fe80:0000:0000:0000:7e1e:52ff:fe00:0001");
  set_gid(2, "2001:0db8:0000:0000:0000:0000:0000:0004");
  set_gid(3, "0000:0000:0000:0000:0000:ffff:0a00:0004");
}

void FakeKernel::write_file(const std::string& path, const std::string& line) const {
  fs::create_directories((root() / path).parent_path());
  std::ofstream(root() / path) << line << '\n';
}

void FakeKernel::remove(const std::string& path) const { fs::remove_all(root() / path); }

void FakeKernel::set_gid(unsigned index, const std::string& gid) const {
  const std::string port = "sys/class/infiniband/mana_0/ports/1";
  write_file(fmt::format("{}/gids/{}", port, index), gid);
  write_file(fmt::format("{}/gid_attrs/types/{}", port, index), "RoCE v2");
  write_file(fmt::format("{}/gid_attrs/ndevs/{}", port, index), "eth0");
}

std::vector<Request> FakeKernel::take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

std::vector<Request> FakeKernel::take_cm() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(cm_requests_, {});
}

void FakeKernel::refuse(std::function<int(const Request&)> rule) {
  const std::scoped_lock lock(mutex_);
  rule_ = std::move(rule);
}

void FakeKernel::refuse_cm(unsigned code, int number) {
  const std::scoped_lock lock(mutex_);
  cm_refusals_[code] = number;
}

void FakeKernel::raise(std::uint32_t type, std::uint64_t element) const {
  send_record(events_, Record(16).u64(0, element).u32(8, type));
}

void FakeKernel::raise_completion() const { send_record(channel_, Record(8)); }

void FakeKernel::raise_cm(const Record& event) {
  const std::scoped_lock lock(mutex_);
  cm_events_.push_back(event);
  cm_news_.signal();
}

std::uint64_t FakeKernel::doorbell_at(std::size_t offset) const {
  std::uint64_t value = 0;
  EXPECT_EQ(pread(page_.get(), &value, sizeof value, static_cast<off_t>(offset)), sizeof value);
  return value;
}

void FakeKernel::set_route(std::uint64_t guid, const Endpoint& local, const Endpoint& peer,
                           ibv_mtu mtu) {
  const std::scoped_lock lock(mutex_);
  route_ = Record(208).u64(0, guid).address(136, local).address(164, peer).u8(196, 1);
  cm_mtu_ = mtu;
}

Descriptor FakeKernel::open(const fs::path& node, int /*flags*/) {
  const std::scoped_lock lock(mutex_);
  if (!fs::exists(node)) return fail(ENOENT), Descriptor();
  if (node.filename() == "rdma_cm") return Descriptor(fcntl(cm_news_.get(), F_DUPFD_CLOEXEC, 0));
  EXPECT_EQ(node.filename(), "uverbs1");
  page_ = Descriptor(memfd_create("doorbells", MFD_CLOEXEC));
  EXPECT_EQ(ftruncate(page_.get(), getpagesize()), 0);
  return Descriptor(given_ = fcntl(page_.get(), F_DUPFD_CLOEXEC, 0));
}

bool FakeKernel::is_open() const { return lseek(given_, 0, SEEK_END) == getpagesize(); }

bool FakeKernel::ioctl(int /*file*/, ib_uverbs_ioctl_hdr& header) {
  const std::scoped_lock lock(mutex_);
  auto* start = reinterpret_cast<std::byte*>(&header);
  Record call(std::span(start, load<std::uint16_t>(start)));
  const std::size_t count = call.get<std::uint16_t>(6);
  if (call.bytes.size() != 24 + 16 * count || call.get<std::uint32_t>(16) != 20)
    return fail(EINVAL);
  if (call.get<std::uint32_t>(2) != 0) {  // the object and the method
    if (call.get<std::uint16_t>(2) == 16) {
      store(start + 32, std::int64_t{open_records(events_)});
    } else {
      store(pointer_to(call.get<std::uint64_t>(32)), std::uint32_t{2});
    }
    methods.push_back(call.u64(32, 0));
    return true;
  }

  std::map<std::uint16_t, std::span<std::byte>> attributes;
  for (std::size_t at = 24; at < call.bytes.size(); at += 16) {
    const auto id = call.get<std::uint16_t>(at);
    const auto length = call.get<std::uint16_t>(at + 2);
    if (length == 0 || call.get<std::uint16_t>(at + 4) != 1) return fail(EINVAL);
    const bool is_inside = length <= 8 && id != 1 && id != 0x1001;
    attributes[id] = {is_inside ? start + at + 8 : pointer_to(call.get<std::uint64_t>(at + 8)),
                      length};
  }
  const Request request{static_cast<unsigned>(Record(attributes[2]).get<std::uint64_t>(0)),
                        Record(attributes[0]), attributes[1].size(), Record(attributes[0x1000]),
                        attributes[0x1001].size()};
  if (request.code != 2) requests_.push_back(request);
  if (const int number = rule_ ? rule_(request) : 0) return fail(number);
  const auto [output, driver_output] = answer(request);
  if (output.bytes.size() != request.output_bytes ||
      driver_output.bytes.size() != request.driver_output_bytes)
    return fail(ENOSPC);
  std::ranges::copy(output.bytes, attributes[1].begin());
  std::ranges::copy(driver_output.bytes, attributes[0x1001].begin());
  return true;
}

std::pair<Record, Record> FakeKernel::answer(const Request& request) {
  const auto handle = [this](std::size_t bytes) { return Record(bytes).u32(0, next_handle_++); };
  switch (request.code) {
    case 1:
      return {Record(176)
                  .u64(8, kGuid)
                  .u32(52, 32'000)
                  .u32(56, 3000)
                  .u32(64, 15)
                  .u32(68, 15)
                  .u32(72, 31'000)
                  .u32(76, 2048)
                  .u32(80, 60'000)
                  .u32(84, 30'000)
                  .u32(88, 16)
                  .u32(100, 8),
              {}};
    case 2:
      EXPECT_EQ(request.input, Record(16).u8(8, 1));
      return {Record(40).u32(0, has_cm ? 1U << 16 : 0).u8(26, 4).u8(28, IBV_MTU_4096), {}};
    case 3: return {handle(4), {}};
    case 9: return {handle(12).u32(4, 0x100 + next_handle_).u32(8, 0x200 + next_handle_), {}};
    case 17: return {Record(4).u32(0, open_records(channel_)), {}};
    case 18: return {handle(8), Record(8).u32(0, 0x77)};
    case 20: return {Record(8), {}};
    case 24:
      return {handle(32).u32(4, kQpNumber),
              Record(16).u32(0, 0x201).u32(4, 0x202).u32(8, 0x203).u32(12, kQpNumber)};
    case 27: return {Record(4), {}};
    default: return {};
  }
}

bool FakeKernel::write(int /*file*/, std::span<const std::byte> command) {
  const std::scoped_lock lock(mutex_);
  const Record header(command.first(8));
  Request request{header.get<std::uint32_t>(0), Record(command.subspan(8)),
                  header.get<std::uint16_t>(6)};
  if (header.get<std::uint16_t>(4) != request.input.bytes.size()) return fail(EINVAL);
  std::byte* output = nullptr;
  if (request.output_bytes != 0) {
    const std::size_t at = request.code == 0 ? 8 : 0;
    output = pointer_to(request.input.get<std::uint64_t>(at));
    request.input.u64(at, 0);
  }
  if (request.code == 14) {  // the option's value takes its pointer's place
    request.driver_input = Record(std::span(pointer_to(request.input.get<std::uint64_t>(0)),
                                            request.input.get<std::uint32_t>(20)));
    request.input.u64(0, 0);
  }
  if (request.code == 12 && cm_events_.empty()) return cm_news_.clear(), fail(EAGAIN);
  if (request.code != 12) cm_requests_.push_back(request);
  if (const int number = cm_refusals_[request.code]) return fail(number);
  const Record response = answer_cm(request);
  if (response.bytes.size() > request.output_bytes) return fail(ENOSPC);
  std::ranges::copy(response.bytes, output);
  return true;
}

Record FakeKernel::answer_cm(const Request& request) {
  switch (request.code) {
    case 0: return Record(4).u32(0, next_cm_id_++);
    case 1: return {4};
    case 2:
      std::ranges::copy(std::span(request.input.bytes).subspan(8, 28), &route_.bytes[136]);
      if (route_.get<std::uint16_t>(138) == 0) route_.u16(138, swap16(kPickedPort));
      return {};
    case 5: return route_;
    case 11:
      if (request.input.get<std::uint32_t>(12) == IBV_QPS_RTS)
        return Record(144).u32(28, 0x222).u8(134, 18);
      return Record(144).u32(12, cm_mtu_).u32(24, 0x111).u32(32, 0x345).u32(56, 0x9999).u8(60, 3);
    case 12: {
      Record event = std::move(cm_events_.front());
      cm_events_.pop_front();
      return event;
    }
    default: return {};
  }
}

Device device_on(const std::shared_ptr<FakeKernel>& kernel, const std::string& name,
                 Config config) {
  config.device.name = name;
  return Device(std::make_shared<api::RenewableDevice>(
      driver::uverbs::open_device(kernel, config), [kernel, config](driver::Device& lost) {
        return driver::uverbs::open_device(kernel, config, &lost);
      }));
}

}  // namespace manaq::test
