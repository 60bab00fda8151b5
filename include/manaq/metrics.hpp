#pragma once

#include <functional>
#include <memory>

#include "manaq/metric_set.hpp"

namespace manaq {

class Worker;
namespace eal {
class MetricOffer;
}

/// Offers metrics to `manaq-cli --attach PID --metrics` and DPDK's telemetry for as long as it
/// lives. It costs nothing until somebody asks. Declare it after all that `collect` reads.
///
/// If `collect` throws, its metrics are left out, and `manaq_metric_sources_failed` counts it.
class MetricSource {
 public:
  using Collect = std::function<void(MetricSet&)>;

  /// Any thread may call `collect`, but only one at a time.
  explicit MetricSource(Collect collect);
  /// The worker calls `collect` between its tasks, and the series get the label `worker`. If it has
  /// not done so in half a second, they are left out, and `manaq_worker_answered` is 0.
  MetricSource(Worker& worker, Collect collect);
  MetricSource(MetricSource&& other) noexcept;
  MetricSource& operator=(MetricSource&& other) noexcept;
  /// Waits for a call that is under way, so `collect` must not destroy its own source.
  ~MetricSource();

 private:
  std::unique_ptr<eal::MetricOffer> offer_;
};

/// What all the sources of this process have now. It waits for the workers, so a task calls it
/// through `Worker::offload`.
[[nodiscard]] MetricSet collect_metrics();

}  // namespace manaq
