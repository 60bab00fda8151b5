#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "hw/messages.hpp"

// The commands of the function as a whole.
// Linux's names are in include/net/mana/gdma.h. The response to a `_req` is its `_resp`.
namespace manaq::hw {

// Linux: struct gdma_verify_ver_req.
struct VerifyVersion {
  static constexpr Command kCommand{1, "agree on a protocol version"};
  static constexpr std::uint64_t kProtocol = 1;
  static constexpr std::uint32_t kLinux = 0x10;
  // Driver flags.
  static constexpr std::uint64_t kTimeoutCanChange = 1U << 3;
  static constexpr std::uint64_t kTakesLinkEvents = 1U << 6;
  static constexpr std::uint64_t kSkipsDeviceListGaps = 1U << 11;
  static constexpr std::uint64_t kResetsOnRequest = 1U << 14;
  static constexpr std::uint64_t kScatteredRings = 1U << 30;
  // Device flags.
  static constexpr std::uint64_t kHasTimeoutQuery = 1U << 3;

  RequestHeader header = {};
  std::uint64_t lowest_protocol = kProtocol;
  std::uint64_t highest_protocol = kProtocol;
  std::array<std::uint64_t, 4> driver_flags = {};
  std::uint64_t driver_version = 0;
  std::uint32_t os = kLinux;
  std::array<std::uint32_t, 7> os_version = {};
  std::array<std::array<char, 128>, 4> strings = {};

  struct Response {
    ResponseHeader header = {};
    std::uint64_t protocol = 0;
    std::array<std::uint64_t, 4> device_flags = {};
  };
};
static_assert(sizeof(VerifyVersion) == 640 && offsetof(VerifyVersion, os) == 96 &&
              sizeof(VerifyVersion::Response) == 72);

// Linux: struct gdma_query_max_resources_resp.
struct QueryResources {
  static constexpr Command kCommand{2, "query the function's resources"};
  RequestHeader header = {};

  struct Response {
    ResponseHeader header = {};
    std::uint32_t reserved = 0;
    std::uint32_t sqs = 0;
    std::uint32_t rqs = 0;
    std::uint32_t cqs = 0;
    std::uint32_t eqs = 0;
    std::uint32_t doorbell_pages = 0;
    std::uint32_t memory_keys = 0;
    std::array<std::uint32_t, 2> moderation = {};
    std::uint32_t vectors = 0;
  };
};
static_assert(sizeof(QueryResources::Response) == 72 &&
              offsetof(QueryResources::Response, doorbell_pages) == 52);

// Linux: struct gdma_list_devices_resp.
struct ListDevices {
  static constexpr Command kCommand{3, "list the function's devices"};
  RequestHeader header = {};

  struct Response {
    ResponseHeader header = {};
    std::uint32_t count = 0;
    std::uint32_t reserved = 0;
    std::array<DeviceId, 64> devices = {};  // may have gaps
  };
};
static_assert(sizeof(ListDevices::Response) == 296);

// Linux: struct gdma_register_device_resp.
struct RegisterDevice {
  static constexpr Command kCommand{4, "register a device"};
  RequestHeader header = {};

  struct Response {
    ResponseHeader header = {};
    std::uint32_t pd_id = 0;
    std::uint32_t bus_address_key = 0;
    DoorbellPageId doorbell_page = {};
  };
};
static_assert(sizeof(RegisterDevice::Response) == 44);

// Linux: struct gdma_general_req, with GDMA_DEREGISTER_DEVICE.
struct DeregisterDevice {
  static constexpr Command kCommand{5, "deregister a device"};
  using Response = EmptyResponse;
  RequestHeader header = {};
};

// Linux: struct gdma_generate_test_event_req.
struct GenerateTestEvent {
  static constexpr Command kCommand{10, "test an event queue"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  QueueId eq = {};
};
static_assert(sizeof(GenerateTestEvent) == 44);

// Linux: enum gdma_queue_type.
enum class QueueType : std::uint32_t { sq = 1, rq = 2, cq = 3, eq = 4 };

// Drivers use it only for EQs. Like every create, it takes over its regions if it succeeds.
// Linux: struct gdma_create_queue_req.
struct CreateQueue {
  static constexpr Command kCommand{12, "create an event queue"};
  RequestHeader header = {};
  QueueType type = QueueType::eq;
  std::uint32_t reserved0 = 0;
  std::uint32_t pd_id = 0;
  DoorbellPageId doorbell_page = {};
  RegionHandle region = {};
  std::uint32_t reserved1 = 0;
  std::uint32_t ring_bytes = 0;
  std::uint32_t log2_throttle_limit = 3;
  std::uint32_t vector = 0;
  std::array<std::uint32_t, 4> reserved2 = {};

  struct Response {
    ResponseHeader header = {};
    QueueId id = {};
  };
};
static_assert(sizeof(CreateQueue) == 96 && offsetof(CreateQueue, region) == 56 &&
              offsetof(CreateQueue, vector) == 76 && sizeof(CreateQueue::Response) == 36);

// Linux: struct gdma_disable_queue_req.
struct DisableQueue {
  static constexpr Command kCommand{13, "destroy an event queue"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  QueueType type = QueueType::eq;
  QueueId id = {};
  std::uint32_t always_one = 1;
};
static_assert(sizeof(DisableQueue) == 52);

inline constexpr std::uint32_t kDoorbellPageResource = 27;

// Linux: struct gdma_allocate_resource_range_req.
struct AllocateResources {
  static constexpr Command kCommand{22, "allocate a doorbell page"};
  RequestHeader header = {};
  std::uint32_t kind = kDoorbellPageResource;
  std::uint32_t count = 1;
  std::uint32_t alignment = 1;
  std::uint32_t search_from = 0;

