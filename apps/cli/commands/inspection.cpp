#include <fmt/core.h>

#include <algorithm>

#include "cli/commands/commands.hpp"
#include "cli/commands/insight.hpp"
#include "cli/commands/settings.hpp"
#include "common/program.hpp"
#include "manaq/inspection.hpp"

namespace manaq::cli {
namespace {

Json json_of(const inspect::Fields& fields) {
  Json data = Json::object();
  for (const auto& [name, value] : fields) {
    Json& shown = data[name] = std::visit([](const auto& held) { return Json(held); }, value);
    if (name.ends_with("wr_id") && (shown.get<std::uint64_t>() & app::WrId::kGenerated) != 0)
      shown = "traffic";
  }
  return data;
}

Report report_of(const std::string& title, const inspect::Ring& ring, std::string_view unit) {
  Json entries = Json::array();
  for (const inspect::Ring::Entry& entry : ring.entries) {
    entries.push_back({{"position", entry.position}, {"pending", entry.pending}});
    entries.back().update(json_of(entry.fields));
  }
  return ring_report(title,
                     {{"id", ring.id},
                      {"size", ring.size},
                      {"producer", ring.producer},
                      {"consumer", ring.consumer},
                      {"last_doorbell", json_of(ring.last_doorbell)},
                      {"entries", entries}},
                     unit);
}

Report dump_qp(Session& session, const Arguments& arguments) {
  const Qp& qp = session.objects.qp(arguments[0]);
  const Argument name = arguments.has(1) ? arguments[1] : Argument{{}, "sq"};
  const auto queue = static_cast<inspect::WorkQueue>(name.choice(kQueues));
  const std::size_t limit = read_entry_limit(arguments);
  return report_of(
      fmt::format("QP {} {}", qp.id, name.text),
      session.workers.on(qp.worker, [&] { return inspect::dump(qp.queue, queue, limit); }),
      "bytes");
}

Report dump_cq(Session& session, const Arguments& arguments) {
  const Cq& cq = session.objects.cq(arguments[0]);
  const std::size_t limit = read_entry_limit(arguments);
  return report_of(fmt::format("CQ {}", cq.id),
                   session.workers.on(cq.worker, [&] { return inspect::dump(cq.queue, limit); }),
                   "entries");
}

Report dump_mr(Session& session, const Arguments& arguments) {
  constexpr std::uint32_t kBytesPerLine = 16;
  const std::span<const std::byte> memory = session.objects.mr(arguments[0]).region().bytes();
  std::uint32_t offset = 0;
  std::uint32_t size = 64;
  arguments.read_bytes("offset", offset, 0, static_cast<std::uint32_t>(memory.size()));
  arguments.read_bytes("size", size, 0, 1 << 20);
  const std::size_t end = std::min(memory.size(), std::size_t{offset} + size);
  std::string digits;
  std::string text;
  for (std::size_t at = offset; at < end; at += kBytesPerLine) {
    std::string spaced;
    std::string letters;
    for (const std::byte each :
         memory.subspan(at, std::min<std::size_t>(kBytesPerLine, end - at))) {
      const auto value = static_cast<unsigned char>(each);
      digits += fmt::format("{:02x}", value);
      spaced += fmt::format("{:02x} ", value);
      letters += value >= ' ' && value <= '~' ? static_cast<char>(value) : '.';
    }
    text += fmt::format("{:08x}  {:<48} |{}|\n", at, spaced, letters);
  }
  return {{{"offset", offset}, {"hex", digits}}, text};
}

Report explain_qp(Session& session, const Arguments& arguments) {
  const Qp& qp = session.objects.qp(arguments[0]);
  auto [findings, facts] =
      session.workers.on(qp.worker, [&] { return inspect::explain(qp.queue); });
  if (!qp.why_closed.empty())
    findings.insert(findings.begin(), fmt::format("Its connection is closed: {}.", qp.why_closed));
  return explanation_report(headline_of(session, qp), findings, json_of(facts));
}

Report show_faults(Session& session, const Arguments& /*arguments*/) {
  const FaultConfig& faults = session.config.faults;
  const Json data{{"loss", faults.loss},
                  {"reorder", faults.reorder},
                  {"duplicate", faults.duplicate},
                  {"corrupt", faults.corrupt},
                  {"seed", faults.seed}};
  return {data, flowed("Faults:", data)};
}

Report set_faults(Session& session, const Arguments& arguments) {
  Json all = show_faults(session, arguments).data;
  all.update(read_faults(arguments));
  const FaultConfig faults{.loss = all["loss"],
                           .reorder = all["reorder"],
                           .duplicate = all["duplicate"],
                           .corrupt = all["corrupt"],
                           .seed = all["seed"]};
  inspect::set_faults(session.device, faults);
  session.config.faults = faults;
  return show_faults(session, arguments);
}

Report start_capture(Session& session, const Arguments& arguments) {
  const std::string& path = arguments[0].text;
  inspect::start_capture(session.device, path);
  session.config.adapter.pcap = path;
  return {{{"capture", path}}, fmt::format("Capturing to {}\n", path)};
}

Report stop_capture(Session& session, const Arguments& /*arguments*/) {
  inspect::stop_capture(session.device);
  session.config.adapter.pcap.clear();
  return {{{"capture", nullptr}}, "The capture has ended\n"};
}

}  // namespace

TopicOn<Session> inspection_commands() {
  const Options entries = ring_options();
  return {
      "Insight",
      {{"explain qp QP", "What it waits for, or what put it in ERR", explain_qp},
       {fmt::format("dump qp QP [{}]", kQueues), "A work queue's WQEs, decoded", dump_qp, entries},
       {"dump cq CQ", "A completion queue's CQEs, decoded", dump_cq, entries},
       {"dump mr MR",
        "A region's bytes",
        dump_mr,
        {{"offset", "BYTES", "Default 0"}, {"size", "BYTES", "Default 64"}}},
       {"capture start FILE", "Write every frame to a pcapng file", start_capture},
       {"capture stop", "End it", stop_capture},
       {"set faults", "Damage the frames that the adapter sends", set_faults, fault_options()},
       {"show faults", "Those that the shell knows of", show_faults}}};
}

}  // namespace manaq::cli
