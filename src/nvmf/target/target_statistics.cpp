// What a target tells its program, and `manaq-cli --attach`.
#include <chrono>

#include "base/log.hpp"
#include "manaq/metric_set.hpp"
#include "nvmf/target/controller.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf {

std::string HostEvent::to_string() const {
  const std::string who = fmt::format("controller {}: {:?} at {}", host.controller_id,
                                      host.host_nqn, host.peer.to_string());
  if (kind == Kind::came) return fmt::format("{} connects to {}", who, host.subsystem_nqn);
  return fmt::format("{} leaves {}: {}", who, host.subsystem_nqn, why);
}

namespace target {
namespace {

double in_seconds(Duration time) noexcept { return std::chrono::duration<double>(time).count(); }

void add_commands(MetricSet& metrics, const CommandStatistics& statistics,
                  const MetricSet::Labels& labels) {
  metrics.counter("manaq_nvmf_commands", "I/O commands that the target has answered.",
                  statistics.commands, labels);
  metrics.counter("manaq_nvmf_errors", "I/O commands that have failed.", statistics.errors, labels);
  metrics.counter("manaq_nvmf_bytes", "Bytes of the I/O commands that have succeeded.",
                  statistics.bytes, labels);
  if (statistics.commands == 0) return;
  MetricSet::Histogram latency{.bounds = {},
                               .counts = {statistics.latencies.begin(), statistics.latencies.end()},
                               .sum = in_seconds(statistics.total_latency)};
  for (std::size_t i = 0; i + 1 < latency.counts.size(); ++i)
    latency.bounds.push_back(in_seconds(CommandStatistics::latency_bound(i)));
  metrics.histogram("manaq_nvmf_latency_seconds", "From an I/O command to its response.",
                    std::move(latency), labels);
}

}  // namespace

Counters TargetImpl::counters() const {
  return {{"controllers", controllers_.size()},
          {"queues", queue_slots_.size()},
          {"rejected_queues", rejected_queues_},
          {"keep_alive_timeouts", keep_alive_timeouts},
          {"stale_controllers", stale_controllers}};
}

std::vector<ConnectedHost> TargetImpl::hosts() const {
  std::vector<ConnectedHost> hosts;
  for (const auto& [id, controller] : controllers_) {
    if (controller->is_open() && controller->is_established())
      hosts.push_back(controller->connected_host());
  }
  return hosts;
}

std::vector<NamespaceStatistics> TargetImpl::statistics() const {
  std::vector<NamespaceStatistics> all;
  for (const std::shared_ptr<const Subsystem>& subsystem : served()) {
    for (const std::shared_ptr<const Namespace>& volume : subsystem->volumes()) {
      all.push_back({subsystem->nqn(), volume->id, volume->blocks << volume->block_shift});
      volume->meters->add_to(all.back());
    }
  }
  return all;
}

void TargetImpl::announce(const HostEvent& event) const {
  if (!config_.on_host || event.host.subsystem_nqn == kDiscoveryNqn)
    return log::info("{}", event.to_string());
  try {
    config_.on_host(event);
  } catch (const std::exception& failure) {
    log::warning("on_host has failed for {}: {}", event.to_string(), failure.what());
  }
}

void TargetImpl::collect(MetricSet& metrics) const {
  metrics.gauge("manaq_nvmf_queues", "Queues of all hosts.",
                static_cast<double>(queue_slots_.size()));
  metrics.counter("manaq_nvmf_rejected_queues", "Queues that there was no room for.",
                  rejected_queues_);
  metrics.counter("manaq_nvmf_keep_alive_timeouts", "Controllers whose host fell silent.",
                  keep_alive_timeouts);
  metrics.counter("manaq_nvmf_stale_controllers", "Controllers whose host no longer had them.",
                  stale_controllers);
  for (const ConnectedHost& host : hosts()) {
    const MetricSet::Labels labels{{"controller", std::to_string(host.controller_id)},
                                   {"host", host.host_nqn},
                                   {"subsystem", host.subsystem_nqn},
                                   {"peer", host.peer.address.to_string()},
                                   {"local", host.local.to_string()}};
    metrics.gauge("manaq_nvmf_connected_seconds", "How long a host has had this controller.",
                  in_seconds(home().now() - host.since), labels);
    metrics.gauge("manaq_nvmf_io_queues", "I/O queues of a controller.",
                  static_cast<double>(host.io_queues), labels);
  }
  for (const NamespaceStatistics& space : statistics()) {
    MetricSet::Labels labels{{"subsystem", space.subsystem_nqn},
                             {"namespace", std::to_string(space.id)}};
    metrics.gauge("manaq_nvmf_size_bytes", "The size of a namespace.",
                  static_cast<double>(space.bytes), labels);
    metrics.counter("manaq_nvmf_media_errors", "Read errors and write faults.", space.media_errors,
                    labels);
    for (const CommandKind& kind : kCommandKinds) {
      labels["command"] = kind.name;
      add_commands(metrics, space.*kind.statistics, labels);
    }
  }
}

}  // namespace target
}  // namespace manaq::nvmf
