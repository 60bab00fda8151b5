// The commands and fields that only the initiator builds or reads.
// Linux's names are in include/linux/nvme.h.
#pragma once

#include <chrono>
#include <cstdint>

#include "nvmf/pages.hpp"
#include "nvmf/wire.hpp"

namespace manaq::nvmf::host {

inline constexpr std::uint32_t kTrafficKeepsAlive = 1U << 6;  // Linux: NVME_CTRL_ATTR_TBKAS
inline constexpr std::uint32_t kNamespaceNotices = 1U << 8;   // Linux: NVME_AEN_CFG_NS_ATTR

// OAES.
[[nodiscard]] inline bool has_namespace_events(const ControllerPage& page) noexcept {
  return (load<std::uint32_t>(&bytes_of(page)[92]) & kNamespaceNotices) != 0;
}
// CQT: how long the controller may still work on commands once it has lost its host.
[[nodiscard]] inline std::chrono::milliseconds quiesce_time(const ControllerPage& page) noexcept {
  return std::chrono::milliseconds(load<std::uint16_t>(&bytes_of(page)[386]));
}

[[nodiscard]] constexpr Command set_queue_count(std::uint32_t count) noexcept {
  return {.opcode = Opcode::set_features,
          .dword10 = raw(Feature::queue_count),
          .dword11 = (count - 1) << 16 | (count - 1)};
}
[[nodiscard]] constexpr Command enable_namespace_events() noexcept {
  return {.opcode = Opcode::set_features,
          .dword10 = raw(Feature::events),
          .dword11 = kNamespaceNotices};
}
// Linux: NVME_LOG_CHANGED_NS, for NVME_NSID_ALL.
[[nodiscard]] constexpr Command get_changed_namespaces() noexcept {
  Command command = get_log(Log{0x04}, 0, sizeof(NamespaceList));
  command.namespace_id = 0xFFFF'FFFF;
  return command;
}
// Of an event request's result. Linux: NVME_AER_NOTICE, with NVME_AER_NOTICE_NS_CHANGED.
[[nodiscard]] constexpr bool is_namespace_change(std::uint32_t event) noexcept {
  return (event & 0xFF07) == 0x0002;
}

}  // namespace manaq::nvmf::host
