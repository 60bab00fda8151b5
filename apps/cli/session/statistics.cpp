#include "cli/session/statistics.hpp"

#include <fmt/core.h>

#include <cmath>

#include "cli/shell/words.hpp"

namespace manaq::cli {
namespace {

Counters since(Counters now, const Counters& before) {
  for (const auto& [name, value] : before) {
    if (name != "current_rate") now[name] -= value;  // that one is no count
  }
  return now;
}

std::uint64_t per_second(std::uint64_t count, double seconds) {
  return seconds > 0 ? static_cast<std::uint64_t>(static_cast<double>(count) / seconds) : 0;
}

std::uint64_t all_drops(const Counters& counters) {
  std::uint64_t total = 0;
  for (const auto& [name, value] : counters) total += name.starts_with("drop_") ? value : 0;
  return total;
}

// A line of testpmd's layout.
std::string cells(const Json& data,
                  std::initializer_list<std::pair<const char*, const char*>> parts) {
  std::string line = " ";
  for (const auto& [label, key] : parts)
    line += fmt::format(" {:<27}", fmt::format("{}: {}", label, plain(data[key])));
  return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
}

Json json_of(const TrafficStats& stats, double seconds) {
  return {{"rx_messages", stats.rx_messages},
          {"rx_bytes", stats.rx_bytes},
          {"tx_messages", stats.tx_messages},
          {"tx_bytes", stats.tx_bytes},
          {"rx_messages_s", per_second(stats.rx_messages, seconds)},
          {"tx_messages_s", per_second(stats.tx_messages, seconds)},
          {"rx_bps", per_second(8 * stats.rx_bytes, seconds)},
          {"tx_bps", per_second(8 * stats.tx_bytes, seconds)}};
}

}  // namespace

std::string name_of(Mode mode) { return split_at(kModes, '|').at(static_cast<std::size_t>(mode)); }

double requests_per_doorbell(Counters& counters) {
  const auto doorbells = static_cast<double>(counters["send_doorbells"]);
  return doorbells > 0 ? std::round(10 * static_cast<double>(counters["sends"]) / doorbells) / 10
                       : 0;
}

Statistics::Statistics(std::function<Counters()> read, Start start) : read_(std::move(read)) {
  clear();
  if (start == Start::with_device) cleared_.clear();
}

void Statistics::clear() {
  shown_ = cleared_ = read_();
  shown_at_ = Clock::now();
}

Counters Statistics::all() const { return since(read_(), cleared_); }

Report Statistics::summary() {
  const Counters now = read_();
  Counters total = since(now, cleared_);
  Counters recent = since(now, std::exchange(shown_, now));
  const Clock::time_point before = std::exchange(shown_at_, Clock::now());
  const double seconds = std::chrono::duration<double>(shown_at_ - before).count();
  const Json data{{"port", 0},
                  {"rx_packets", total["rx_packets"]},
                  {"rx_bytes", total["rx_bytes"]},
                  {"tx_packets", total["tx_packets"]},
                  {"tx_bytes", total["tx_bytes"]},
                  {"dropped", total.contains("drop_port") ? Json(all_drops(total)) : Json()},
                  {"errors", total["retries_exceeded"] + total["rnr_retries_exceeded"] +
                                 total["naks_invalid_request"] + total["naks_access"] +
                                 total["naks_operational"] + total["requester_protection_errors"]},
                  {"requests", total["sends"]},
                  {"doorbells", total["send_doorbells"]},
                  {"requests_per_doorbell", requests_per_doorbell(total)},
                  {"retransmits", total["retransmits"]},
                  {"naks", total["requester_sequence_naks"]},
                  {"rnrs", total["requester_rnr_naks"]},
                  {"rx_pps", per_second(recent["rx_packets"], seconds)},
                  {"rx_bps", per_second(8 * recent["rx_bytes"], seconds)},
                  {"tx_pps", per_second(recent["tx_packets"], seconds)},
                  {"tx_bps", per_second(8 * recent["tx_bytes"], seconds)}};
  std::string text = fmt::format("  {:#^76}\n", " NIC statistics for port 0 ");
  text +=
      cells(data, {{"RX-packets", "rx_packets"}, {"RX-bytes", "rx_bytes"}, {"Dropped", "dropped"}});
  text += cells(data,
                {{"TX-packets", "tx_packets"}, {"TX-bytes", "tx_bytes"}, {"TX-errors", "errors"}});
  text += cells(data, {{"Requests", "requests"},
                       {"Doorbells", "doorbells"},
                       {"Per-doorbell", "requests_per_doorbell"}});
  text += cells(data, {{"Retransmits", "retransmits"}, {"NAKs", "naks"}, {"RNRs", "rnrs"}});
  text += "\n  Throughput (since last show)\n";
  text += cells(data, {{"Rx-pps", "rx_pps"}, {"Rx-bps", "rx_bps"}});
  text += cells(data, {{"Tx-pps", "tx_pps"}, {"Tx-bps", "tx_bps"}});
  return {data, text + fmt::format("  {:#^76}\n", "")};
}

Report forward_statistics(Forwarding& forwarding) {
  const std::vector<Forwarding::Status>& statuses = forwarding.statuses();
  const double seconds = forwarding.elapsed().count();
  TrafficStats total;
  Json streams = Json::array();
  std::string text;
  for (const auto& [qp, mode, stats, failure, retired] : statuses) {
    total = {total.tx_messages + stats.tx_messages, total.tx_bytes + stats.tx_bytes,
             total.rx_messages + stats.rx_messages, total.rx_bytes + stats.rx_bytes};
    Json stream{{"qp", qp}, {"mode", name_of(mode)}};
    stream.update(json_of(stats, seconds));
    text += fmt::format("  {:-^76}\n",
                        fmt::format(" Forward statistics for QP {} ({}) ", qp, name_of(mode)));
    text += cells(stream, {{"RX-messages", "rx_messages"}, {"TX-messages", "tx_messages"}});
    if (mode == Mode::pingpong && stats.rx_messages != 0) {
      stream["round_trip_ns"] =
          std::llround(1e9 * seconds / static_cast<double>(stats.rx_messages));
      text += cells(stream, {{"Mean-round-trip-ns", "round_trip_ns"}});
    }
    if (failure) {
      stream["failure"] = *failure;
      text += cells(stream, {{"Ended", "failure"}});
    }
    streams.push_back(stream);
  }
  Json data = json_of(total, seconds);
  data["seconds"] = seconds;
  data["streams"] = streams;
  text += fmt::format("  {:+^76}\n", " Accumulated forward statistics for all QPs ");
  text += cells(
      data, {{"RX-messages", "rx_messages"}, {"Rx-msg/s", "rx_messages_s"}, {"Rx-bps", "rx_bps"}});
  text += cells(
      data, {{"TX-messages", "tx_messages"}, {"Tx-msg/s", "tx_messages_s"}, {"Tx-bps", "tx_bps"}});
  return {data, text + fmt::format("  {:+^76}\n", "")};
}

}  // namespace manaq::cli
