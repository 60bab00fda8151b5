// The commands and fields that only the initiator builds or reads.
// Linux's names are in include/linux/nvme.h.
#pragma once

#include <chrono>
#include <cstdint>

#include "nvmf/pages.hpp"
#include "nvmf/wire.hpp"

namespace manaq::nvmf::host {

inline constexpr std::uint32_t kTrafficKeepsAlive = 1U << 6;  // Linux: NVME_CTRL_ATTR_TBKAS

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
          .dword11 = kNamespacesChanged.bit};
}
[[nodiscard]] constexpr Command get_changed_namespaces() noexcept {
  Command command = get_log(Log::changed_namespaces, 0, sizeof(NamespaceList));
  command.namespace_id = kAllNamespaces;
  return command;
}
// Of an event request's result.
[[nodiscard]] constexpr bool is_namespace_change(std::uint32_t event) noexcept {
  constexpr std::uint32_t kTypeAndEvent = 0xFF07;
  return ((event ^ kNamespacesChanged.result) & kTypeAndEvent) == 0;
}

}  // namespace manaq::nvmf::host
