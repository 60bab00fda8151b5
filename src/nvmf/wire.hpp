// Commands, responses and private data, as NVMe over Fabrics has them on RDMA. All little-endian.
// Linux's names are in include/linux/nvme.h and nvme-rdma.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "manaq/requests.hpp"
#include "nvmf/status.hpp"

namespace manaq::nvmf {

inline constexpr std::uint16_t kAdminQueue = 0;
inline constexpr std::uint16_t kAdminEntries = 32;
inline constexpr std::uint16_t kAnyController = 0xFFFF;
inline constexpr std::uint32_t kAllNamespaces = 0xFFFF'FFFF;

// The private data of a REQ, a REP and a REJ.
// Linux: struct nvme_rdma_cm_req, _rep and _rej, without their reserved ends.
struct QueueRequest {
  std::uint16_t format = 0;
  std::uint16_t queue_id = 0;
  std::uint16_t receive_entries = 0;
  std::uint16_t last_send_entry = 0;  // one less than the count
  std::uint16_t controller_id = 0;
};
static_assert(offsetof(QueueRequest, controller_id) == 8);

struct QueueReply {
  std::uint16_t format = 0;
  std::uint16_t receive_entries = 0;
};

// Linux: enum nvme_rdma_cm_status.
enum class CmStatus : std::uint16_t {
  none = 0,
  format = 2,
  queue_id = 3,
  send_entries = 4,
  receive_entries = 5,
  no_resources = 6,
};

struct QueueRejection {
  std::uint16_t format = 0;
  CmStatus objection = CmStatus::none;
};

enum class SglType : std::uint8_t { in_capsule = 0x01, keyed = 0x40, keyed_invalidate = 0x4F };

// Says where a command's data is. Linux: struct nvme_keyed_sgl_desc, or nvme_sgl_desc in a capsule.
struct Sgl {
  static constexpr Sgl keyed(RemoteMemory memory, std::uint32_t bytes,
                             SglType type = SglType::keyed) noexcept {
    return {memory.address,
            bytes | std::uint64_t{memory.rkey} << 24 | std::uint64_t{raw(type)} << 56};
  }
  static constexpr Sgl in_capsule(std::uint32_t bytes, std::uint64_t offset = 0) noexcept {
    return {offset, bytes | std::uint64_t{raw(SglType::in_capsule)} << 56};
  }

  [[nodiscard]] constexpr SglType type() const noexcept { return static_cast<SglType>(rest >> 56); }
  [[nodiscard]] constexpr std::uint32_t bytes() const noexcept {
    return static_cast<std::uint32_t>(type() == SglType::in_capsule ? rest : rest & 0xFF'FFFF);
  }
  [[nodiscard]] constexpr RemoteMemory remote() const noexcept {
    return {address, static_cast<std::uint32_t>(rest >> 24)};
  }

  std::uint64_t address = 0;  // in a capsule, the offset
  std::uint64_t rest = std::uint64_t{raw(SglType::keyed)} << 56;
};
static_assert(Sgl::keyed({0, 0x11223344}, 0x1000).rest == 0x40'11223344'001000);

// Admin and I/O commands share numbers. Bit 0 is data to the controller, and bit 1 data from it.
// Linux: nvme_cmd_* and nvme_admin_*.
enum class Opcode : std::uint8_t {
  flush = 0x00,
  write = 0x01,
  read = 0x02,
  write_zeroes = 0x08,
  manage_dataset = 0x09,

  get_log_page = 0x02,
  identify = 0x06,
  abort = 0x08,
  set_features = 0x09,
  get_features = 0x0A,
  request_event = 0x0C,
  keep_alive = 0x18,

