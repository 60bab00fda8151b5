#include "nvmf/status.hpp"

#include <fmt/core.h>

#include "base/bytes.hpp"
#include "manaq/nvmf_initiator.hpp"

namespace manaq::nvmf {
namespace {

std::string_view words_for(Code code) noexcept {
  switch (code) {
    case Code::success: return "success";
    case Code::invalid_opcode: return "the command is not supported";
    case Code::invalid_field: return "a field of the command is invalid";
    case Code::internal_error: return "the target has an internal error";
    case Code::queue_deleted: return "the queue has been deleted";
    case Code::invalid_namespace: return "there is no such namespace";
    case Code::command_sequence: return "the command is out of sequence";
    case Code::bad_sgl_length: return "the data has the wrong length";
    case Code::bad_sgl_type: return "the data's descriptor has the wrong type";
    case Code::bad_sgl_offset: return "the data lies outside the capsule";
    case Code::write_protected: return "the namespace is read-only";
    case Code::lba_out_of_range: return "the blocks lie outside the namespace";
    case Code::capacity_exceeded: return "the target's disk is full";
    case Code::namespace_not_ready: return "the namespace is not ready";
    case Code::too_many_event_requests: return "too many event requests are open";
    case Code::invalid_log_page: return "there is no such log page";
    case Code::feature_not_saveable: return "the feature cannot be saved";
    case Code::feature_not_changeable: return "the feature cannot be changed";
    case Code::connect_format: return "the target does not know the format of Connect";
    case Code::connect_busy: return "the target is busy";
    case Code::connect_parameter: return "there is no such subsystem, controller or queue";
    case Code::connect_host: return "this host is not allowed";
    case Code::authentication_required: return "the host has not authenticated itself";
    case Code::write_fault: return "the target could not write to its disk";
    case Code::read_error: return "the target could not read its disk";
  }
  return "the target has refused";
}

std::errc errc_for(Code code) noexcept {
  switch (code) {
    case Code::capacity_exceeded: return std::errc::no_space_on_device;
    case Code::write_protected: return std::errc::read_only_file_system;
    case Code::authentication_required:
    case Code::connect_host: return std::errc::permission_denied;
    case Code::invalid_opcode: return std::errc::operation_not_supported;
    default: return std::errc::io_error;
  }
}

}  // namespace

std::string describe(Code code) {
  return fmt::format("{} (NVMe status {:#05x})", words_for(code), raw(code));
}

CommandError::CommandError(const std::string& action, std::uint16_t status,
                           const std::string& remedy)
    : Error(errc_for(Code{status}),
            {.action = action, .cause = describe(Code{status}), .remedy = remedy}),
      status_(status) {}

}  // namespace manaq::nvmf
