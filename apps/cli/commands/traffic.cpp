#include <fmt/format.h>

#include "cli/commands/commands.hpp"
#include "cli/commands/insight.hpp"
#include "cli/session/session.hpp"
#include "common/program.hpp"

namespace manaq::cli {
namespace {

constexpr std::uint32_t kLargestBurst = 512;

Json json_of(const Session& session) {
  return {{"fwd", name_of(session.load.mode)},  {"burst", session.load.burst},
          {"txpkts", session.load.segments},    {"stats_period_ms", session.stats_period.count()},
          {"workers", session.workers.count()}, {"running", session.forwarding.running()}};
}

Load& load_to_change(Session& session) {
  if (session.forwarding.running())
    app::refuse({"change the traffic", "it is running", "`stop` first"});
  return session.load;
}

Report set_fwd(Session& session, const Arguments& arguments) {
  load_to_change(session).mode = static_cast<Mode>(arguments[0].choice(kModes));
  return {json_of(session), fmt::format("Set {} packet forwarding mode\n", arguments[0].text)};
}

Report set_burst(Session& session, const Arguments& arguments) {
  load_to_change(session).burst = arguments[0].number(1U, kLargestBurst);
  return {json_of(session),
          fmt::format("Number of packets per burst set to {}\n", session.load.burst)};
}

Report set_txpkts(Session& session, const Arguments& arguments) {
  const Limits& limits = session.device.limits();
  const Words parts = split_at(arguments[0].text, ',');
  if (parts.size() > limits.max_send_sge)
    arguments[0].refuse(fmt::format("a message has at most {} segments", limits.max_send_sge));
  Load load = load_to_change(session);
  load.segments.clear();
  for (const std::string& part : parts)
    load.segments.push_back(Argument{"a segment", part}.bytes(0, limits.max_msg_sz));
  if (load.message_bytes() > limits.max_msg_sz)
    arguments[0].refuse(fmt::format("a message has at most {} bytes", limits.max_msg_sz));
  session.load = load;
  return {json_of(session), fmt::format("Message size set to {} bytes\n", load.message_bytes())};
}

Report set_stats_period(Session& session, const Arguments& arguments) {
  session.set_stats_period(arguments[0].duration());
  return {json_of(session), ""};
}

Report start(Session& session, const Arguments& /*arguments*/) {
  const Load& load = session.load;
  session.forwarding.start(load, !session.connections.listeners().empty());
  Report report{json_of(session)};
  Json& streams = report.data["streams"] = Json::array();
  std::string lines;
  for (const Forwarding::Status& status : session.forwarding.statuses()) {
    const Qp& qp = session.objects.qps().at(status.qp);
    streams.push_back({{"qp", qp.id}, {"mode", name_of(status.mode)}, {"worker", qp.worker}});
    lines += fmt::format("  QP {} on worker {}: {}", qp.id, qp.worker, name_of(status.mode));
    if (const Qp* partner = session.objects.partner_of(qp)) {
      lines += fmt::format(", with QP {}", partner->id);
    } else if (const auto peer = qp.peer()) {
      lines += ", with " + peer->to_string();
    }
    lines += '\n';
  }
  report.text = fmt::format("{} packet forwarding - streams={} - burst={} - txpkts={}\n{}",
                            name_of(load.mode), streams.size(), load.burst,
                            fmt::join(load.segments, ","), lines);
  return report;
}

Report show_stats(Session& session, const Arguments& arguments) {
  require_port(arguments);
  return session.statistics.summary();
}

Report show_xstats(Session& session, const Arguments& arguments) {
  require_port(arguments);
  Counters counters = session.statistics.all();
  for (const auto& [name, value] : session.connections.counters()) counters["cm_" + name] = value;
  return xstats_report(counters, arguments);
}

Report clear_stats(Session& session, const Arguments& arguments) {
  require_port(arguments);
  session.statistics.clear();
  return {.text = "  NIC statistics for port 0 cleared\n"};
}

}  // namespace

TopicOn<Session> traffic_commands() {
  return {"Traffic",
          {{"start", "Run traffic on each connected QP, or on a loopback pair", start},
           {"stop", "Stop it, and show what it moved",
            [](Session& session, const Arguments&) { return session.stop_traffic(); }},
           {fmt::format("set fwd {}", kModes), "What the QPs do", set_fwd},
           {"set burst N", "Requests for each doorbell", set_burst},
           {"set txpkts BYTES", "The size of a message, or of its segments: 64,4k", set_txpkts},
           {"set stats-period TIME", "Show the port's statistics so often; 0 for never",
            set_stats_period},
           {"show config fwd", "Those four settings",
            [](Session& session, const Arguments&) { return Report{json_of(session)}; }},
           {"show fwd stats [PORT]", "Messages since `start`",
            [](Session& session, const Arguments& arguments) {
              require_port(arguments);
              return forward_statistics(session.forwarding);
            }},
           {"show port stats [PORT]", "Packets, doorbells, retransmits and rates", show_stats},
           {"show port xstats [PORT]", "Every counter, and each drop by its reason", show_xstats,
            xstats_options()},
           {"clear port stats [PORT]", "Count from 0 again", clear_stats},
           {"clear port xstats [PORT]", "The same", clear_stats}}};
}

}  // namespace manaq::cli