  fabrics = 0x7F,
};

// What a fabrics command has in the low byte of `namespace_id`. Linux: nvme_fabrics_type_*.
enum class Fabrics : std::uint8_t {
  set_property = 0x00,
  connect = 0x01,
  get_property = 0x04,
  authentication_send = 0x05,
  authentication_receive = 0x06,
};

inline constexpr std::uint8_t kUsesSgl = 0x40;

// Linux: struct nvme_common_command.
struct Command {
  [[nodiscard]] constexpr Fabrics fabrics() const noexcept {
    return static_cast<Fabrics>(namespace_id);
  }
  [[nodiscard]] constexpr bool is(Fabrics type) const noexcept {
    return opcode == Opcode::fabrics && fabrics() == type;
  }
  [[nodiscard]] constexpr bool has_data_for_controller() const noexcept {
    return ((opcode == Opcode::fabrics ? raw(fabrics()) : raw(opcode)) & 1) != 0;
  }
  [[nodiscard]] constexpr std::uint64_t first_block() const noexcept {
    return dword10 | std::uint64_t{dword11} << 32;
  }
  [[nodiscard]] constexpr std::uint32_t blocks() const noexcept { return (dword12 & 0xFFFF) + 1; }

  Opcode opcode = Opcode::flush;
  std::uint8_t flags = kUsesSgl;
  std::uint16_t id = 0;
  std::uint32_t namespace_id = 0;
  std::uint64_t reserved = 0;
  std::uint64_t metadata = 0;
  Sgl sgl = {};
  std::uint32_t dword10 = 0;
  std::uint32_t dword11 = 0;
  std::uint32_t dword12 = 0;
  std::uint32_t dword13 = 0;
  std::uint32_t dword14 = 0;
  std::uint32_t dword15 = 0;
};
static_assert(sizeof(Command) == 64 && offsetof(Command, sgl) == 24 &&
              offsetof(Command, dword10) == 40);

inline constexpr std::uint32_t kForceUnitAccess = 1U << 30;  // in dword 12
inline constexpr std::uint32_t kDeallocate = 1U << 2;        // in dword 11 of manage_dataset

// The data of manage_dataset is a list of these. Linux: struct nvme_dsm_range.
struct Range {
  std::uint32_t attributes = 0;
  std::uint32_t blocks = 0;
  std::uint64_t first_block = 0;
};
static_assert(sizeof(Range) == 16);

// Dwords 10 to 12 of Connect. Linux: struct nvmf_connect_command.
struct ConnectTerms {
  static constexpr std::uint32_t kNoFlowControl = 1U << 18;

  static constexpr ConnectTerms of(const Command& command) noexcept {
    return {.format = static_cast<std::uint16_t>(command.dword10),
            .queue_id = static_cast<std::uint16_t>(command.dword10 >> 16),
            .entries = (command.dword11 & 0xFFFF) + 1,
            .flow_control = (command.dword11 & kNoFlowControl) == 0,
            .keep_alive_ms = command.dword12};
  }
  [[nodiscard]] constexpr Command command() const noexcept {
    return {.opcode = Opcode::fabrics,
            .namespace_id = raw(Fabrics::connect),
            .dword10 = format | std::uint32_t{queue_id} << 16,
            .dword11 = (entries - 1) | (flow_control ? 0 : kNoFlowControl),
            .dword12 = keep_alive_ms};
  }

