// The commands about an attached process and its device.
#include <fmt/core.h>

#include <filesystem>

#include "cli/attach/attachment.hpp"
#include "cli/attach/metrics.hpp"
#include "cli/commands/insight.hpp"
#include "cli/commands/settings.hpp"

namespace manaq::cli {
namespace {

using Action = std::function<Report(Attachment&, const Arguments&)>;

Report show_process(Attachment& attachment, const Arguments& /*arguments*/) {
  Answer answer = attachment.process.ask("process");
  Json& data = answer.named.at("process");
  data["devices"] = answer.rows;
  return {data};
}

Report choose_device(Attachment& attachment, const Arguments& arguments) {
  const auto index = arguments[0].number<std::uint32_t>();
  for (const Answer answer = attachment.process.ask("process"); const Json& row : answer.rows) {
    if (row.at("device") != index) continue;
    attachment.device = index;
    attachment.statistics.reset();
    return {row, fmt::format("Device {}: {}\n", index, plain(row.at("name")))};
  }
  arguments[0].refuse("there is no such device", "`show process` lists them");
}

Report log_level(Attachment& attachment, const Arguments& arguments) {
  AttachedProcess::Parameters parameters;
  if (arguments.has(0)) parameters["level"] = folded(arguments[0].text);
  const Json data = attachment.process.ask("log", parameters).named.at("log");
  return {data, fmt::format("Log level: {}\n", plain(data.at("log_level")))};
}

Action from_metrics(Report (*report)(const MetricSet&)) {
  return [report](Attachment& attachment, const Arguments&) {
    return report(fetch_metrics(attachment.process, attachment.console));
  };
}

Action table_named(const char* question) {
  return [question](Attachment& attachment, const Arguments&) {
    const Json rows = attachment.ask(question).rows;
    return Report{{{question, rows}}, lay_out(rows)};
  };
}

Report show_limits(Attachment& attachment, const Arguments& /*arguments*/) {
  return {with_flags(attachment.ask("limits").named.at("limits"),
                     {"atomics", "mmq", "fixed_wqe", "ooo"})};
}

Report show_remote_port(Attachment& attachment, const Arguments& arguments) {
  require_port(arguments);
  Json data{{"port", 0}};
  data.update(attachment.ask("port").named.at("port"));
  data["addresses"] = split_at(plain(data["addresses"]), ' ');
  return {data};
}

Report show_remote_config(Attachment& attachment, const Arguments& /*arguments*/) {
  const Json data = attachment.ask("config").named.at("config");
  return {data, plain(data.at("toml"))};
}

Report show_regions(Attachment& attachment, const Arguments& /*arguments*/) {
  Json rows = attachment.ask("regions").rows;
  for (Json& row : rows) row["access"] = access_names(row["access"].get<unsigned>());
  return {{{"mrs", rows}}, lay_out(rows)};
}

Statistics& statistics_of(Attachment& attachment, const Arguments& arguments) {
  require_port(arguments);
  if (attachment.statistics) return *attachment.statistics;
  return attachment.statistics.emplace(
      [&attachment] { return attachment.ask("xstats").named.at("counters").get<Counters>(); },
      Statistics::Start::with_device);
}

Report show_remote_stats(Attachment& attachment, const Arguments& arguments) {
  const bool is_first = !attachment.statistics;
  Statistics& statistics = statistics_of(attachment, arguments);
  if (is_first) wait_unless_signalled(-1, std::chrono::milliseconds(100));  // for its rates
  return statistics.summary();
}

Report show_remote_xstats(Attachment& attachment, const Arguments& arguments) {
  return xstats_report(statistics_of(attachment, arguments).all(), arguments);
}

Report clear_remote_stats(Attachment& attachment, const Arguments& arguments) {
  statistics_of(attachment, arguments).clear();
  return {.text = "  NIC statistics for port 0 cleared\n"};
}

Report faults_after(const Attachment& attachment, const Json& changes) {
  AttachedProcess::Parameters parameters;
  for (const auto& [name, value] : changes.items()) parameters[name] = value.dump();
  Json data = attachment.ask("faults", parameters).named.at("faults");
  for (Json& value : data) {
    if (value.is_string()) value = Json::parse(plain(value)).get<double>();
  }
  return {data, flowed("Faults:", data)};
}

Report capture_after(const Attachment& attachment, const AttachedProcess::Parameters& parameters) {
  const std::string file =
      plain(attachment.ask("capture", parameters).named.at("capture").at("file"));
  if (!file.empty()) return {{{"capture", file}}, fmt::format("Capturing to {}\n", file)};
  return {{{"capture", nullptr}},
          parameters.empty() ? "No capture is running\n" : "The capture has ended\n"};
}

// The process has another working directory, and a served adapter takes only a name.
Report start_remote_capture(Attachment& attachment, const Arguments& arguments) {
  std::string path = arguments[0].text;
  if (path.empty()) arguments[0].refuse("it is empty");
  if (attachment.ask("limits").named.at("limits").at("device") == "soft")
    path = std::filesystem::absolute(path);
  return capture_after(attachment, {{"file", path}});
}

}  // namespace

TopicOn<Attachment> process_commands() {
  return {
      "The process",
      {{"show process", "Its program, log level and devices", show_process},
       {"set device N", "Which of them the commands are about; at first the lowest", choose_device},
       {"show workers", "What each has, and whether it answers", from_metrics(workers_report)},
       {"show metrics", "As --metrics", from_metrics(metrics_report)},
       {"show log", "The level of its log", log_level},
       {"set log LEVEL", "debug, info, warning, error or off", log_level},
       {"set log level LEVEL", "The same", log_level}}};
}

TopicOn<Attachment> remote_device_commands() {
  return {
      "Its device",
      {{"show device", "Its limits and features", show_limits},
       {"show port", "Link and addresses", show_remote_port},
       {"show port info [PORT]", "The same", show_remote_port},
       {"show port stats [PORT]", "Packets, doorbells, retransmits and rates", show_remote_stats},
       {"show port xstats [PORT]", "Every counter, and each drop by its reason", show_remote_xstats,
        xstats_options()},
       {"clear port stats [PORT]", "Count from 0 again, in this shell alone", clear_remote_stats},
       {"clear port xstats [PORT]", "The same", clear_remote_stats},
       {"show config", "The settings in force", show_remote_config},
       {"show neighbours", "The MAC addresses of peers", table_named("neighbours")},
       {"show pkeys", "The P_Key table", table_named("pkeys")},
       {"show mr", "Memory regions", show_regions},
       {"show mr all", "The same", show_regions},
       {"capture start FILE", "Have it write every frame to a pcapng file", start_remote_capture},
       {"capture stop", "End that",
        [](Attachment& attachment, const Arguments&) {
          return capture_after(attachment, {{"file", ""}});
        }},
       {"show capture", "Whether one is running",
        [](Attachment& attachment, const Arguments&) { return capture_after(attachment, {}); }},
       {"set faults", "Damage the frames that its adapter sends",
        [](Attachment& attachment, const Arguments& arguments) {
          return faults_after(attachment, read_faults(arguments));
        },
        fault_options()},
       {"show faults", "Those in force", [](Attachment& attachment, const Arguments&) {
          return faults_after(attachment, Json::object());
        }}}};
}

}  // namespace manaq::cli
