#include "nvmf/exports.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <iterator>

#include "common/program.hpp"
#include "common/values.hpp"
#include "nvmf/words.hpp"

namespace manaq::storage {
namespace {

class ExportsFile {
 public:
  explicit ExportsFile(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] std::vector<nvmf::SubsystemConfig> read() const {
    std::ifstream stream(path_);
    if (!stream || std::filesystem::is_directory(path_))
      app::refuse(
          {.action = "read " + path_, .cause = "there is no such file, or no access to it"});
    const std::string text(std::istreambuf_iterator<char>(stream), {});
    toml::table root;
    try {
      root = toml::parse(text);
    } catch (const toml::parse_error& error) {
      refuse(error.source(), std::string(error.description()));
    }
    allow_only(root, {"subsystem"});
    std::vector<nvmf::SubsystemConfig> subsystems;
    for (const toml::table* table : tables(root, "subsystem"))
      subsystems.push_back(subsystem(*table));
    if (subsystems.empty()) refuse(root.source(), "it has no [[subsystem]]");
    return subsystems;
  }

 private:
  [[noreturn]] void refuse(const toml::source_region& where, const std::string& cause) const {
    app::refuse({.action = fmt::format("use {}:{}", path_, where.begin.line), .cause = cause});
  }

  // A misspelt `hosts` or `read_only` must not pass for a missing one.
  void allow_only(const toml::table& table, std::initializer_list<std::string_view> keys) const {
    for (const auto& [key, value] : table) {
      if (std::ranges::find(keys, key.str()) != keys.end()) continue;
      refuse(key.source(),
             fmt::format("there is no key \"{}\" here, only {}", key.str(), fmt::join(keys, ", ")));
    }
  }

  [[nodiscard]] std::vector<const toml::table*> tables(const toml::table& parent,
                                                       std::string_view key) const {
    std::vector<const toml::table*> found;
    const toml::node* node = parent.get(key);
    if (node == nullptr) return found;
    if (!node->is_array_of_tables())
      refuse(node->source(), fmt::format("a {} needs a heading in double brackets", key));
    for (const toml::node& one : *node->as_array()) found.push_back(one.as_table());
    return found;
  }

  // Has `use` read the value, if there is one. Numbers are text to it too.
  template <class Use>
  void take(const toml::table& table, std::string_view key, const Use& use) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return;
    try {
      if (const auto number = node->value_exact<std::int64_t>())
        return use(std::to_string(*number));
      const auto text = node->value_exact<std::string>();
      if (!text || text->empty()) throw app::BadValue("it is empty, or no text or whole number");
      use(*text);
    } catch (const std::runtime_error& bad) {
      refuse(node->source(), fmt::format("{}: {}", key, bad.what()));
    }
  }

  void take_flag(const toml::table& table, std::string_view key, bool& flag) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return;
    if (!node->is_boolean()) refuse(node->source(), fmt::format("{} is true or false", key));
    flag = node->as_boolean()->get();
  }

  [[nodiscard]] nvmf::SubsystemConfig subsystem(const toml::table& table) const {
    allow_only(table, {"nqn", "hosts", "namespace"});
    nvmf::SubsystemConfig config;
    take(table, "nqn", [&](const std::string& text) { config.nqn = text; });
    if (config.nqn.empty()) refuse(table.source(), "the subsystem has no nqn");
    if (const toml::node* node = table.get("hosts")) {
      const toml::array* hosts = node->as_array();
      if (hosts == nullptr || (!hosts->empty() && !hosts->is_homogeneous<std::string>()))
        refuse(node->source(), "hosts is a list of NQNs, such as [\"nqn.2026-01.com.example:a\"]");
      config.hosts.emplace();
      for (const toml::node& host : *hosts) config.hosts->push_back(host.as_string()->get());
    }
    for (const toml::table* one : tables(table, "namespace"))
      config.namespaces.push_back(name_space(*one));
    return config;
  }

  [[nodiscard]] nvmf::NamespaceConfig name_space(const toml::table& table) const {
    allow_only(table, {"id", "file", "create", "ram", "block_size", "read_only", "direct", "uuid"});
    if (table.contains("file") == table.contains("ram"))
      refuse(table.source(), "a namespace has either a file or ram");
    if (table.contains("create") && table.contains("ram"))
      refuse(table.source(), "create goes with a file, not with ram");
    nvmf::NamespaceConfig config;
    using Text = const std::string&;
    take(table, "id", [&](Text text) { config.id = app::read_number<std::uint32_t>(text, 1); });
    take(table, "file",
         [&](Text text) { config.path = std::filesystem::path(path_).parent_path() / text; });
    take(table, "create", [&](Text text) { config.bytes = read_capacity(text); });
    take(table, "ram", [&](Text text) { config.bytes = read_capacity(text); });
    take(table, "block_size", [&](Text text) { config.block_bytes = app::read_bytes(text); });
    take(table, "uuid", [&](Text text) { config.uuid = nvmf::Uuid::parse(text); });
    take_flag(table, "read_only", config.read_only);
    take_flag(table, "direct", config.direct);
    return config;
  }

  std::string path_;
};

}  // namespace

std::vector<nvmf::SubsystemConfig> load_exports(const std::string& path) {
  return ExportsFile(path).read();
}

}  // namespace manaq::storage
