// manaq-run: starts a program with the verbs library preloaded, and the options in its environment.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/command_line.hpp"
#include "common/program.hpp"
#include "common/values.hpp"

namespace manaq::run {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibrary = "libmanaq-verbs.so";

// Middleware would pick shared memory or TCP, and queues deeper than real adapters have.
constexpr std::array<std::pair<const char*, const char*>, 5> kMiddlewareDefaults{{
    {"OMPI_MCA_pml", "ucx"},
    {"OMPI_MCA_pml_ucx_tls", "any"},
    {"OMPI_MCA_pml_ucx_devices", "any"},
    {"UCX_TLS", "ud_verbs,self"},
    {"UCX_UD_VERBS_RX_QUEUE_LEN", "1024"},
}};

struct Words {
  struct Option {
    std::string name;
    std::string value;
  };

  std::vector<const char*> ours;
  std::vector<Option> options;
  std::span<char*> program;
};

// Every option but --help and --version has a value, so the first other word is the program.
Words split(std::span<char*> argv) {
  Words words{.ours = {argv.front()}, .options = {}, .program = argv.subspan(1)};
  const auto take = [&] {
    words.ours.push_back(words.program.front());
    words.program = words.program.subspan(1);
    return std::string(words.ours.back());
  };
  while (!words.program.empty() && words.program.front()[0] == '-') {
    const std::string word = take();
    if (word == "--") {
      words.ours.pop_back();
      break;
    }
    if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      words.options.push_back({word.substr(0, equals), word.substr(equals + 1)});
    } else if (word != "--help" && word != "-h" && word != "--version" && !words.program.empty()) {
      words.options.push_back({word, take()});
    }
  }
  return words;
}

void add_to(const char* variable, char separator, const std::string& value) {
  const char* before = std::getenv(variable);
  const bool is_first = before == nullptr || *before == '\0';
  setenv(variable, (is_first ? value : std::string(before) + separator + value).c_str(), 1);
}

// It adds to what an outer manaq-run has said, in the order in which `CommandLine` applies options.
void pass_on(const std::vector<Words::Option>& options) {
  const auto each = [&](std::string_view name, const auto& use) {
    for (const auto& [given, value] : options) {
      if (given != name) continue;
      if (value.find('\n') != std::string::npos)
        app::refuse({.action = "use " + given, .cause = "its value has a line break"});
      use(value);
    }
  };
  each("--config", [](const std::string& path) {
    if (!fs::is_regular_file(path)) {
      app::refuse({.action = "use --config " + path,
                   .cause = "the program reads it again, so it must be an ordinary file"});
    }
    add_to("MANAQ_CONFIG", '\n', fs::canonical(path));
  });
  each("--set", [](const std::string& text) { add_to("MANAQ_SET", '\n', text); });
  each("--profile",
       [](const std::string& name) { add_to("MANAQ_SET", '\n', "adapter.profile=" + name); });
  each("--device",
       [](const std::string& name) { add_to("MANAQ_SET", '\n', "device.name=" + name); });
  each("--pair-end", [](const std::string& end) { setenv("MANAQ_PAIR_END", end.c_str(), 1); });
  each("--counters", [](const std::string& path) {
    if (!std::ofstream(path, std::ios::app)) app::fail_system_call("write to " + path);
    setenv("MANAQ_COUNTERS", fs::absolute(path).c_str(), 1);
  });
}

void preload() {
  const fs::path here = fs::canonical("/proc/self/exe").parent_path();
  const std::array folders{here / "src/verbs", here, fs::path(MANAQ_LIBDIR)};
  const auto* folder =
      std::ranges::find_if(folders, [](const fs::path& one) { return fs::exists(one / kLibrary); });
  if (folder == folders.end()) {
    throw Error(std::errc::no_such_file_or_directory,
                {.action = fmt::format("find {}", kLibrary),
                 .cause = fmt::format("it is not in {} or {}", here.string(), MANAQ_LIBDIR),
                 .remedy = "build it with `./run build`, or install it beside manaq-run"});
  }
  if (folder->string().find_first_of(":;") != std::string::npos) {
    app::refuse({.action = "preload " + (*folder / kLibrary).string(),
                 .cause = "the loader takes no path with a colon or a semicolon",
                 .remedy = "move it to another folder"});
  }
  // LD_PRELOAD is split at blanks too.
  const bool has_blank = folder->string().find(' ') != std::string::npos;
  if (has_blank) add_to("LD_LIBRARY_PATH", ':', *folder);
  add_to("LD_PRELOAD", ':', has_blank ? fs::path(kLibrary) : *folder / kLibrary);
}

app::Exit start(std::span<char*> argv) {
  const Words words = split(argv);
  Config config;
  app::CommandLine line("manaq-run", "Runs a libibverbs or librdmacm program on manaq.", config);
  line.footer(
      "After the options come the program and its arguments:\n"
      "  manaq-run --pair-end 0 rping -s -C 3 -v &\n"
      "  manaq-run --pair-end 1 rping -c -C 3 -a 192.0.2.1");
  line.section("Running");
  line.option({"--pair-end", "0|1", "Be 192.0.2.1 or .2 on the local link (default: a free one)"},
              [&](const std::string& end) {
                if (end != "0" && end != "1") throw app::BadValue("it is neither 0 nor 1");
                if (config.device.addresses != DeviceConfig{}.addresses)
                  throw app::BadValue("device.addresses is set too; give one of the two");
              });
  line.option({"--counters", "FILE", "At its exit, each process appends its counters as JSON"},
              [](const std::string&) {});
  if (!line.parse(words.ours)) return app::Exit::success;
  if (words.program.empty()) {
    app::refuse({.action = "read the command line",
                 .cause = "it names no program",
                 .remedy = "see `manaq-run --help`"});
  }

  pass_on(words.options);
  preload();
  for (const auto& [name, value] : kMiddlewareDefaults) setenv(name, value, /*replace=*/0);
  execvp(words.program.front(), words.program.data());  // argv ends with a null
  app::refuse({.action = fmt::format("run {}", words.program.front()),
               .cause = std::generic_category().message(errno)});
}

}  // namespace
}  // namespace manaq::run

int main(int argc, char** argv) {
  return manaq::app::run_program(
      "manaq-run", [&] { return manaq::run::start({argv, static_cast<std::size_t>(argc)}); });
}
