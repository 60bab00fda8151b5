#include <fmt/core.h>

#include <algorithm>

#include "cli/commands/commands.hpp"
#include "cli/commands/settings.hpp"
#include "common/program.hpp"
#include "manaq/inspection.hpp"

namespace manaq::cli {
namespace {

constexpr std::string_view kQueues = "sq|rq|read|mmq";  // as inspect::WorkQueue
constexpr std::size_t kLineWidth = 100;

Json json_of(const inspect::Fields& fields) {
  Json data = Json::object();
  for (const auto& [name, value] : fields) {
    Json& shown = data[name] = std::visit([](const auto& held) { return Json(held); }, value);
    if (name.ends_with("wr_id") && (shown.get<std::uint64_t>() & app::WrId::kGenerated) != 0)
      shown = "traffic";
  }
  return data;
}

// "name=value", as many on a line as fit.
std::string flowed(std::string start, const Json& fields) {
  const std::size_t indent = start.size();
  std::string text;
  std::string line = std::move(start);
  for (const auto& [name, value] : fields.items()) {
    const std::string piece = fmt::format(" {}={}", name, plain(value));
    if (line.size() > indent && line.size() + piece.size() > kLineWidth)
      text += std::exchange(line, std::string(indent, ' ')) + '\n';
    line += piece;
  }
  return text + line + '\n';
}

Report report_of(const std::string& title, const inspect::Ring& ring, std::string_view unit) {
  const Json doorbell = ring.last_doorbell.empty() ? Json() : json_of(ring.last_doorbell);
  std::string text = fmt::format("{}: id {}, {} {}, producer {}, consumer {}\n", title, ring.id,
                                 ring.size, unit, ring.producer, ring.consumer);
  text += doorbell.is_null() ? "last doorbell: none\n" : flowed("last doorbell:", doorbell);
  Json entries = Json::array();
  for (const inspect::Ring::Entry& entry : ring.entries) {
    const Json fields = json_of(entry.fields);
    text += flowed(fmt::format("{:>10} {:<7}", entry.position, entry.pending ? "pending" : "done"),
                   fields);
    entries.push_back({{"position", entry.position}, {"pending", entry.pending}});
    entries.back().update(fields);
  }
  return {{{"id", ring.id},
           {"size", ring.size},
           {"producer", ring.producer},
           {"consumer", ring.consumer},
           {"last_doorbell", doorbell},
           {"entries", entries}},
          text};
}

std::size_t limit_of(const Arguments& arguments) {
  std::size_t limit = 8;
  arguments.read("count", limit, 0, 65'536);
  return limit;
}

Report dump_qp(Session& session, const Arguments& arguments) {
  const Qp& qp = session.objects.qp(arguments[0]);
  const Argument name = arguments.has(1) ? arguments[1] : Argument{{}, "sq"};
  const auto queue = static_cast<inspect::WorkQueue>(name.choice(kQueues));
  const std::size_t limit = limit_of(arguments);
  return report_of(
      fmt::format("QP {} {}", qp.id, name.text),
      session.workers.on(qp.worker, [&] { return inspect::dump(qp.queue, queue, limit); }),
      "bytes");
}

Report dump_cq(Session& session, const Arguments& arguments) {
  const Cq& cq = session.objects.cq(arguments[0]);
  const std::size_t limit = limit_of(arguments);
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
  Report report = headline_of(session, qp);
  report.data["findings"] = findings;
  report.data.update(json_of(facts));
  std::string text = report.text.value_or("");
  for (const std::string& finding : findings) text += finding + '\n';
  return {report.data, text + flowed(" ", json_of(facts))};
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
  if (arguments.options.empty())
    app::refuse({"set the faults", "none is named",
                 "write as in `set faults loss=1%`, or `set faults off`"});
  FaultConfig faults = session.config.faults;
  if (arguments.has("off")) faults = {.seed = faults.seed};
  for (const auto& [name, field] :
       {std::pair("loss", &faults.loss), std::pair("reorder", &faults.reorder),
        std::pair("duplicate", &faults.duplicate), std::pair("corrupt", &faults.corrupt)}) {
    if (const Argument* given = arguments.option(name)) *field = given->probability();
  }
  arguments.read("seed", faults.seed);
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

Topic inspection_commands() {
  const Options entries{{"count", "N", "The most entries to show; default 8"}};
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
       {"set faults",
        "Damage the frames that the adapter sends",
        set_faults,
        {{"loss", "P", "A probability, such as 0.01 or 1%"},
         {"reorder", "P", "Likewise"},
         {"duplicate", "P", "Likewise"},
         {"corrupt", "P", "Likewise"},
         {"seed", "N", "The same seed gives the same faults"},
         {"off", "", "None"}}},
       {"show faults", "Those that the shell knows of", show_faults}}};
}

}  // namespace manaq::cli
