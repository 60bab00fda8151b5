#include "eal/eal.hpp"

#include <fmt/format.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>
#include <tuple>

#include "base/fail.hpp"
#include "base/immovable.hpp"
#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "base/shortage.hpp"
#include "base/signals_blocked.hpp"
#include "eal/eal_log.hpp"
#include "eal/telemetry.hpp"
#include "eal/telemetry_socket.hpp"

namespace manaq::eal {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t kMemoryMib = 256;
// Short of these the EAL panics, or goes on without its drivers. Of its threads, one takes
// interrupts and one telemetry.
constexpr Needs kEalNeeds{.descriptors = 10, .threads = 2};
// For `mkdtemp`.
constexpr std::string_view kOwnPrefix = "manaq-XXXXXX";

std::vector<std::uint32_t> allowed_cpus() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) fail_with_errno("read the CPU affinity");
  std::vector<std::uint32_t> cpus;
  for (std::uint32_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<std::uint32_t> main_lcore_cpus(std::optional<std::uint32_t> wanted) {
  auto allowed = allowed_cpus();
  if (!wanted) return allowed;
  if (!std::ranges::binary_search(allowed, *wanted)) {
    fail_invalid({.action = fmt::format("run on CPU {}", *wanted),
                  .cause = fmt::format("this thread may use only CPU {}", fmt::join(allowed, ", ")),
                  .remedy = "set eal.cpu to one of those, or leave it out"});
  }
  return {*wanted};
}

std::string usual_runtime_directory() {
  const char* named = secure_getenv("RUNTIME_DIRECTORY");
  if (named == nullptr) named = getuid() == 0 ? "/var/run" : secure_getenv("XDG_RUNTIME_DIR");
  return named != nullptr ? named : "/tmp";
}

bool make_own_directory(const std::string& path) {
  mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         access((path + "/.").c_str(), W_OK | X_OK) == 0;
}

// The EAL does not start if it cannot make its telemetry socket, so this makes the socket's
// directory first. Returns the parent of dpdk/PREFIX: where DPDK and its client look, unless
// another user was there first.
std::optional<std::string> make_room_for_telemetry(const std::string& prefix) {
  if (prefix.empty()) return std::nullopt;
  const auto has_room = [&](const std::string& parent) {
    const std::string directory = fmt::format("{}/dpdk/{}", parent, prefix);
    const std::size_t longest =
        directory.size() + std::max(prefix.size(), kOwnPrefix.size()) - prefix.size();
    return longest + sizeof "/dpdk_telemetry.v2:9999" <= sizeof sockaddr_un::sun_path &&
           make_own_directory(parent + "/dpdk") && make_own_directory(directory);
  };
  std::string usual = usual_runtime_directory();
  if (has_room(usual)) return usual;
  std::string own = fmt::format("{}/manaq-{}", usual, geteuid());
  if (make_own_directory(own) && has_room(own)) {
    log::info("dpdk-telemetry.py needs RUNTIME_DIRECTORY={} to find this program", own);
    return own;
  }
  rmdir(own.c_str());
  log::info("there is no telemetry, because no socket can be made in {}/dpdk/{}", usual, prefix);
  return std::nullopt;
}

// A new, empty directory in PARENT/dpdk. In one that it shares with other processes, DPDK can take
// a socket that is just being made for a dead one, and waits for ever on one whose process is
// stopped.
std::optional<std::string> make_own_prefix(const std::string& parent) {
  std::string path = fmt::format("{}/dpdk/{}", parent, kOwnPrefix);
  if (mkdtemp(path.data()) == nullptr) return std::nullopt;
  return path.substr(path.rfind('/') + 1);
}

// The EAL takes its directory only from the environment.
// NOLINTBEGIN(concurrency-mt-unsafe): the EAL's drivers set variables too
class RuntimeDirectory : Immovable {
 public:
  explicit RuntimeDirectory(const std::string& parent) {
    if (const char* value = getenv(kVariable)) previous_ = value;
    setenv(kVariable, parent.c_str(), 1);
  }
  ~RuntimeDirectory() {
    previous_ ? setenv(kVariable, previous_->c_str(), 1) : unsetenv(kVariable);
  }

 private:
  static constexpr const char* kVariable = "RUNTIME_DIRECTORY";
  std::optional<std::string> previous_;
};
// NOLINTEND(concurrency-mt-unsafe)

// These need no privilege. With no prefix there is no telemetry.
Words automatic_arguments(const EalConfig& config, const std::optional<std::string>& prefix) {
  return {"--no-huge",
          fmt::format("-m{}", kMemoryMib),
          "--iova-mode=va",
          "--no-pci",
          "--no-shconf",
          prefix ? "--telemetry" : "--no-telemetry",
          "--file-prefix=" + prefix.value_or(fmt::format("manaq-{}", getpid())),
          fmt::format("--lcores=0@({})", fmt::join(main_lcore_cpus(config.cpu), ","))};
}

// The EAL makes PARENT/dpdk/PREFIX even if it has nothing to put there. rmdir spares what is in
// use.
void remove_runtime_directory() {
  const std::string directory = rte_eal_get_runtime_dir();
  if (rmdir(directory.c_str()) == 0) rmdir(directory.substr(0, directory.rfind('/')).c_str());
}

// Returns 0 or an errno.
int initialize(const Words& arguments) {
  // The EAL may reorder argv, and does not promise to copy it.
  static Words words;
  static std::vector<char*> argv;
  words = arguments;
  words.insert(words.begin(), program_invocation_short_name);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  // The EAL's threads inherit the mask, so a telemetry client that hangs up cannot end the process.
  const SignalsBlocked blocked(SIGPIPE);
  // If `ulimit -f` is too low for the memfd, the EAL takes anonymous memory.
  const FileSizeSignalDropped dropped;
  rte_errno = 0;
  if (rte_eal_init(static_cast<int>(words.size()), argv.data()) >= 0) return 0;
  return rte_errno != 0 ? rte_errno : EIO;
}

// The first is what the EAL says if there are none or they are not mounted, the second if too few.
bool lacks_hugepages(const Words& arguments, std::string_view complaints) {
  const auto says = [&](std::string_view text) {
    return complaints.find(text) != std::string_view::npos;
  };
  return std::ranges::count(arguments, "--no-huge") == 0 &&
         (says("Cannot get hugepage information") || says("Cannot init memory"));
}

Error explain_failure(const EalConfig& config, int number, const std::vector<LogLine>& lines) {
  Words complaints;
  for (const LogLine& line : lines) {
    if (line.level == LogLevel::error) complaints.push_back(line.text);
  }
  if (complaints.empty()) complaints.emplace_back(rte_strerror(number));
  const std::string cause = fmt::format("{}", fmt::join(complaints, "; "));
  const Needs needs{.descriptors = 1, .threads = 1, .address_bytes = kMemoryMib << 20};
  if (std::optional<Error> shortage = find_shortage("start DPDK", needs)) return *shortage;
  if (config.args.empty()) {
    return {std::errc{number},
            {.action = "start DPDK",
             .cause = cause,
             .remedy = "give EAL arguments of your own in eal.args"}};
  }
  return {std::errc{number},
          {.action = fmt::format("start DPDK with `{}`", fmt::join(config.args, " ")),
           .cause = cause,
           .remedy = lacks_hugepages(config.args, cause)
                         ? "add --no-huge to the EAL arguments, since manaq needs no hugepages; "
                           "or, as root, run `echo 128 > /proc/sys/vm/nr_hugepages; "
                           "mkdir -p /dev/hugepages; mount -t hugetlbfs none /dev/hugepages`"
                         : "correct the EAL arguments, or give none: manaq then picks some that "
                           "need no root and no hugepages"}};
}

std::optional<Error> try_to_start(const EalConfig& config) {
  require_room("start DPDK", kEalNeeds);
  const bool automatic = config.args.empty();
  const auto telemetry = automatic ? make_room_for_telemetry(config.telemetry) : std::nullopt;
  std::optional<RuntimeDirectory> moved;
  if (telemetry && *telemetry != usual_runtime_directory()) moved.emplace(*telemetry);
  const auto prefix = telemetry ? make_own_prefix(*telemetry) : std::nullopt;
  const ScopeExit remove_own_prefix([&] {
    std::error_code ignored;
    if (prefix)
      std::filesystem::remove_all(fmt::format("{}/dpdk/{}", *telemetry, *prefix), ignored);
  });
  const Words arguments = automatic ? automatic_arguments(config, prefix) : config.args;
  log::debug("starting DPDK with `{}`", fmt::join(arguments, " "));

  hold_dpdk_log();
  const int number = initialize(arguments);
  const std::vector<LogLine> lines = release_dpdk_log();
  if (automatic && !prefix) remove_runtime_directory();
  if (number != 0) return explain_failure(config, number, lines);
  if (prefix) publish_telemetry_socket(fmt::format("{}/dpdk/{}", *telemetry, config.telemetry));

  // If our own arguments work, DPDK's complaints are of things that we do not use, such as a
  // runtime directory or VFIO.
  const LogLevel ceiling = automatic ? LogLevel::info : LogLevel::error;
  for (const LogLine& line : lines) log::write(std::min(line.level, ceiling), line.text);
  return std::nullopt;
}

}  // namespace

const std::vector<std::uint32_t>& process_cpus() {
  static const std::vector<std::uint32_t> kCpus = allowed_cpus();
  return kCpus;
}

void start_eal(const EalConfig& config) {
  std::ignore = process_cpus();
  static std::mutex mutex;
  static std::optional<Error> failure;
  static std::once_flag registered;
  const std::scoped_lock lock(mutex);
  std::call_once(registered, Telemetry::register_commands);
  // There are no lcores before rte_eal_init.
  if (!failure && rte_lcore_count() == 0) failure = try_to_start(config);
  if (failure) throw Error(*failure);
  hold_telemetry_socket();
}

}  // namespace manaq::eal
