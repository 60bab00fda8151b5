// Get Features and Set Features. Linux: nvmet_execute_get_features and _set_features.
#include <algorithm>

#include "nvmf/target/controller.hpp"

namespace manaq::nvmf::target {
namespace {

bool is_setting(const Command& command) noexcept { return command.opcode == Opcode::set_features; }

// Of the value, `kept` has the bits that mean something, and `refused` those that ask too much.
Answer remember(const Command& command, std::uint32_t& value, std::uint32_t kept,
                std::uint32_t refused = 0) noexcept {
  if (is_setting(command)) {
    if ((command.dword11 & refused) != 0) return Code::invalid_field;
    value = command.dword11 & kept;
  }
  return {Code::success, value};
}

}  // namespace

Answer Controller::feature(const Command& command) {
  constexpr std::uint32_t kSave = 1U << 31;
  if (is_setting(command) && (command.dword10 & kSave) != 0) return Code::feature_not_saveable;
  switch (static_cast<Feature>(command.dword10)) {
    case Feature::events: return remember(command, event_mask_, ~0U);
    case Feature::keep_alive:
      if (is_setting(command)) {
        keep_alive_ = std::chrono::milliseconds(command.dword11);
        feed_watchdog();
      }
      return {Code::success, static_cast<std::uint64_t>(keep_alive_.count())};
    default: return subsystem_ != nullptr ? io_feature(command) : Code::invalid_field;
  }
}

Answer Controller::io_feature(const Command& command) {
  constexpr std::uint32_t kPowerState = 0x1F;  // there is only state 0
  constexpr std::uint32_t kFailReadsOfHoles = 1U << 16;
  switch (static_cast<Feature>(command.dword10)) {
    case Feature::arbitration: return remember(command, arbitration_, 0xFFFF'FF07);
    case Feature::power_management: return remember(command, workload_hint_, 0xE0, kPowerState);
    case Feature::temperature_threshold: return temperature_threshold(command);
    case Feature::error_recovery:
      return remember(command, recovery_time_, 0xFFFF, kFailReadsOfHoles);
    case Feature::write_atomicity: return remember(command, write_atomicity_, 0x1);
    case Feature::queue_count: return queue_count(command);
    case Feature::write_cache:
      if (is_setting(command) && (command.dword11 & 1) == 0) return Code::feature_not_changeable;
      return {Code::success, 1};
    default: return Code::invalid_field;
  }
}

// There is only the composite temperature, which is sensor 0.
Answer Controller::temperature_threshold(const Command& command) {
  constexpr std::uint32_t kAllSensors = 0xF;
  const std::uint32_t sensor = command.dword11 >> 16 & 0xF;
  const std::uint32_t kind = command.dword11 >> 20 & 0x3;
  const bool is_known = sensor == 0 || (sensor == kAllSensors && is_setting(command));
  if (!is_known || kind >= thresholds_kelvin_.size()) return Code::invalid_field;
  return remember(command, thresholds_kelvin_[kind], 0xFFFF);
}

// The target keeps room for what is granted. A controller gets at most half of what is left, so
// that later hosts get some too.
Answer Controller::queue_count(const Command& command) {
  if (is_setting(command)) {
    // Both counts are one less than they mean.
    const std::size_t submission = command.dword11 & 0xFFFF;
    const std::size_t completion = command.dword11 >> 16;
    if (submission == 0xFFFF || completion == 0xFFFF) return Code::invalid_field;
    if (!io_queues_.empty()) return Code::command_sequence;
    const std::size_t share = (target_.spare_queues() + queues_granted_ + 1) / 2;
    queues_granted_ = std::min({submission + 1, completion + 1, std::size_t{kMaxIoQueues}, share});
    update_queues_owed();
  }
  return {Code::success, (queues_granted_ - 1) << 16 | (queues_granted_ - 1)};
}

}  // namespace manaq::nvmf::target
