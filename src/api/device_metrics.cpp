// A device's metrics. Queue pairs are summed by peer: a series for each would swamp a scraper.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "api/device_telemetry.hpp"
#include "driver/queues/inspector.hpp"
#include "manaq/inspection.hpp"
#include "manaq/version.hpp"

namespace manaq::api {
namespace {

struct CounterHelp {
  std::string_view name;
  std::string_view help;
};

constexpr std::array<CounterHelp, 5> kDriverCounters{{
    {"sends", "Send requests posted"},
    {"receives", "Receive requests posted"},
    {"send_doorbells", "Doorbells of send queues"},
    {"receive_doorbells", "Doorbells of receive queues"},
    {"read_doorbells", "Doorbells of the queues that hold the scatter lists of READs"},
}};

constexpr auto kLinkCounters = std::to_array<CounterHelp>({
    {"tx_packets", "RoCE frames sent, with ACKs and repeats"},
    {"tx_bytes", "Bytes of the frames sent, with headers"},
    {"rx_packets", "RoCE frames accepted, with ACKs and repeats"},
    {"rx_bytes", "Bytes of the frames accepted, with headers"},
    {"rx_send_requests", "SENDs carried out for peers"},
    {"rx_write_requests", "WRITEs carried out for peers"},
    {"rx_read_requests", "READs carried out for peers"},
    {"retransmits", "Times that a QP went back, for a time-out or a NAK"},
    {"requester_timeouts", "Times that a QP went back because nothing came"},
    {"requester_sequence_naks", "Sequence NAKs that made a QP go back"},
    {"requester_rnr_naks", "RNR NAKs that made a QP go back"},
    {"requester_implicit_naks", "READ responses and out-of-order packets found missing"},
    {"requester_read_psn_mismatches", "Responses to something that was no READ or atomic"},
    {"requester_protection_errors", "Sends and READs with a bad local key or range"},
    {"retries_exceeded", "QPs that gave up on a silent peer"},
    {"rnr_retries_exceeded", "QPs that gave up on a peer with no receive"},
    {"naks_invalid_request", "Fatal NAKs received for an invalid request"},
    {"naks_access", "Fatal NAKs received for a bad key or range"},
    {"naks_operational", "Fatal NAKs received for an error at the peer"},
    {"naks_invalid_read", "Fatal NAKs received for an invalid READ"},
    {"responder_rnr_naks", "Messages that found no receive"},
    {"responder_out_of_sequence", "Packets ahead of the expected one"},
    {"responder_duplicates", "Packets that had come before, and probes"},
    {"duplicate_requests", "Requests that had come before, and probes"},
    {"responder_length_errors", "Requests refused as too long"},
    {"responder_access_errors", "Requests refused for their key or range"},
    {"responder_qp_errors", "Requests refused as invalid"},
    {"malformed_receive_wqes", "Receive requests that the device could not read"},
    {"hardware_errors", "Errors of the device itself"},
    {"fatal_errors", "QP failures that only an event reported"},
    {"ethernet_refused_frames", "Frames of ARP, NDP and ping that the device refused to send"},
    {"cnps_received", "Congestion notices received"},
    {"qps_congested", "Times that a congestion window fell from its full size"},
    {"rate_increases", "Times that a congestion window grew"},
    {"qps_recovered", "Times that a congestion window was full again"},
});

void add_queue_pair_metrics(MetricSet& metrics, const driver::QpRegistry& registry) {
  struct Totals {
    double qps = 0;
    double sends = 0;
    double receives = 0;
  };
  using Kind = std::tuple<std::string_view, std::string_view, std::optional<IpAddress>>;
  std::map<Kind, Totals> all;
  registry.visit_all([&](const driver::QpRegistry::Listed& qp) {
    const queues::Inspector::Summary summary = queues::Inspector::summary(qp.queues);
    Totals& totals =
        all[{type_name(qp.facts), state_name(summary.state), qp.facts.attributes.peer}];
    totals = {totals.qps + 1, totals.sends + summary.sends, totals.receives + summary.receives};
  });
  for (const auto& [kind, totals] : all) {
    const auto& [type, state, peer] = kind;
    metrics.gauge("manaq_queue_pairs", "Queue pairs", totals.qps,
                  {{"type", std::string(type)}, {"state", std::string(state)}});
    if (!peer) continue;
    const MetricSet::Labels to{{"peer", peer->to_string()}};
    metrics.gauge("manaq_connections", "Queue pairs that have a peer", totals.qps,
                  {*to.begin(), {"state", std::string(state)}});
    metrics.gauge("manaq_connections_sends_outstanding", "Sends that are posted and not yet polled",
                  totals.sends, to);
    metrics.gauge("manaq_connections_receives_outstanding",
                  "Receives that are posted and not yet polled", totals.receives, to);
  }
}

}  // namespace

void add_counter_metrics(MetricSet& metrics, const Counters& counters) {
  constexpr std::string_view kDrop = "drop_";
  for (const auto& [name, value] : counters) {
    const auto* driver = std::ranges::find(kDriverCounters, name, &CounterHelp::name);
    const auto* link = std::ranges::find(kLinkCounters, name, &CounterHelp::name);
    if (name.starts_with(kDrop)) {
      metrics.counter("manaq_link_drops", "Frames and doorbells discarded", value,
                      {{"reason", name.substr(kDrop.size())}});
    } else if (name == "current_rate") {
      metrics.gauge("manaq_link_current_rate",
                    "The rate of congestion control, as the device has it",
                    static_cast<double>(value));
    } else if (driver != kDriverCounters.end()) {
      metrics.counter("manaq_driver_" + name, std::string(driver->help), value);
    } else {
      metrics.counter(
          "manaq_link_" + name,
          link != kLinkCounters.end() ? std::string(link->help) : "The device's " + name, value);
    }
  }
}

void add_device_metrics(MetricSet& metrics, const Device& device, const std::string& name) {
  const std::shared_ptr<driver::Device> driver = driver_of(device);
  const bool is_lost = driver->health().lost();
  metrics.gauge("manaq_device_info", "Always 1", 1,
                {{"name", name},
                 {"address", device.addresses().empty() ? "" : device.addresses()[0].to_string()},
                 {"mac", device.mac().to_string()},
                 {"version", std::string(version())}});
  metrics.gauge("manaq_device_lost", "1 while the device is lost, and has no counters", is_lost);
  metrics.gauge("manaq_link_up", "1 while frames can reach other adapters", device.link_up());
  add_queue_pair_metrics(metrics, driver->qp_registry());
  if (!is_lost) add_counter_metrics(metrics, inspect::counters(device));
}

}  // namespace manaq::api
