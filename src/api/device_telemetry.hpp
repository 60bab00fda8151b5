// What a device tells those who look into its process. Any thread may ask, and none has to help.
#pragma once

#include <chrono>
#include <string_view>

#include "driver/objects/device.hpp"
#include "eal/telemetry.hpp"
#include "manaq/device.hpp"
#include "manaq/metric_set.hpp"
#include "manaq/time.hpp"

namespace manaq::api {

// A thread that does not poll in this time is taken not to.
inline constexpr Duration kWaitForPolls = std::chrono::milliseconds(50);

// device_telemetry.cpp. The device must outlive the source.
[[nodiscard]] eal::Telemetry::Source telemetry_of(Device& device, const Config& config,
                                                  Duration wait_for_polls = kWaitForPolls);
[[nodiscard]] eal::Records records_of(const Counters& counters);
// With the log's level that is in force.
[[nodiscard]] eal::Records records_of(Config config);

// queue_telemetry.cpp: the questions about queue pairs and completion queues.
[[nodiscard]] eal::Records answer_about_queues(const Device& device, eal::Question question,
                                               eal::Parameters& parameters,
                                               Duration wait_for_polls);
[[nodiscard]] std::string_view state_name(ibv_qp_state state) noexcept;
[[nodiscard]] std::string_view type_name(const driver::QpRegistry::Facts& facts) noexcept;

// device_metrics.cpp
void add_counter_metrics(MetricSet& metrics, const Counters& counters);
void add_device_metrics(MetricSet& metrics, const Device& device, const std::string& name);

}  // namespace manaq::api
