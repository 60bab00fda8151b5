#pragma once

#include "cli/attach/process.hpp"
#include "manaq/metric_set.hpp"

namespace manaq::cli {

// All of one moment. `console` is told of each worker or source whose metrics are missing.
[[nodiscard]] MetricSet fetch_metrics(const AttachedProcess& process, Console& console);

[[nodiscard]] Report metrics_report(const MetricSet& metrics);
// A row for each worker.
[[nodiscard]] Report workers_report(const MetricSet& metrics);

}  // namespace manaq::cli
