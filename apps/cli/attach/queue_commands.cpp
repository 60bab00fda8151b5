// The commands about an attached process's queues, which go by the device's numbers.
#include <fmt/core.h>

#include "cli/attach/attachment.hpp"
#include "cli/commands/insight.hpp"

namespace manaq::cli {
namespace {

// "260", or "qpn:260" as in a shell of its own.
std::string number_named(Argument name) {
  if (constexpr std::string_view kPrefix = "qpn:"; folded(name.text).starts_with(kPrefix))
    name.text.erase(0, kPrefix.size());
  return std::to_string(name.number<std::uint32_t>());
}

bool names_all(const Arguments& arguments) {
  return !arguments.has(0) || folded(arguments[0].text) == "all";
}

// With null for what it lacks.
Json json_of_qp(const Json& record) {
  Json data;
  for (const char* name : {"qpn", "type", "state", "peer", "dest_qpn", "worker"})
    data[name] = nullptr;
  data.update(with_flags(record, {"polled"}));
  return data;
}

Report show_remote_qp(Attachment& attachment, const Arguments& arguments) {
  if (!names_all(arguments)) {
    const Json named = attachment.ask("queue_pairs", {{"qp", number_named(arguments[0])}}).named;
    Json data = json_of_qp(named.at("qp"));
    data["counters"] = json_of_qp_counters(named.at("counters").get<Counters>());
    return {data};
  }
  Json qps = attachment.ask("queue_pairs").rows;
  Json table = Json::array();
  for (Json& qp : qps) {
    qp = json_of_qp(qp);
    Json& row = table.emplace_back();
    for (const char* name : {"qpn", "type", "state", "peer", "dest_qpn"}) row[name] = qp[name];
    row.update({{"sends", qp["sends_outstanding"]}, {"receives", qp["receives_outstanding"]}});
    for (const char* name : {"worker", "thread", "thread_name", "polled"}) row[name] = qp[name];
  }
  return {{{"qps", qps}}, lay_out(table)};
}

Report show_remote_cq(Attachment& attachment, const Arguments& arguments) {
  const std::string wanted = names_all(arguments) ? "" : number_named(arguments[0]);
  Json cqs = attachment.ask("completion_queues").rows;
  Json table = Json::array();
  for (Json& cq : cqs) {
    cq = with_flags(cq, {"overflowed"});
    cq.emplace("worker", nullptr);
    Json qps = Json::array();
    for (const std::string& number : split_at(plain(cq["qps"]), ' '))
      qps.push_back(std::stoul(number));
    cq["qps"] = qps;
    if (plain(cq["cq"]) == wanted) return {cq};
    table.push_back(cq);
    if (qps.size() > 4) table.back()["qps"] = fmt::format("{} QPs", qps.size());
  }
  if (!wanted.empty()) arguments[0].refuse("there is no such one", "`show cq` lists them");
  return {{{"cqs", cqs}}, lay_out(table)};
}

Report explain_remote_qp(Attachment& attachment, const Arguments& arguments) {
  const Answer answer = attachment.ask("explain", {{"qp", number_named(arguments[0])}});
  const Json qp = json_of_qp(answer.named.at("qp"));
  const auto part = [&](const char* name) { return plain(qp.at(name)); };
  std::string text = fmt::format("QP {}: {}, {}", part("qpn"), part("type"), part("state"));
  if (!qp.at("peer").is_null())
    text += fmt::format(", to {} at {}", part("dest_qpn"), part("peer"));
  text += fmt::format(", of thread {} ({})", part("thread"), part("thread_name"));
  if (!qp.at("worker").is_null()) text += ", worker " + part("worker");
  Words findings;
  for (const Json& row : answer.rows) findings.push_back(plain(row.at("finding")));
  return explanation_report({qp, text + '\n'}, findings, answer.named.at("facts"));
}

Report dump_ring(const Attachment& attachment, AttachedProcess::Parameters ring,
                 const Arguments& arguments, const std::string& title, std::string_view unit) {
  ring["count"] = std::to_string(read_entry_limit(arguments));
  Answer answer = attachment.ask("dump", std::move(ring));
  for (Json& entry : answer.rows) entry = with_flags(std::move(entry), {"pending"});
  Json data = with_flags(answer.named.at("ring"), {"moved"});
  data["last_doorbell"] = answer.named.at("last_doorbell");
  data["entries"] = std::move(answer.rows);
  Report report = ring_report(title, std::move(data), unit);
  if (report.data["moved"] == true)
    *report.text += "The ring moved while it was read, so these may be of different moments.\n";
  return report;
}

Report dump_remote_qp(Attachment& attachment, const Arguments& arguments) {
  const std::string number = number_named(arguments[0]);
  const std::string queue = arguments.has(1) ? arguments[1].text : "sq";
  return dump_ring(attachment, {{"qp", number}, {"queue", queue}}, arguments,
                   fmt::format("QP {} {}", number, queue), "bytes");
}

Report dump_remote_cq(Attachment& attachment, const Arguments& arguments) {
  const std::string id = number_named(arguments[0]);
  return dump_ring(attachment, {{"cq", id}}, arguments, "CQ " + id, "entries");
}

}  // namespace

TopicOn<Attachment> remote_queue_commands() {
  return {"Its queues",
          {{"show qp [QP]", "Each with its peer, state and owner, or one in full", show_remote_qp},
           {"show cq [CQ]", "The completion queues that they use", show_remote_cq},
           {"explain qp QP", "What it waits for, or what put it in ERR", explain_remote_qp},
           {fmt::format("dump qp QP [{}]", kQueues), "A work queue's WQEs, decoded", dump_remote_qp,
            ring_options()},
           {"dump cq CQ", "A completion queue's CQEs, decoded", dump_remote_cq, ring_options()}}};
}

}  // namespace manaq::cli