  std::uint16_t format = 0;
  std::uint16_t queue_id = 0;
  std::uint32_t entries = 0;
  bool flow_control = true;
  std::uint32_t keep_alive_ms = 0;
};

// A controller's registers, by offset. Linux: NVME_REG_*.
enum class Property : std::uint32_t {
  capabilities = 0x00,
  version = 0x08,
  configuration = 0x14,
  status = 0x1C,
};

inline constexpr std::uint32_t kVersion13 = 0x0001'0300;
// Of the configuration: the NVM command set, pages of 4 KiB, and entries of 64 and 16 bytes.
inline constexpr std::uint32_t kPlainConfiguration = 0x0046'0000;
inline constexpr std::uint32_t kEnable = 0x1;
inline constexpr std::uint32_t kShutDown = 0x4000;
inline constexpr std::uint32_t kAnyShutDown = 0xC000;
// Of the status.
inline constexpr std::uint32_t kReady = 0x1;
inline constexpr std::uint32_t kFatal = 0x2;
inline constexpr std::uint32_t kHasShutDown = 0x8;

// Linux: struct nvmf_property_get_command and nvmf_property_set_command.
[[nodiscard]] constexpr Command get_property(Property property) noexcept {
  return {.opcode = Opcode::fabrics,
          .namespace_id = raw(Fabrics::get_property),
          .dword10 = property == Property::capabilities ? 1U : 0U,  // 8 bytes, or 4
          .dword11 = raw(property)};
}
[[nodiscard]] constexpr Command set_configuration(std::uint32_t value) noexcept {
  return {.opcode = Opcode::fabrics,
          .namespace_id = raw(Fabrics::set_property),
          .dword11 = raw(Property::configuration),
          .dword12 = value};
}

// The low byte of dword 10, of identify, of the two feature commands and of get_log_page.
// Linux: NVME_ID_CNS_*, NVME_FEAT_* and NVME_LOG_*.
enum class Subject : std::uint8_t { a_namespace, controller, namespace_list, namespace_names };
enum class Feature : std::uint8_t {
  arbitration = 0x01,
  power_management = 0x02,
  temperature_threshold = 0x04,
  error_recovery = 0x05,
  write_cache = 0x06,
  queue_count = 0x07,
  write_atomicity = 0x0A,
  events = 0x0B,
  keep_alive = 0x0F,
};
enum class Log : std::uint8_t {
  errors = 0x01,
  health = 0x02,
  firmware = 0x03,
  changed_namespaces = 0x04,
  discovery = 0x70,
};
inline constexpr std::uint32_t kRetainEvent = 1U << 15;  // in dword 10 of get_log_page

// An event that request_event reports. Linux: NVME_AEN_CFG_* and NVME_AER_NOTICE_*.
struct Notice {
  std::uint32_t bit;     // in a controller's oaes, and in Feature::events
  std::uint32_t result;  // of the response: the log to read, the event, and 2 for a notice
};
inline constexpr Notice kNamespacesChanged{.bit = 1U << 8, .result = 0x04'00'02};
inline constexpr Notice kDiscoveryChanged{.bit = 1U << 31, .result = 0x70'F0'02};

[[nodiscard]] constexpr Command identify(Subject subject, std::uint32_t namespace_id = 0) noexcept {
  return {.opcode = Opcode::identify, .namespace_id = namespace_id, .dword10 = raw(subject)};
}
[[nodiscard]] constexpr Command get_log(Log log, std::uint64_t offset,
                                        std::uint32_t bytes) noexcept {
  const std::uint32_t last_dword = bytes / 4 - 1;
  return {.opcode = Opcode::get_log_page,
          .dword10 = raw(log) | last_dword << 16,
          .dword11 = last_dword >> 16,
          .dword12 = static_cast<std::uint32_t>(offset),
          .dword13 = static_cast<std::uint32_t>(offset >> 32)};
}

// Linux: struct nvme_completion.
struct Response {
  static constexpr std::uint16_t kDoNotRetry = 0x8000;
  static constexpr std::uint16_t status_for(Code code) noexcept {
    return static_cast<std::uint16_t>(raw(code) << 1 | (is_passing(code) ? 0 : kDoNotRetry));
  }

  [[nodiscard]] constexpr Code code() const noexcept {
    return static_cast<Code>(status >> 1 & 0x7FF);
  }
  [[nodiscard]] constexpr bool may_retry() const noexcept { return (status & kDoNotRetry) == 0; }

  std::uint64_t result = 0;
  std::uint16_t queue_head = 0;
  std::uint16_t queue_id = 0;
  std::uint16_t command_id = 0;
  std::uint16_t status = 0;
};
static_assert(sizeof(Response) == 16 && offsetof(Response, command_id) == 12);
static_assert(Response::status_for(Code::invalid_field) == 0x4002 << 1);

}  // namespace manaq::nvmf
