#pragma once

#include <vector>

#include "manaq/metrics.hpp"
#include "manaq/runtime.hpp"

namespace manaq::async {

// `Worker::counters` of each worker, and with those the connection manager's.
[[nodiscard]] std::vector<MetricSource> offer_worker_metrics(const Runtime& runtime);

}  // namespace manaq::async
