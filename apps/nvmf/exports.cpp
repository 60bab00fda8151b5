#include "nvmf/exports.hpp"

#include <fmt/format.h>
#include <strings.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <initializer_list>

#include "common/program.hpp"
#include "common/values.hpp"
#include "nvmf/local_file.hpp"

namespace manaq::storage {
namespace {

constexpr std::size_t kMaxExportsBytes = 4 << 20;
// toml++ recurses once for each part of a dotted key, with no limit of its own.
constexpr std::ptrdiff_t kMaxDotsInLine = 4096;

bool is_key(const toml::key& written, std::string_view key) noexcept {
  return written.length() == key.size() && strncasecmp(written.data(), key.data(), key.size()) == 0;
}

// In any letter case.
const toml::node* value_in(const toml::table& table, std::string_view key) {
  for (const auto& [written, value] : table) {
    if (is_key(written, key)) return &value;
  }
  return nullptr;
}

class ExportsFile {
 public:
  explicit ExportsFile(std::string path) : path_(std::move(path)) {}

  [[nodiscard]] std::vector<nvmf::SubsystemConfig> read() const {
    const std::string text = contents();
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

  // It does not ask for the size, so that it can read a pipe.
  [[nodiscard]] std::string contents() const {
    const auto refuse_file = [this](const std::string& cause, const std::string& remedy) {
      app::refuse({.action = "read " + path_, .cause = cause, .remedy = remedy});
    };
    const Stream stream(std::fopen(path_.c_str(), "re"));
    std::string text(kMaxExportsBytes + 1, '\0');
    if (stream != nullptr) text.resize(std::fread(text.data(), 1, text.size(), stream.get()));
    if (stream == nullptr || std::ferror(stream.get()) != 0)
      refuse_file(std::generic_category().message(errno), "give the path of a TOML file");
    if (text.size() > kMaxExportsBytes)
      refuse_file("an exports file has at most 4 MiB", "to serve an image, give it to --file");
    if (text.find('\0') != std::string::npos)
      refuse_file("it is UTF-16, or not text at all", "save it as UTF-8; give an image to --file");
    for (std::size_t start = 0, line = 1; start < text.size(); ++line) {
      const std::size_t end = std::min(text.find('\n', start), text.size());
      if (std::count(&text[start], &text[end], '.') > kMaxDotsInLine) {
        refuse_file(fmt::format("line {} has more than {} dots", line, kMaxDotsInLine),
                    "write one item of a list on each line");
      }
      // Before any message could quote it.
      const std::string_view words(&text[start], end - start);
      if (words.find("DHHC-1:") < words.find('#')) {
        refuse_file(fmt::format("line {} holds a secret", line),
                    "put that in a file of its own, and name it as a secret_file");
      }
      start = end + 1;
    }
    return text;
  }

  // A misspelt `hosts` or `read_only` must not pass for a missing one.
  void allow_only(const toml::table& table, std::initializer_list<std::string_view> keys) const {
    for (const auto& [written, value] : table) {
      const toml::key& key = written;
      if (std::ranges::none_of(keys, [&](std::string_view one) { return is_key(key, one); })) {
        refuse(key.source(), fmt::format("there is no key \"{}\" here, only {}", key.str(),
                                         fmt::join(keys, ", ")));
      }
      // TOML would hang a namespace on the last subsystem of its own spelling.
      if (value_in(table, key.str()) != &value)
        refuse(key.source(), fmt::format("\"{}\" is also there in another letter case", key.str()));
    }
  }

  [[nodiscard]] std::vector<const toml::table*> tables(const toml::table& parent,
                                                       std::string_view key) const {
    std::vector<const toml::table*> found;
    const toml::node* node = value_in(parent, key);
    if (node == nullptr) return found;
    if (!node->is_array_of_tables())
      refuse(node->source(), fmt::format("a {} needs a heading in double brackets", key));
    for (const toml::node& one : *node->as_array()) found.push_back(one.as_table());
    return found;
  }

  // Has `use` read the value, if there is one. Numbers are text to it too.
  template <class Use>
  void take(const toml::table& table, std::string_view key, const Use& use) const {
    const toml::node* node = value_in(table, key);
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
    const toml::node* node = value_in(table, key);
    if (node == nullptr) return;
    if (!node->is_boolean()) refuse(node->source(), fmt::format("{} is true or false", key));
    flag = node->as_boolean()->get();
  }

  [[nodiscard]] nvmf::SubsystemConfig subsystem(const toml::table& table) const {
    allow_only(table, {"nqn", "hosts", "allow_any_host", "host", "namespace"});
    nvmf::SubsystemConfig config;
    take(table, "nqn", [&](const std::string& text) { config.nqn = text; });
    take_flag(table, "allow_any_host", config.allow_any_host);
    if (const toml::node* node = value_in(table, "hosts")) {
      const toml::array* hosts = node->as_array();
      if (hosts == nullptr || (!hosts->empty() && !hosts->is_homogeneous<std::string>()))
        refuse(node->source(), "hosts is a list of NQNs, such as [\"nqn.2026-01.com.example:a\"]");
      config.hosts.emplace();
      for (const toml::node& host : *hosts) config.hosts->push_back(host.as_string()->get());
    }
    for (const toml::table* one : tables(table, "host")) add_host(*one, config);
    for (const toml::table* one : tables(table, "namespace"))
      config.namespaces.push_back(name_space(*one));
    if (config.nqn.empty() && config.namespaces.empty())
      refuse(table.source(), "the subsystem has no nqn, and no namespace to make one from");
    return config;
  }

  // A relative one starts from the file's folder.
  [[nodiscard]] std::string path_of(const std::string& text) const {
    return std::filesystem::path(path_).parent_path() / text;
  }

  void add_host(const toml::table& table, nvmf::SubsystemConfig& config) const {
    allow_only(table, {"nqn", "secret_file", "controller_secret_file"});
    using Text = const std::string&;
    std::string nqn;
    nvmf::HostSecrets secrets;
    take(table, "nqn", [&](Text text) { nqn = text; });
    take(table, "secret_file",
         [&](Text text) { secrets.host = nvmf::Secret::read_file(path_of(text)); });
    take(table, "controller_secret_file",
         [&](Text text) { secrets.controller = nvmf::Secret::read_file(path_of(text)); });
    if (nqn.empty() || !secrets.host) refuse(table.source(), "a host has an nqn and a secret_file");
    if (!config.secrets.emplace(nqn, secrets).second)
      refuse(table.source(), "that host is there twice");
  }

  [[nodiscard]] nvmf::NamespaceConfig name_space(const toml::table& table) const {
    allow_only(table, {"id", "file", "create", "ram", "block_size", "read_only", "direct", "uuid",
                       "nguid"});
    const auto has = [&](std::string_view key) { return value_in(table, key) != nullptr; };
    if (has("file") == has("ram")) refuse(table.source(), "a namespace has either a file or ram");
    if (has("create") && has("ram"))
      refuse(table.source(), "create goes with a file, not with ram");
    nvmf::NamespaceConfig config;
    using Text = const std::string&;
    take(table, "id", [&](Text text) { config.id = app::read_number<std::uint32_t>(text, 1); });
    take(table, "file", [&](Text text) { config.path = path_of(text); });
    take(table, "create", [&](Text text) { config.bytes = app::read_capacity(text); });
    take(table, "ram", [&](Text text) { config.bytes = app::read_capacity(text); });
    take(table, "block_size", [&](Text text) { config.block_bytes = app::read_bytes(text); });
    take(table, "uuid", [&](Text text) { config.uuid = nvmf::Uuid::parse(text); });
    take(table, "nguid", [&](Text text) { config.nguid = nvmf::Uuid::parse(text); });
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
