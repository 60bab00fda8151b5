#include "cli/commands/insight.hpp"

#include <fmt/core.h>

#include <utility>

#include "cli/session/statistics.hpp"
#include "common/program.hpp"

namespace manaq::cli {

std::string flowed(std::string start, const Json& fields) {
  constexpr std::size_t kLineWidth = 100;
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

Report ring_report(const std::string& title, Json ring, std::string_view unit) {
  std::string text =
      fmt::format("{}: id {}, {} {}, producer {}, consumer {}\n", title, plain(ring["id"]),
                  plain(ring["size"]), unit, plain(ring["producer"]), plain(ring["consumer"]));
  Json& doorbell = ring["last_doorbell"];
  if (doorbell.empty()) doorbell = nullptr;
  text += doorbell.is_null() ? "last doorbell: none\n" : flowed("last doorbell:", doorbell);
  for (Json fields : ring["entries"]) {
    const std::string start = fmt::format("{:>10} {:<7}", plain(fields["position"]),
                                          fields["pending"] == true ? "pending" : "done");
    fields.erase("position");
    fields.erase("pending");
    text += flowed(start, fields);
  }
  return {std::move(ring), text};
}

Options ring_options() { return {{"count", "N", "The most entries to show; default 8"}}; }

std::size_t read_entry_limit(const Arguments& arguments) {
  std::size_t limit = 8;
  arguments.read("count", limit, 0, 65'536);
  return limit;
}

Report explanation_report(Report headline, const Words& findings, const Json& facts) {
  headline.data["findings"] = findings;
  headline.data.update(facts);
  std::string text = headline.text.value_or("");
  for (const std::string& finding : findings) text += finding + '\n';
  return {headline.data, text + flowed(" ", facts)};
}

Options fault_options() {
  return {{"loss", "P", "A probability, such as 0.01 or 1%"},
          {"reorder", "P", "Likewise"},
          {"duplicate", "P", "Likewise"},
          {"corrupt", "P", "Likewise"},
          {"seed", "N", "The same seed gives the same faults"},
          {"off", "", "None"}};
}

Json read_faults(const Arguments& arguments) {
  if (arguments.options.empty())
    app::refuse({"set the faults", "none is named",
                 "write as in `set faults loss=1%`, or `set faults off`"});
  Json changes = Json::object();
  for (const char* name : {"loss", "reorder", "duplicate", "corrupt"}) {
    if (arguments.has("off")) changes[name] = 0.0;
    if (const Argument* given = arguments.option(name)) changes[name] = given->probability();
  }
  if (std::uint64_t seed = 0; arguments.read("seed", seed)) changes["seed"] = seed;
  return changes;
}

void require_port(const Arguments& arguments) {
  if (arguments.has(0) && folded(arguments[0].text) != "all" && arguments[0].text != "0")
    arguments[0].refuse("the device has only port 0", "write 0 or all");
}

Report xstats_report(const Counters& counters, const Arguments& arguments) {
  Report report{.text = "###### NIC extended statistics for port 0\n"};
  for (const auto& [name, value] : counters) {
    if (value == 0 && arguments.has("hide-zero")) continue;
    report.data[name] = value;
    *report.text += fmt::format("{}: {}\n", name, value);
  }
  return report;
}

Options xstats_options() { return {{"hide-zero", "", "Leave out those that are 0"}}; }

Json json_of_qp_counters(Counters counters) {
  Json shown{{"requests_per_doorbell", requests_per_doorbell(counters)}};
  for (const auto& [name, value] : counters) {
    if (value != 0 || name == "sends" || name == "retransmits") shown[name] = value;
  }
  return shown;
}

}  // namespace manaq::cli
