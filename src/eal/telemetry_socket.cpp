#include "eal/telemetry_socket.hpp"

#include <fcntl.h>
#include <rte_eal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <tuple>

#include "base/fail.hpp"
#include "base/folder_lock.hpp"
#include "base/kernel_files.hpp"
#include "base/log.hpp"
#include "base/process_descriptor.hpp"
#include "base/socket.hpp"
#include "base/unix_socket.hpp"
#include "eal/child_telemetry.hpp"
#include "eal/per_process.hpp"

namespace manaq::eal {
namespace {

constexpr std::string_view kSocketName = "dpdk_telemetry.v2";
constexpr unsigned kMostInstances = 10'000;

struct OwnSocket {
  bool is_settled = false;
  ProcessDescriptor listener;  // DPDK's, which a child must not keep from closing
  ProcessDescriptor file;
  std::string published;
  std::optional<ChildTelemetry> server;
};

// A forked child inherits these.
constinit std::atomic<pid_t> eal_process = 0;
std::string& socket_folder() {
  static auto* const kFolder = new std::string;  // NOLINT(*-owning-memory, *-non-const-global-*)
  return *kFolder;
}

// A live socket refuses a datagram socket for its type, and its process never hears of that.
bool is_free(const std::string& path) {
  const int refusal = connect_to(unix_socket(SOCK_DGRAM), path);
  return refusal == ENOENT || refusal == ECONNREFUSED;
}

// Unless the name has gone to another process, as after a cleaning of /tmp.
void remove_published() {
  const auto& own = per_process<OwnSocket>();
  struct stat held{};
  struct stat named{};
  if (fstat(own.file.get(), &held) == 0 && lstat(own.published.c_str(), &named) == 0 &&
      held.st_ino == named.st_ino) {
    unlink(own.published.c_str());
  }
}

void hold_file(OwnSocket& own, const std::string& path) {
  own.file = ProcessDescriptor([&] { return Descriptor(open(path.c_str(), O_PATH | O_CLOEXEC)); });
  if (!own.file || chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0) fail_with_errno("open " + path);
}

void publish(OwnSocket& own, const std::string& path, const std::string& folder) {
  hold_file(own, path);
  const ProcessDescriptor lock(
      [&] { return Descriptor(open(folder.c_str(), O_RDONLY | O_CLOEXEC)); });
  lock_folder_within(lock.get(), std::chrono::seconds(2));
  for (unsigned instance = 0; instance < kMostInstances; ++instance) {
    std::string name = fmt::format("{}/{}", folder, kSocketName);
    if (instance != 0) name += fmt::format(":{}", instance);
    if (!is_free(name)) continue;
    if (rename(path.c_str(), name.c_str()) != 0) fail_with_errno("make " + name);
    own.published = std::move(name);
    std::atexit(remove_published);
    return;
  }
}

// DPDK does not say which name it has given its socket.
std::optional<std::string> take_over_listener(OwnSocket& own) {
  for (const std::string& name : names_in("/proc/self/fd")) {
    const int number = std::stoi(name);
    sockaddr_un address{};
    socklen_t bytes = sizeof address - 1;
    if (getsockname(number, reinterpret_cast<sockaddr*>(&address), &bytes) != 0 ||
        address.sun_family != AF_UNIX || get_option(number, SOL_SOCKET, SO_ACCEPTCONN) == 0 ||
        !std::filesystem::path(address.sun_path).filename().string().starts_with(kSocketName) ||
        get_option<ucred>(number, SOL_SOCKET, SO_PEERCRED).pid != getpid()) {
      continue;
    }
    fcntl(number, F_SETFD, FD_CLOEXEC);
    own.listener = ProcessDescriptor([&] { return Descriptor(number); });
    return address.sun_path;
  }
  return std::nullopt;
}

void serve_in_child(OwnSocket& own) {
  // Not a name that DPDK's client lists, and no longer than those.
  const std::string path = fmt::format("{}/.{}", socket_folder(), getpid());
  ProcessDescriptor listener([] { return unix_socket(SOCK_SEQPACKET); });
  unlink(path.c_str());
  errno = bind_to(listener.descriptor(), path);
  if (errno != 0) fail_with_errno("make " + path);
  publish(own, path, socket_folder());
  own.server.emplace(std::move(listener));
}

template <class Step>
void settle_once(const Step& step) {
  auto& own = per_process<OwnSocket>();
  if (std::exchange(own.is_settled, true)) return;
  pid_t none = 0;
  eal_process.compare_exchange_strong(none, getpid());
  try {
    step(own);
  } catch (const Error& error) {
    log::info("manaq-cli may be unable to attach: {}", error.what());
  }
}

}  // namespace

void publish_telemetry_socket(const std::string& folder) {
  settle_once([&](OwnSocket& own) {
    socket_folder() = folder;
    std::ignore = take_over_listener(own);
    publish(own, fmt::format("{}/{}", rte_eal_get_runtime_dir(), kSocketName), folder);
  });
}

void hold_telemetry_socket() {
  settle_once([](OwnSocket& own) {
    if (is_forked_child()) {
      if (!socket_folder().empty()) serve_in_child(own);
    } else if (const std::optional<std::string> path = take_over_listener(own)) {
      socket_folder() = std::filesystem::path(*path).parent_path();
      hold_file(own, *path);
    }
  });
}

bool is_forked_child() noexcept {
  const pid_t starter = eal_process;
  return starter != 0 && starter != getpid();
}

}  // namespace manaq::eal
