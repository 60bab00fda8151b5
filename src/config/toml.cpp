#include "config/toml.hpp"

#include <fcntl.h>
#include <toml++/toml.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "manaq/shortage.hpp"

namespace manaq::settings {
namespace {

constexpr std::size_t kMaxFileBytes = 1 << 20;
// toml++ recurses once for each part of a dotted key, with no limit of its own.
constexpr std::size_t kMaxLineBytes = 4096;

[[noreturn]] void refuse_file(const std::string& place, const std::string& cause,
                              const std::string& remedy) {
  fail_invalid({.action = "load " + place, .cause = cause, .remedy = remedy});
}

[[noreturn]] void refuse_unreadable(const std::string& path) {
  const std::errc code{errno};
  const std::string shortage = remedy_for_shortage(code);
  refuse_file(path, std::make_error_code(code).message(),
              shortage.empty() ? "give the path of a TOML file" : shortage);
}

// It does not ask for the size, so that it can read a pipe.
std::string read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) refuse_unreadable(path);
  std::string text(kMaxFileBytes + 1, '\0');
  for (std::size_t size = 0; size < text.size();) {
    const ssize_t got = read(file.get(), &text[size], text.size() - size);
    if (got == 0) return text.substr(0, size);
    if (got < 0 && errno != EINTR) refuse_unreadable(path);
    if (got > 0) size += got;
  }
  refuse_file(path, "it is larger than 1 MiB", "give the path of a configuration file");
}

void require_plain_text(const std::string& path, std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.find('\0') != std::string_view::npos) {
    refuse_file(path, "it is UTF-16, or not text at all", "save it as UTF-8");
  }
  for (std::size_t start = 0, line = 1; start < text.size(); ++line) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    if (end - start > kMaxLineBytes) {
      refuse_file(fmt::format("{}:{}", path, line),
                  fmt::format("the line has {} bytes; the limit is {}", end - start, kMaxLineBytes),
                  "write one setting, or one item of a list, on each line");
    }
    start = end + 1;
  }
}

Value scalar_of(const toml::node& node) {
  using enum Value::Type;
  if (const auto* text = node.as_string()) return {.type = string, .text = text->get()};
  if (const auto* number = node.as_integer()) {
    return {.type = integer, .text = std::to_string(number->get())};
  }
  if (const auto* number = node.as_floating_point()) {
    // Not "{:#}", with which fmt 10 writes "8." for 8.0.
    const std::string text = fmt::format("{}", number->get());
    const bool looks_whole = text.find_first_not_of("-0123456789") == std::string::npos;
    return {.type = real, .text = looks_whole ? text + ".0" : text};
  }
  if (node.is_boolean()) return {.type = other, .text = "a boolean"};
  if (node.is_table()) return {.type = other, .text = "a table"};
  return {.type = other, .text = node.is_array() ? "a list in a list" : "a date or time"};
}

Value value_of(const toml::node& node) {
  if (!node.is_array()) return scalar_of(node);
  Value list{.type = Value::Type::list};
  for (const toml::node& item : *node.as_array()) list.items.push_back(scalar_of(item));
  return list;
}

// An address that is used as a key without quotes arrives as nested tables, and is joined here.
void flatten(const toml::table& table, const std::string& prefix, ConfigFile& file) {
  for (const auto& [name, node] : table) {
    const Assignment entry{.key = prefix + std::string(name.str()),
                           .value = value_of(node),
                           .line = name.source().begin.line};
    const toml::table* inner = node.as_table();
    const bool top_level_table = inner && prefix.empty();
    if (top_level_table) file.tables.push_back(entry);
    if (top_level_table || (inner && !inner->empty())) {
      flatten(*inner, entry.key + '.', file);
    } else {
      file.settings.push_back(entry);
    }
  }
}

}  // namespace

ConfigFile read_toml_file(const std::string& path) {
  const std::string text = read_file(path);
  require_plain_text(path, text);
  ConfigFile file;
  try {
    flatten(toml::parse(text), {}, file);
  } catch (const toml::parse_error& error) {
    refuse_file(fmt::format("{}:{}", path, error.source().begin.line),
                std::string(error.description()),
                "write TOML in UTF-8: `[table]`, then `key = value`, with text in double quotes");
  }
  std::ranges::sort(file.tables, {}, &Assignment::line);
  std::ranges::sort(file.settings, {}, &Assignment::line);
  return file;
}

Value parse_toml_array(std::string_view text) {
  const std::string remedy = R"(write it as in ["one", "two"])";
  if (text.size() > kMaxLineBytes) {
    throw ValueError(fmt::format("the list is longer than {} bytes", kMaxLineBytes), "shorten it");
  }
  try {
    const toml::table table = toml::parse("list = " + std::string(text));
    if (table.size() != 1) throw ValueError("something follows the list", remedy);
    return value_of(table.at("list"));
  } catch (const toml::parse_error& error) {
    throw ValueError(std::string(error.description()), remedy);
  }
}

std::string write_toml(const Value& value) {
  if (value.type == Value::Type::list) {
    std::string items;
    for (const Value& item : value.items) items += (items.empty() ? "" : ", ") + write_toml(item);
    return '[' + items + ']';
  }
  if (value.type != Value::Type::string) return value.text;
  std::ostringstream text;
  text << toml::toml_formatter(toml::value(value.text), toml::format_flags::allow_unicode_strings);
  return text.str();
}

}  // namespace manaq::settings
