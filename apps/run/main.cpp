// manaq-run: starts a program with the verbs library preloaded, and the options in its environment.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "common/command_line.hpp"
#include "common/program.hpp"
#include "common/values.hpp"
#include "run/reach.hpp"

namespace manaq::run {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibrary = "libmanaq-verbs.so";
constexpr const char* kSuppressions = "libmanaq-verbs.supp";

// Middleware would pick shared memory or TCP, and queues deeper than real adapters have.
void prepare_middleware(const Config& config) {
  const auto suggest = [](const char* name, const char* value) { setenv(name, value, 0); };
  suggest("OMPI_MCA_pml", "ucx");
  suggest("OMPI_MCA_osc", "ucx");
  suggest("OMPI_MCA_pml_ucx_tls", "any");
  suggest("OMPI_MCA_pml_ucx_devices", "any");
  if (std::getenv("UCX_TLS") == nullptr) {
    // With no UD, peers must meet over TCP.
    suggest("UCX_TLS", config.device.name.starts_with("kernel") ? "rc_verbs,tcp:aux,self"
                                                                : "rc_verbs,ud_verbs,self");
    // A strong one reads with a key that only mlx5 has, and one QP for each peer needs none.
    suggest("UCX_FENCE_MODE", "weak");
  }
  suggest("UCX_UD_VERBS_RX_QUEUE_LEN", "1024");
  suggest("UCX_IB_ROCE_REACHABILITY_MODE", "all");  // the kernel has no route to the local link
  suggest("UCX_WARN_UNUSED_ENV_VARS", "n");         // not every UCX uses all of these
}

struct Words {
  std::vector<const char*> ours;
  std::span<char*> program;
};

// The first word that is neither an option nor an option's value is the program.
Words split(std::span<char*> argv) {
  constexpr std::array<std::string_view, 4> kFlags{"-h", "--help", "--version", "--print-config"};
  Words words{.ours = {argv.front()}, .program = argv.subspan(1)};
  for (bool is_value = false;
       !words.program.empty() && (is_value || words.program.front()[0] == '-');) {
    const std::string_view word = words.program.front();
    words.program = words.program.subspan(1);
    if (!is_value && word == "--") break;
    words.ours.push_back(word.data());  // NOLINT(*-stringview-data-usage): it is all of an argument
    is_value = !is_value && word.find('=') == std::string_view::npos &&
               std::ranges::count(kFlags, word) == 0;
  }
  return words;
}

void add_to(const char* variable, const std::string& value) {
  const char* before = std::getenv(variable);
  const bool is_first = before == nullptr || *before == '\0';
  setenv(variable, (is_first ? value : std::string(before) + ':' + value).c_str(), 1);
}

// Linux takes 128 KiB in one variable. Each part is a configuration file of its own.
void pass_on(const Config& config) {
  constexpr std::size_t kPartBytes = 64 << 10;
  std::vector<std::string> parts(1);
  std::istringstream lines(config.to_toml());
  for (std::string line, table; std::getline(lines, line);) {
    const bool starts_table = line.starts_with('[');
    if (starts_table) table = line + '\n';
    if (parts.back().size() + line.size() > kPartBytes) parts.push_back(starts_table ? "" : table);
    parts.back() += line + '\n';
  }
  setenv("MANAQ_RUN_CONFIG", parts.front().c_str(), 1);
  const auto name_of = [](std::size_t i) { return fmt::format("MANAQ_RUN_CONFIG_{}", i + 1); };
  for (std::size_t i = 1; i < parts.size(); ++i) setenv(name_of(i).c_str(), parts[i].c_str(), 1);
  // An outer manaq-run may have left more.
  for (std::size_t i = parts.size(); std::getenv(name_of(i).c_str()) != nullptr; ++i)
    unsetenv(name_of(i).c_str());
}

// Returns the library's folder.
fs::path preload() {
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
  if (has_blank) add_to("LD_LIBRARY_PATH", *folder);
  add_to("LD_PRELOAD", has_blank ? fs::path(kLibrary) : *folder / kLibrary);
  return *folder;
}

// Of two settings the later holds, so the user's stay in force.
void put_first(const char* variable, const std::string& option, char separator) {
  const char* set = std::getenv(variable);
  const std::string before = set != nullptr ? set : "";
  if (before.find(option) != std::string::npos) return;  // an outer manaq-run has put it there
  setenv(variable, (before.empty() ? option : option + separator + before).c_str(), 1);
}

// The library's sanitizer_options.cpp and its suppressions give the reasons.
void prepare_checkers(const fs::path& folder) {
  put_first("ASAN_OPTIONS", "verify_asan_link_order=0", ':');
  put_first("TSAN_OPTIONS", "die_after_fork=0", ':');
  // valgrind splits the variable at blanks, and does not start if the file is missing.
  const std::string suppressions = folder / kSuppressions;
  if (suppressions.find_first_of(" \t\n") == std::string::npos && fs::exists(suppressions))
    put_first("VALGRIND_OPTS", "--suppressions=" + suppressions, ' ');
}

// It runs all the same, since it may start programs that can be reached.
void warn_if_out_of_reach(const std::string& program) {
  if (const std::optional<std::string> cause = why_out_of_reach(program)) {
    std::fprintf(stderr, "manaq-run: %s, so it cannot load %s and will not find manaq0\n",
                 cause->c_str(), kLibrary);
  }
}

app::Exit start(std::span<char*> argv) {
  const Words words = split(argv);
  Config config;
  app::CommandLine line("manaq-run", "Runs a libibverbs or librdmacm program on manaq.", config);
  line.footer(
      "After the options come the program and its arguments:\n"
      "  manaq-run rping -s -C 3 -v &\n"
      "  manaq-run rping -c -C 3 -a 127.0.0.1");
  line.section("Running");
  line.option({"--pair-end", "0|1", "Be 192.0.2.1 or .2 on the local link (default: a free one)"},
              [&](const std::string& end) {
                if (end != "0" && end != "1") throw app::BadValue("it is neither 0 nor 1");
                if (config.device.addresses != DeviceConfig{}.addresses)
                  throw app::BadValue("device.addresses is set too; give one of the two");
                setenv("MANAQ_RUN_PAIR_END", end.c_str(), 1);
              });
  line.option({"--counters", "FILE", "At its exit, each process appends its counters as JSON"},
              [](const std::string& path) {
                const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
                if (file < 0) throw app::BadValue("it cannot be written");
                close(file);
                setenv("MANAQ_RUN_COUNTERS", fs::absolute(path).c_str(), 1);
              });
  if (!line.parse(words.ours)) return app::Exit::success;
  if (words.program.empty()) {
    app::refuse({.action = "read the command line",
                 .cause = "it names no program",
                 .remedy = "see `manaq-run --help`"});
  }

  pass_on(config);
  prepare_checkers(preload());
  warn_if_out_of_reach(words.program.front());
  prepare_middleware(config);
  execvp(words.program.front(), words.program.data());  // argv ends with a null
  const int error = errno;
  app::refuse({.action = fmt::format("run {}", words.program.front()),
               .cause = std::generic_category().message(error),
               .remedy = error == E2BIG ? "the settings travel in the environment, which may take "
                                          "a quarter of `ulimit -s`; raise that"
                                        : ""});
}

}  // namespace
}  // namespace manaq::run

int main(int argc, char** argv) {
  return manaq::app::run_program(
      "manaq-run", [&] { return manaq::run::start({argv, static_cast<std::size_t>(argc)}); });
}
