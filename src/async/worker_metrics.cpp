#include "async/worker_metrics.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace manaq::async {
namespace {

struct WorkerMetric {
  std::string_view counter;
  const char* name;  // a gauge's, unless it ends in _total
  const char* help;
};

constexpr auto kWorkerMetrics = std::to_array<WorkerMetric>({
    {"tasks", "manaq_worker_tasks", "Spawned tasks, also those that close queue pairs"},
    {"queue_pairs", "manaq_worker_queue_pairs", "Its queue pairs that the device still has"},
    {"completion_queues", "manaq_worker_completion_queues", "Its completion queues"},
    {"operations", "manaq_worker_operations", "Those under way, or still named by an Operation"},
    {"buffers", "manaq_worker_buffers", "The pool's pieces in use"},
    {"buffer_memory", "manaq_worker_buffer_memory_bytes", "The pool's registered memory"},
    {"cm_listeners", "manaq_cm_listeners", "Ports that are listened on"},
    {"cm_connections", "manaq_cm_connections", "Connections that have not been released"},
    {"cm_time_waits", "manaq_cm_time_waits", "Connections in time-wait"},
    {"cm_timers", "manaq_cm_timers", "The connection manager's running timers"},
    {"cm_searches", "manaq_cm_searches", "Peers whose MAC address is being looked for"},
    {"cm_address_handles", "manaq_cm_address_handles", "Messages in flight"},
    {"cm_sent", "manaq_cm_sent_total", "Messages that the connection manager has sent"},
    {"cm_received", "manaq_cm_received_total", "Messages that it has received"},
    {"cm_retries", "manaq_cm_retries_total", "Messages sent again after a time-out"},
    {"cm_duplicates", "manaq_cm_duplicates_total", "Messages that came again, or too late"},
    {"cm_stale_connections", "manaq_cm_stale_connections_total",
     "Connections ended because the peer used their queue pair's number again"},
});

void add_worker_metrics(MetricSet& metrics, const Worker& worker) {
  constexpr std::string_view kDrop = "cm_drop_";
  Counters counters = worker.counters();
  --counters["tasks"];  // the one that asks
  for (const auto& [name, value] : counters) {
    const auto* known = std::ranges::find(kWorkerMetrics, name, &WorkerMetric::counter);
    if (name.starts_with(kDrop)) {
      metrics.counter("manaq_cm_drops", "Messages that the connection manager has discarded", value,
                      {{"reason", name.substr(kDrop.size())}});
    } else if (known == kWorkerMetrics.end()) {
      metrics.gauge("manaq_worker_" + name, "The worker's " + name, static_cast<double>(value));
    } else if (std::string_view(known->name).ends_with("_total")) {
      metrics.counter(known->name, known->help, value);
    } else {
      metrics.gauge(known->name, known->help, static_cast<double>(value));
    }
  }
}

}  // namespace

std::vector<MetricSource> offer_worker_metrics(const Runtime& runtime) {
  std::vector<MetricSource> sources;
  for (std::size_t index = 0; index < runtime.workers(); ++index) {
    Worker& worker = runtime.worker(index);
    sources.emplace_back(worker,
                         [&worker](MetricSet& metrics) { add_worker_metrics(metrics, worker); });
  }
  return sources;
}

}  // namespace manaq::async
