#include "cli/attach/telemetry_socket.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "common/program.hpp"

namespace manaq::cli {
namespace {

using app::Descriptor;
using Path = std::filesystem::path;

// The `place`th word after "KEY:" in the process's status. Empty if there is no such process.
std::string status_word(pid_t pid, const std::string& key, unsigned place = 1) {
  std::ifstream file(fmt::format("/proc/{}/status", pid));
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key + ':')) continue;
    std::istringstream words(line);
    std::string word;
    for (unsigned i = 0; i <= place; ++i) words >> word;
    return word;
  }
  return {};
}

// Entries may vanish meanwhile.
std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

bool has_socket_name(const Path& path) {
  return path.filename().string().starts_with("dpdk_telemetry.v2");
}

// None unless it is a socket of this user's.
Descriptor open_socket_file(const Path& path) {
  Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat status{};
  const bool fits =
      fstat(file.get(), &status) == 0 && S_ISSOCK(status.st_mode) && status.st_uid == geteuid();
  return fits ? std::move(file) : Descriptor();
}

// None, with `errno` set, if it fails.
Descriptor connect_to_file(const Descriptor& file) {
  Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format("/proc/self/fd/{}", file.get()).copy(address.sun_path, sizeof address.sun_path - 1);
  if (!connection ||
      connect(connection.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
    return connection;
  }
  const int failure = errno;
  connection = Descriptor();
  errno = failure;
  return connection;
}

pid_t listener_of(const Descriptor& connection) {
  ucred peer{};
  socklen_t bytes = sizeof peer;
  getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes);
  return peer.pid;
}

// The kernel hides the descriptors of a process that has capabilities or has changed its user. Its
// socket is then sought where DPDK's client would look.
Descriptor search_runtime_directories(pid_t pid) {
  const std::string own = fmt::format("manaq-{}/dpdk", geteuid());
  for (const char* parent : std::initializer_list<const char*>{
           secure_getenv("RUNTIME_DIRECTORY"), secure_getenv("XDG_RUNTIME_DIR"),
           getuid() == 0 ? "/var/run" : "/tmp"}) {
    if (parent == nullptr) continue;
    for (const Path& folder : {Path(parent) / "dpdk", Path(parent) / own}) {
      for (const Path& prefix : entries_of(folder)) {
        for (const Path& path : entries_of(prefix)) {
          Descriptor file = has_socket_name(path) ? open_socket_file(path) : Descriptor();
          if (file && listener_of(connect_to_file(file)) == pid) return file;
        }
      }
    }
  }
  return Descriptor();
}

// DPDK's thread quits at the first `accept` that fails.
bool lacks_descriptors(pid_t pid) {
  constexpr rlim_t kSpare = 4;
  rlimit limit{};
  return prlimit(pid, RLIMIT_NOFILE, nullptr, &limit) == 0 &&
         entries_of(fmt::format("/proc/{}/fd", pid)).size() + kSpare > limit.rlim_cur;
}

}  // namespace

// A manaq process keeps its socket's file open.
TelemetrySocket::TelemetrySocket(pid_t id) {
  const std::string action = fmt::format("attach to process {}", id);
  const std::string group = status_word(id, "Tgid");
  const std::string user = status_word(id, "Uid", 2);
  if (group.empty() || user.empty())
    throw Error(std::errc::no_such_process, {action, "there is no such process"});
  pid_ = std::stoi(group);

  const Path descriptors = fmt::format("/proc/{}/fd", pid_);
  bool is_hidden = access(descriptors.c_str(), R_OK) != 0;
  for (const Path& link : entries_of(descriptors)) {
    std::error_code error;
    if (has_socket_name(std::filesystem::read_symlink(link, error))) file_ = open_socket_file(link);
    if (file_) return;
    is_hidden |= error == std::errc::permission_denied;
  }
  if (is_hidden) file_ = search_runtime_directories(pid_);
  // The socket decides, since a process may have changed its user after making it.
  if (file_) return;
  if (user != std::to_string(geteuid())) {
    throw Error(
        std::errc::permission_denied,
        {.action = action,
         .cause = fmt::format("it belongs to user {}, and this is user {}", user, geteuid()),
         .remedy = fmt::format("run as that user, as with `sudo -u '#{}'`", user)});
  }
  throw Error(std::errc::no_such_device_or_address,
              {.action = action,
               .cause = is_hidden ? "its descriptors are hidden, and no telemetry socket of its is "
                                    "in this user's runtime directory"
                                  : "it offers no telemetry",
               .remedy = is_hidden ? "set RUNTIME_DIRECTORY as the process has it"
                                   : "name a process that has opened a manaq device, with neither "
                                     "eal.telemetry=off nor --no-telemetry"});
}

std::string TelemetrySocket::action() const { return fmt::format("ask process {}", pid_); }

Descriptor TelemetrySocket::connect() const {
  if (lacks_descriptors(pid_)) {
    throw Error(
        std::errc::too_many_files_open,
        {.action = action(),
         .cause = "it has no descriptor to spare, and a try would end its telemetry",
         .remedy = fmt::format("raise its limit, with `prlimit --pid {} --nofile=N:`", pid_)});
  }
  Descriptor connection = connect_to_file(file_);
  if (connection ? listener_of(connection) != pid_ : errno == ECONNREFUSED)
    throw Error(std::errc::no_such_process, {action(), "it has ended"});
  if (!connection && errno != EAGAIN) app::fail_system_call(action());
  return connection;
}

void TelemetrySocket::require_running() const {
  if (const std::string state = status_word(pid_, "State"); state != "T" && state != "t") return;
  throw Error(std::errc::resource_unavailable_try_again,
              {.action = action(),
               .cause = "a signal or a debugger has stopped it",
               .remedy = fmt::format("let it go on, as with `kill -CONT {}`", pid_)});
}

}  // namespace manaq::cli
