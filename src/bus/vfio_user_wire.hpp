#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// The messages of vfio-user 0.0, as QEMU's docs/interop/vfio-user.rst defines them. Their flags and
// indexes are those of <linux/vfio.h>.
namespace manaq::bus::vfio_user {

enum class Command : std::uint16_t {
  version = 1,
  dma_map = 2,
  dma_unmap = 3,
  device_info = 4,
  region_info = 5,
  irq_info = 7,
  set_irqs = 8,
  region_read = 9,
  region_write = 10,
  dma_read = 11,
  dma_write = 12,
  reset = 13,
  region_write_multi = 15,
};

// What one message to us may carry.
inline constexpr std::uint32_t kMaxDataBytes = 64 * 1024;
inline constexpr std::uint32_t kMaxDescriptors = 16;

struct Header {
  static constexpr std::uint32_t kTypeMask = 0xF;
  static constexpr std::uint32_t kReply = 1;
  static constexpr std::uint32_t kNoReply = 1U << 4;
  static constexpr std::uint32_t kError = 1U << 5;

  [[nodiscard]] bool is_command() const noexcept { return (flags & kTypeMask) == 0; }
  [[nodiscard]] bool wants_reply() const noexcept { return (flags & kNoReply) == 0; }
  [[nodiscard]] bool failed() const noexcept { return (flags & kError) != 0; }
  [[nodiscard]] bool answers(const Header& request) const noexcept {
    return (flags & kTypeMask) == kReply && id == request.id && command == request.command;
  }

  std::uint16_t id = 0;
  Command command{};
  std::uint32_t bytes = 0;  // with the header
  std::uint32_t flags = 0;
  std::uint32_t error = 0;  // an errno
};
static_assert(sizeof(Header) == 16 && offsetof(Header, flags) == 8);

struct DmaMap {
  std::uint32_t argsz = sizeof(DmaMap);
  std::uint32_t flags = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
};
static_assert(sizeof(DmaMap) == 32 && offsetof(DmaMap, address) == 16);

struct DmaUnmap {
  std::uint32_t argsz = sizeof(DmaUnmap);
  std::uint32_t flags = 0;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
};
static_assert(sizeof(DmaUnmap) == 24);

struct DeviceInfo {
  std::uint32_t argsz = sizeof(DeviceInfo);
  std::uint32_t flags = 0;
  std::uint32_t regions = 0;
  std::uint32_t irq_kinds = 0;
};
static_assert(sizeof(DeviceInfo) == 16);

struct RegionInfo {
  std::uint32_t argsz = sizeof(RegionInfo);
  std::uint32_t flags = 0;
  std::uint32_t index = 0;
  std::uint32_t capabilities_offset = 0;
  std::uint64_t bytes = 0;
  std::uint64_t file_offset = 0;
};
static_assert(sizeof(RegionInfo) == 32 && offsetof(RegionInfo, bytes) == 16);

struct IrqInfo {
  std::uint32_t argsz = sizeof(IrqInfo);
  std::uint32_t flags = 0;
  std::uint32_t index = 0;
  std::uint32_t count = 0;
};
static_assert(sizeof(IrqInfo) == 16);

struct SetIrqs {
  std::uint32_t argsz = sizeof(SetIrqs);
  std::uint32_t flags = 0;
  std::uint32_t index = 0;
  std::uint32_t start = 0;
  std::uint32_t count = 0;
};
static_assert(sizeof(SetIrqs) == 20);

// The data follows, in a write and in the reply to a read.
struct RegionAccess {
  std::uint64_t offset = 0;
  std::uint32_t region = 0;
  std::uint32_t bytes = 0;
};
static_assert(sizeof(RegionAccess) == 16);

// A region_write_multi is a 64-bit count, and that many of these.
struct ShortWrite {
  RegionAccess access;
  std::array<std::byte, 8> data{};
};
static_assert(sizeof(ShortWrite) == 24);

// The data follows, as with RegionAccess.
struct DmaTransfer {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
};
static_assert(sizeof(DmaTransfer) == 16);

// The first message and its reply: two numbers, and the capabilities in JSON.
struct Version {
  // Throws Error.
  [[nodiscard]] static Version decode(std::span<const std::byte> payload);
  [[nodiscard]] std::vector<std::byte> encode() const;

  std::uint16_t major = 0;
  std::uint16_t minor = 0;
  std::optional<std::uint64_t> max_descriptors = {};
  std::optional<std::uint64_t> max_data_bytes = {};
  bool write_multi = false;
  // manaq's own. In the reply, the sockets of link_messages.hpp come with it.
  bool host_link = false;
};

}  // namespace manaq::bus::vfio_user
