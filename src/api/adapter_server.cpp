#include "manaq/adapter_server.hpp"

#include "api/device_telemetry.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"
#include "config/config.hpp"
#include "eal/eal.hpp"
#include "softnic/server/server.hpp"

namespace manaq {
namespace {

Counters counters_of(softnic::Server& server) {
  softnic::Stats total;
  server.add_stats_to(total);
  Counters counters;
  for (std::size_t i = 0; i < hw::kCounterNames.size(); ++i)
    counters.emplace(hw::kCounterNames.at(i), total.counters().at(i));
  for (std::size_t i = 0; i < hw::extension::kDropNames.size(); ++i)
    counters.emplace(fmt::format("drop_{}", hw::extension::kDropNames.at(i)), total.drops().at(i));
  return counters;
}

eal::Records answer_as_server(softnic::Server& server, const Config& config,
                              eal::Question question) {
  if (question == eal::Question::xstats) return api::records_of(counters_of(server));
  if (question == eal::Question::config) return api::records_of(config);
  throw Error(std::errc::operation_not_supported,
              {.action = "ask a served adapter that",
               .cause = "its client has the port, the queues, the faults and the capture",
               .remedy = "attach to the program that has opened the adapter"});
}

}  // namespace

AdapterServer::AdapterServer(const Config& config, const std::string& socket_path) {
  settings::validate(config);
  log::set_level(config.log.level);
  eal::start_eal(config.eal);
  // With its link and a client. DPDK's drivers would blame something else for a lack.
  require_room("serve the adapter", {.descriptors = 40});
  const FileSizeSignalDropped dropped;
  server_ = std::make_unique<softnic::Server>(config, socket_path);
  // The queue pairs are the client's to list.
  telemetry_ = std::make_unique<eal::Telemetry>(eal::Telemetry::Source{
      .name = "served",
      .counters = [this] { return counters_of(*server_); },
      .queue_pairs = [] { return std::vector<std::uint32_t>(); },
      .counters_of = [](std::uint32_t) { return Counters(); },
      .answer = [this, config](
                    eal::Question question,
                    eal::Parameters&) { return answer_as_server(*server_, config, question); },
      .metrics =
          [this](MetricSet& metrics) {
            api::add_counter_metrics(metrics, counters_of(*server_));
          }});
}

AdapterServer::~AdapterServer() = default;

void AdapterServer::open_control(const std::string& fifo_path) { server_->open_control(fifo_path); }

void AdapterServer::cause(HostAction action) { server_->cause(action); }

void AdapterServer::run() { server_->run(); }

void AdapterServer::stop() noexcept { server_->stop(); }

}  // namespace manaq
