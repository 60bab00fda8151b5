#include "cli/shell/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/program.hpp"

namespace manaq::cli {
namespace {

using Row = std::vector<std::string>;

std::string aligned(const std::vector<Row>& rows, const std::string& indent) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line = indent;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

bool is_table(const Json& value) {
  return value.is_array() && !value.empty() && value[0].is_object();
}

std::string table_of(const Json& records, const std::string& indent) {
  Row names;
  for (const Json& record : records) {
    for (const auto& [name, value] : record.items()) {
      if (std::ranges::find(names, name) == names.end()) names.push_back(name);
    }
  }
  std::vector<Row> rows{names};
  for (const Json& record : records) {
    Row& row = rows.emplace_back();
    for (const std::string& name : names) row.push_back(plain(record.value(name, Json())));
  }
  return aligned(rows, indent);
}

std::string laid_out(const Json& data, const std::string& indent) {  // NOLINT(misc-no-recursion)
  if (is_table(data)) return table_of(data, indent);
  if (!data.is_object()) return indent + plain(data) + '\n';
  std::vector<Row> rows;
  std::string parts;
  for (const auto& [name, value] : data.items()) {
    if (value.is_object() || is_table(value)) {
      parts += fmt::format("{}{}:\n{}", indent, name, laid_out(value, indent + "  "));
    } else {
      rows.push_back({name, plain(value)});
    }
  }
  return aligned(rows, indent) + parts;
}

std::string one_line(const Json& data) {
  return data.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string lay_out(const Json& data) { return laid_out(data, ""); }

std::string plain(const Json& value) {  // NOLINT(misc-no-recursion)
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_null()) return "-";
  if (!value.is_array()) return value.dump();
  std::string items;
  for (const Json& item : value) items += (items.empty() ? "" : ", ") + plain(item);
  return value.empty() ? "none" : items;
}

std::string hex(std::uint64_t value) { return fmt::format("{:#x}", value); }

void Console::print(const Report& report) {
  if (json_) return write(stdout, one_line(report.data));
  write(stdout, report.text ? *report.text : lay_out(report.data));
}

void Console::notice(const std::string& text) { write(stderr, text + '\n'); }

void Console::error(const std::string& place, const std::string& text) {
  notice(place.empty() ? text : place + ": " + text);
  if (json_) write(stdout, one_line({{"error", text}}));
}

void Console::write(std::FILE* stream, const std::string& text) {
  if (std::exchange(prompt_shown_, false)) {
    std::fputs("\r\x1B[K", stdout);
    std::fflush(stdout);
  }
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if ((std::fflush(stream) != 0 || !written) && stream == stdout)
    app::fail_system_call("write the results");
}

}  // namespace manaq::cli
