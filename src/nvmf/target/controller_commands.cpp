// What a controller answers on its admin queue.
// Linux: nvmet's admin-cmd.c, and fabrics-cmd.c for the properties.
#include <algorithm>
#include <vector>

#include "nvmf/target/controller.hpp"
#include "nvmf/target/reports.hpp"

namespace manaq::nvmf::target {

void Controller::execute(Slot& slot) {
  const Command& command = slot.command;
  if (command.is(Fabrics::set_property)) {
    if (Property{command.dword11} != Property::configuration || (command.dword10 & 7) != 0)
      return respond(slot, Code::invalid_field);
    return respond_later(slot, configure(command.dword12));
  }
  if (command.is(Fabrics::get_property)) return respond(slot, read_property(command));
  if (command.opcode == Opcode::fabrics) return respond(slot, Code::invalid_opcode);
  if ((status_ & kReady) == 0) return respond(slot, Code::command_sequence);
  if (command.opcode == Opcode::request_event && event_requests_.size() < kMaxEventRequests) {
    event_requests_.push_back(&slot);
    return report_event();
  }
  try {
    respond(slot, answer_to(slot));
    report_event();  // the command may have enabled or unmasked it
  } catch (const Error& error) {
    expel(error.what());  // there is no memory for its data
  }
}

Answer Controller::answer_to(Slot& slot) {
  constexpr std::uint64_t kNotAborted = 1;
  switch (slot.command.opcode) {
    case Opcode::keep_alive: feed_watchdog(); return Code::success;
    case Opcode::identify: return send_identity(slot);
    case Opcode::get_log_page: return send_log(slot);
    case Opcode::set_features:
    case Opcode::get_features: return feature(slot.command);
    case Opcode::abort: return {Code::success, kNotAborted};
    case Opcode::request_event: return Code::too_many_event_requests;
    default: return Code::invalid_opcode;
  }
}

Answer Controller::read_property(const Command& command) const {
  constexpr std::uint64_t kContiguousQueues = 1U << 16;
  constexpr std::uint64_t kReadyWithin15s = 30U << 24;
  constexpr std::uint64_t kNvmCommands = std::uint64_t{1} << 37;
  const Property property{command.dword11};
  if ((command.dword10 & 7) != get_property(property).dword10) return Code::invalid_field;
  switch (property) {
    case Property::capabilities:
      return {Code::success, (target_.config().queue_depth - 1) | kContiguousQueues |
                                 kReadyWithin15s | kNvmCommands};
    case Property::version: return {Code::success, kVersion13};
    case Property::configuration: return {Code::success, configuration_};
    case Property::status: return {Code::success, status_};
  }
  return Code::invalid_field;
}

Code Controller::send_identity(Slot& slot) {
  const auto subject = static_cast<Subject>(slot.command.dword10);
  if (subject == Subject::controller)
    return deliver(slot, bytes_of(controller_page(target_.config(), subsystem_.get(), id_)));
  if (subsystem_ == nullptr) return Code::invalid_field;

  const std::uint32_t id = slot.command.namespace_id;
  const Namespace* volume = subsystem_->find(id);
  switch (subject) {
    case Subject::a_namespace:
      if (id == 0 || id > kMaxNamespaceId) return Code::invalid_namespace;
      if (volume != nullptr) note_identified(*volume);
      return deliver(slot, bytes_of(volume != nullptr ? namespace_page(*volume) : NamespacePage{}));
    case Subject::namespace_list:
      if (id >= 0xFFFF'FFFE) return Code::invalid_namespace;
      return deliver(slot, bytes_of(namespaces_after(*subsystem_, id)));
    case Subject::namespace_names:
      return volume != nullptr ? deliver(slot, names_page(*volume)) : Code::invalid_namespace;
    default: return Code::invalid_field;
  }
}

Code Controller::send_log(Slot& slot) {
  const Command& command = slot.command;
  const std::uint64_t bytes =
      4 * (std::uint64_t{command.dword10 >> 16 | (command.dword11 & 0xFFFF) << 16} + 1);
  const std::uint64_t offset = command.dword12 | std::uint64_t{command.dword13} << 32;
  if (bytes > target_.config().max_transfer_bytes || offset % 4 != 0) return Code::invalid_field;

  const auto name = static_cast<Log>(command.dword10);
  std::vector<std::byte> log;
  if (subsystem_ == nullptr) {
    if (name != Log::discovery) return Code::invalid_log_page;
    log = discovery_log_.slice(offset, bytes, connection().local());
  } else {
    const std::uint32_t id = command.namespace_id;
    const bool is_for_all = id == 0 || id == kAllNamespaces;
    if (name == Log::health && !is_for_all && subsystem_->find(id) == nullptr)
      return Code::invalid_namespace;
    log = whole_log(name, is_for_all ? kAllNamespaces : id);
    if (log.empty()) return Code::invalid_log_page;
    log.erase(log.begin(),
              log.begin() + std::ptrdiff_t(std::min<std::uint64_t>(offset, log.size())));
    log.resize(bytes);
  }
  const Code code = deliver(slot, log);
  const bool has_events = name == Log::discovery || name == Log::changed_namespaces;
  if (code == Code::success && has_events && (command.dword10 & kRetainEvent) == 0) clear_event();
  return code;
}

// Empty if there is no such log.
std::vector<std::byte> Controller::whole_log(Log name, std::uint32_t namespace_id) const {
  switch (name) {
    case Log::errors: return error_log();
    case Log::health: return health_log(*subsystem_, namespace_id);
    case Log::firmware: return firmware_log();
    case Log::changed_namespaces: return changes_log(changed_namespaces_);
    default: return {};
  }
}

}  // namespace manaq::nvmf::target
