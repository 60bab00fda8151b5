#include "config/config.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <tuple>

#include "base/fail.hpp"
#include "config/forms.hpp"
#include "config/schema.hpp"
#include "config/toml.hpp"

namespace manaq::settings {
namespace {

constexpr std::string_view kNeighbours = "neighbours";
constexpr std::string_view kRoutes = "routes";
constexpr std::string_view kRole = "port.role";
constexpr std::string_view kVariablePrefix = "MANAQ_";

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

// Format 1 had a link for two processes, a server and a client, where the local link is now.
// Returns whether the assignment is one of those, and has been dealt with.
bool migrate(Config& config, std::string_view key, const Value& value) {
  if (key == kRole) {
    std::ignore = form::Choice{{"auto", "server", "client"}}.read(value);
    return true;
  }
  if (key != "port.kind" || fold(value.text) != "memif") return false;
  config.port.kind = PortKind::shm;
  return true;
}

// Returns the key as the schema spells it. Throws ValueError.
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
  if (migrate(config, key, value)) return key;
  const auto setting = std::ranges::find(schema(), key, &Setting::key);
  if (setting == schema().end()) {
    throw ValueError("there is no such setting", "the nearest one is " + nearest_key(key));
  }
  setting->read(value, config);
  return key;
}

[[noreturn]] void fail_to(const std::string& action, const ValueError& error) {
  fail_invalid({.action = action, .cause = error.what(), .remedy = error.remedy()});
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
        throw ValueError(fmt::format("line {} sets it too", first->second), "keep one of the two");
      }
    } catch (const ValueError& error) {
      fail_to(fmt::format("set {} at {}:{}", key, path, line), error);
    }
  }
}

// MANAQ_FAULTS_LOSS for faults.loss.
std::string variable_for(std::string_view key) {
  std::string name(kVariablePrefix);
  for (const unsigned char letter : key)
    name += letter == '.' ? '_' : static_cast<char>(std::toupper(letter));
  return name;
}

// Addresses make no names of variables, so these tables are lists: "KEY=VALUE,KEY=VALUE".
void assign_entries(Config& config, std::string_view table, std::string_view entries) {
  while (!trim(entries).empty()) {
    const std::string_view entry = entries.substr(0, entries.find(','));
    entries.remove_prefix(std::min(entry.size() + 1, entries.size()));
    const std::size_t equals = entry.find('=');
    if (equals == std::string_view::npos) {
      throw ValueError(fmt::format("\"{}\" is not KEY=VALUE", entry),
                       "separate the entries of the table with commas");
    }
    assign(config, fmt::format("{}.{}", table, trim(entry.substr(0, equals))),
           {.text = std::string(entry.substr(equals + 1))});
  }
}

// A variable that starts with no table's name is not a setting, and is left alone.
void assign_variable(Config& config, std::string_view name, std::string_view value) {
  std::string key = fold(name.substr(kVariablePrefix.size()));
  if (key == kNeighbours || key == kRoutes) return assign_entries(config, key, value);
  const std::size_t joint = key.find('_');
  if (joint == std::string::npos) return;
  key[joint] = '.';
  if (std::ranges::none_of(schema(), [&](const Setting& setting) {
        return table_of(setting.key) == table_of(key);
      })) {
    return;
  }
  if (key != kRole && std::ranges::find(schema(), key, &Setting::key) == schema().end())
    throw ValueError("there is no such setting",
                     "the nearest one is " + variable_for(nearest_key(key)));
  assign(config, key, {.text = std::string(value)});
}

std::string toml_entry(const std::string& key, const Value& value) {
  return fmt::format("{} = {}\n", write_toml(form::Text::write(key)), write_toml(value));
}

}  // namespace

void validate(const Config& config) {
  Config scratch;
  const auto check = [&](std::string_view key, const Value& value) {
    try {
      assign(scratch, key, value);
    } catch (const ValueError& error) {
      fail_to(fmt::format("use the setting {}", key), error);
    }
  };
  for (const Setting& setting : schema()) check(setting.key, setting.write(config));
  for (const Route& route : config.routes) check(key_of(route), form::RouteEntry::write(route));
}

std::vector<IpAddress> fixed_addresses(const Config& config) {
  if (!config.device.addresses.empty()) return config.device.addresses;
  if (config.port.kind == PortKind::none) return DeviceConfig{}.addresses;
  fail_invalid({.action = "choose the device's addresses",
                .cause = "\"auto\" is for the software adapter of this process, on the local link",
                .remedy = "name them in device.addresses"});
}

}  // namespace manaq::settings

namespace manaq {

void Config::load(const std::string& path) {
  const settings::ConfigFile file = settings::read_toml_file(path);
  settings::require_known_tables(file, path);
  Config changed = *this;
  settings::assign_all(changed, file, path);
  *this = std::move(changed);
}

void Config::load_environment() {
  Config changed = *this;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (!text.starts_with(settings::kVariablePrefix) || equals == std::string_view::npos) continue;
    const std::string_view name = text.substr(0, equals);
    const std::string_view value = text.substr(equals + 1);
    try {
      if (!value.empty()) settings::assign_variable(changed, name, value);
    } catch (const settings::ValueError& error) {
      settings::fail_to(fmt::format("use {} of the environment", name), error);
    }
  }
  *this = std::move(changed);
}

std::string Config::to_toml() const {
  using namespace settings;
  std::string text;
  std::string_view table;
  for (const Setting& setting : schema()) {
    if (table_of(setting.key) != table) {
      table = table_of(setting.key);
      text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", table);
    }
    text += fmt::format("{} = {}\n", member_of(setting.key), write_toml(setting.write(*this)));
  }
  text += fmt::format("\n[{}]\n", kNeighbours);
  for (const auto& [address, mac] : neighbours)
    text += toml_entry(address.to_string(), form::Mac::write(mac));
  text += fmt::format("\n[{}]\n", kRoutes);
  for (auto route = routes.begin(); route != routes.end(); ++route) {
    const bool replaced = std::any_of(route + 1, routes.end(), [&](const Route& later) {
      return key_of(later) == key_of(*route);
    });
    if (!replaced)
      text += toml_entry(form::RouteEntry::key(*route), form::RouteEntry::write(*route));
  }
  return text;
}

void Config::set(std::string_view key, std::string_view value) {
  try {
    settings::assign(*this, key, {.text = std::string(value)});
  } catch (const settings::ValueError& error) {
    settings::fail_to(fmt::format("set {}", key), error);
  }
}

}  // namespace manaq
