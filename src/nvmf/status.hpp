#pragma once

#include <cstdint>
#include <string>

namespace manaq::nvmf {

// A status code, with its type in bits 10:8. Linux: NVME_SC_*, in include/linux/nvme.h.
enum class Code : std::uint16_t {
  success = 0x000,
  invalid_opcode = 0x001,
  invalid_field = 0x002,
  internal_error = 0x006,
  queue_deleted = 0x008,
  invalid_namespace = 0x00B,
  command_sequence = 0x00C,
  bad_sgl_length = 0x00F,
  bad_sgl_type = 0x011,
  bad_sgl_offset = 0x016,
  write_protected = 0x020,
  lba_out_of_range = 0x080,
  capacity_exceeded = 0x081,
  namespace_not_ready = 0x082,
  too_many_event_requests = 0x105,
  invalid_log_page = 0x109,
  feature_not_saveable = 0x10D,
  feature_not_changeable = 0x10E,
  connect_format = 0x180,
  connect_busy = 0x181,
  connect_parameter = 0x182,
  connect_host = 0x184,
  authentication_required = 0x191,
  write_fault = 0x280,
  read_error = 0x281,
};

// Whether the same command may succeed later. Every other error has "do not retry".
[[nodiscard]] constexpr bool is_passing(Code code) noexcept {
  return code == Code::success || code == Code::connect_busy || code == Code::queue_deleted ||
         code == Code::namespace_not_ready;
}

[[nodiscard]] std::string describe(Code code);

}  // namespace manaq::nvmf