  struct Response {
    ResponseHeader header = {};
    DoorbellPageId first = {};
  };
};
static_assert(sizeof(AllocateResources) == 56 && sizeof(AllocateResources::Response) == 36);

// Linux: struct gdma_destroy_resource_range_req.
struct FreeResources {
  static constexpr Command kCommand{24, "free a doorbell page"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  std::uint32_t kind = kDoorbellPageResource;
  std::uint32_t count = 1;
  DoorbellPageId first = {};
};
static_assert(sizeof(FreeResources) == 52);

// A DMA region is a list of pages: its byte b lies in page (first_page_offset + b) / page size.
// The pages' bus addresses follow this request and AddPages. Both answer `more_pages` until the
// list is whole. Linux: struct gdma_create_dma_region_req.
struct CreateRegion {
  static constexpr Command kCommand{25, "create a DMA region"};
  static constexpr std::uint32_t kMaxPageType = 9;  // 2 MiB; larger pages need a device flag
  RequestHeader header = {};
  std::uint64_t bytes = 0;
  std::uint32_t first_page_offset = 0;
  std::uint32_t page_type = 0;  // the page size is 4096 << page_type
  std::uint32_t total_pages = 0;
  std::uint32_t pages_here = 0;

  struct Response {
    ResponseHeader header = {};
    RegionHandle region = {};
  };
};
static_assert(sizeof(CreateRegion) == 64 && sizeof(CreateRegion::Response) == 40);

// Linux: struct gdma_dma_region_add_pages_req.
struct AddPages {
  static constexpr Command kCommand{26, "add pages to a DMA region"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  RegionHandle region = {};
  std::uint32_t pages_here = 0;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(AddPages) == 56);

// Only for a region that nothing took over. Linux: struct gdma_destroy_dma_region_req.
struct DestroyRegion {
  static constexpr Command kCommand{27, "destroy a DMA region"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  RegionHandle region = {};
};
static_assert(sizeof(DestroyRegion) == 48);

// Linux: struct gdma_create_pd_req.
struct CreatePd {
  static constexpr Command kCommand{29, "create a protection domain"};
  static constexpr std::uint32_t kAllowsBusAddressMrs = 1;
  RequestHeader header = {};
  std::uint32_t flags = 0;
  std::uint32_t reserved = 0;

  struct Response {
    ResponseHeader header = {};
    PdHandle pd = {};
    std::uint32_t id = 0;
    std::uint32_t reserved = 0;
  };
};
static_assert(sizeof(CreatePd) == 48 && sizeof(CreatePd::Response) == 48);

// Linux: struct gdma_destroy_pd_req.
struct DestroyPd {
  static constexpr Command kCommand{30, "destroy a protection domain"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  PdHandle pd = {};
};
static_assert(sizeof(DestroyPd) == 48);

// Linux: enum gdma_mr_type. The patches add `fast`.
enum class MrType : std::uint32_t {
  bus_addresses = 1,  // every bus address, for local reads and writes
  virtual_addresses = 2,
  fast = 3,        // has no memory until a WQE registers some
  zero_based = 4,  // its rights are in the low half of CreateMr's `address`
  window_type_1 = 6,
  window_type_2 = 7,
};

// The rights of an MR. Not the values of verbs.
// Linux: enum gdma_mr_access_flags. The patches add the last two.
enum Right : std::uint8_t {
  local_read = 1,
  local_write = 2,
  remote_read = 4,
  remote_write = 8,
  remote_atomic = 16,
  bind_windows = 32,
  may_invalidate = 64,
  fast_registered = 128,
};

// Linux: struct gdma_create_mr_request and gdma_create_mr_response.
struct CreateMr {
  static constexpr Command kCommand{31, "register memory", 2};
  RequestHeader header = {};
  PdHandle pd = {};
  MrType type = MrType::virtual_addresses;
  std::uint32_t reserved0 = 0;
  RegionHandle region = {};
  std::uint64_t address = 0;  // of the region's first byte
  std::uint32_t rights = 0;
  std::array<std::uint32_t, 3> reserved1 = {};

  struct Response {
    ResponseHeader header = {};
    MrHandle mr = {};
    std::uint32_t lkey = 0;
    std::uint32_t rkey = 0;
  };
};
static_assert(sizeof(CreateMr) == 88 && offsetof(CreateMr, rights) == 72 &&
              sizeof(CreateMr::Response) == 48);

// For MrType::fast, CreateMr has the number of pages in place of the region.
// Patches: the `fmr` member of struct gdma_create_mr_request.
constexpr RegionHandle fast_pages_field(std::uint32_t pages) noexcept {
  return RegionHandle{std::uint64_t{pages} << 32};
}

// Linux: struct gdma_destroy_mr_request.
struct DestroyMr {
  static constexpr Command kCommand{32, "deregister memory"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  MrHandle mr = {};
};
static_assert(sizeof(DestroyMr) == 48);

// How long to wait for a command. Linux: struct gdma_query_hwc_timeout_req.
struct QueryTimeout {
  static constexpr Command kCommand{84, "agree on a time-out"};
  RequestHeader header = {};
  std::uint32_t timeout_ms = 0;
  std::uint32_t reserved = 0;

  struct Response {
    ResponseHeader header = {};
    std::uint32_t timeout_ms = 0;
    std::uint32_t reserved = 0;
  };
};
static_assert(sizeof(QueryTimeout) == 48 && sizeof(QueryTimeout::Response) == 40);

}  // namespace manaq::hw
