#include "runtime/config.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "runtime/config_forms.hpp"
#include "runtime/config_schema.hpp"
#include "runtime/config_toml.hpp"

namespace manaq::runtime {
namespace {

constexpr std::string_view kNeighbours = "neighbours";
constexpr std::string_view kRoutes = "routes";

std::string_view table_of(std::string_view key) { return key.substr(0, key.find('.')); }

// A key with no table is all member.
std::string_view member_of(std::string_view key) { return key.substr(key.find('.') + 1); }

std::string key_of(const Route& route) {
  return fmt::format("{}.{}", kRoutes, form::RouteEntry::key(route));
}

std::vector<std::string> table_names() {
  std::vector<std::string> names{std::string(kNeighbours), std::string(kRoutes)};
  for (const Setting& setting : schema()) names.emplace_back(table_of(setting.key));
  return names;
}

std::string nearest_key(std::string_view key) {
  std::vector<std::string> keys;
  for (const Setting& setting : schema()) {
    // The right name in the wrong table, or in none.
    if (member_of(setting.key) == member_of(key)) return std::string(setting.key);
    keys.emplace_back(setting.key);
  }
  const std::string table = nearest(table_of(key), table_names());
  if (table == kNeighbours) return table + ".ADDRESS";
  return table == kRoutes ? table + ".PREFIX" : nearest(key, keys);
}

// Returns the key as the schema spells it. Throws Refusal.
std::string assign(Config& config, std::string_view written_key, const Value& value) {
  std::string key = fold(written_key);
  if (table_of(key) == kNeighbours && key != kNeighbours) {
    const IpAddress address = form::Ip::read({.text = std::string(member_of(key))});
    config.neighbours.insert_or_assign(address, form::Mac::read(value));
    return fmt::format("{}.{}", kNeighbours, address.to_string());
  }
  if (table_of(key) == kRoutes && key != kRoutes) {
    config.routes.push_back(form::RouteEntry::read(member_of(key), value));
    return key_of(config.routes.back());
  }
  const auto setting = std::ranges::find(schema(), key, &Setting::key);
  if (setting == schema().end()) {
    throw Refusal("there is no such setting", "the nearest one is " + nearest_key(key));
  }
  setting->read(value, config);
  return key;
}

[[noreturn]] void fail_to(const std::string& action, const Refusal& refusal) {
  fail_invalid({.action = action, .cause = refusal.what(), .remedy = refusal.remedy()});
}

void require_known_tables(const ConfigFile& file, const std::string& path) {
  const std::vector<std::string> known = table_names();
  for (const Assignment& table : file.tables) {
    const std::string name = fold(table.key);
    if (std::ranges::find(known, name) != known.end()) continue;
    fail_invalid({.action = fmt::format("load {}:{}", path, table.line),
                  .cause = fmt::format("there is no table [{}]", table.key),
                  .remedy = fmt::format("the nearest one is [{}]", nearest(name, known))});
  }
}

void assign_all(Config& config, const ConfigFile& file, const std::string& path) {
  // TOML refuses a repeated key, but not one that is spelled another way.
  std::map<std::string, std::uint32_t> lines;
  for (const auto& [key, value, line] : file.settings) {
    try {
      const auto [first, is_new] = lines.emplace(assign(config, key, value), line);
      if (!is_new) {
        throw Refusal(fmt::format("line {} sets it too", first->second), "keep one of the two");
      }
    } catch (const Refusal& refusal) {
      fail_to(fmt::format("set {} at {}:{}", key, path, line), refusal);
    }
  }
}

}  // namespace

void validate(const Config& config) {
  Config scratch;
  const auto check = [&](std::string_view key, const Value& value) {
    try {
      assign(scratch, key, value);
    } catch (const Refusal& refusal) {
      fail_to(fmt::format("use the setting {}", key), refusal);
    }
  };
  for (const Setting& setting : schema()) check(setting.key, setting.write(config));
  for (const Route& route : config.routes) check(key_of(route), form::RouteEntry::write(route));
}

}  // namespace manaq::runtime

namespace manaq {

void Config::load(const std::string& path) {
  const runtime::ConfigFile file = runtime::read_toml_file(path);
  runtime::require_known_tables(file, path);
  Config changed = *this;
  runtime::assign_all(changed, file, path);
  *this = std::move(changed);
}

void Config::set(std::string_view key, std::string_view value) {
  try {
    runtime::assign(*this, key, {.text = std::string(value)});
  } catch (const runtime::Refusal& refusal) {
    runtime::fail_to(fmt::format("set {}", key), refusal);
  }
}

}  // namespace manaq
