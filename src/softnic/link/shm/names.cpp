#include "softnic/link/shm/names.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <utility>

#include "base/backoff.hpp"
#include "base/fail.hpp"
#include "base/folder_lock.hpp"
#include "base/unix_socket.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

// With the user, the VLAN and an IPv6 address, a name must fit in 107 bytes.
constexpr std::size_t kLongestPlainName = 32;
constexpr Backoff::Schedule kWaitForOther{.spin = {}, .shortest = 50us, .longest = 5ms};

// A live listener answers a socket of the wrong type with EPROTOTYPE, and never hears of it.
bool is_stale_socket(const std::string& file) {
  struct stat status{};
  return lstat(file.c_str(), &status) == 0 && S_ISSOCK(status.st_mode) &&
         connect_to(unix_socket(SOCK_DGRAM), file) == ECONNREFUSED;
}

Descriptor open_folder(const std::string& path) {
  const auto open_it = [&] {
    mkdir(path.c_str(), S_IRWXU);
    return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  };
  Descriptor folder = open_it();
  if (!folder && errno == ENOTDIR) {
    if (is_stale_socket(path)) unlink(path.c_str());
    folder = open_it();
  }
  if (!folder) fail_with_errno("keep the local link's sockets in " + path, "check port.socket");
  return folder;
}

}  // namespace

Names::Held::Held(ProcessSocket socket, std::string file) noexcept
    : socket_(std::move(socket)), file_(std::move(file)), process_(getpid()) {}

Names::Held::~Held() {
  if (!file_.empty() && getpid() == process_) unlink(file_.c_str());
}

// Stations of different VLANs do not meet, so each has a link of its own.
Names::Names(const PortConfig& config) : link_(config.socket) {
  if (link_.find('/') != std::string::npos) {
    folder_ = open_folder(link_);
    // By way of the descriptor, the folder's path may have any length.
    prefix_ = fmt::format("/proc/self/fd/{}/{}-{}-", folder_.get(), geteuid(), config.vlan);
    return;
  }
  const std::string name = link_.size() <= kLongestPlainName
                               ? link_
                               : fmt::format("{:x}", std::hash<std::string>{}(link_));
  prefix_ = '\0' + fmt::format("manaq/{}/{}/{}/", geteuid(), name, config.vlan);
}

// Of two that find the same stale file, the second must not remove the first's new one.
Descriptor Names::lock_folder() const noexcept {
  Descriptor lock(openat(folder_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock) lock_folder_within(lock.get(), 1s);
  return lock;
}

std::unique_ptr<Names::Held> Names::take(std::string_view name) const {
  const std::string path = prefix_ + std::string(name);
  const Descriptor lock = folder_ ? lock_folder() : Descriptor();
  if (folder_ && is_stale_socket(path)) unlink(path.c_str());
  ProcessSocket socket = ProcessSocket::open();
  // A file is made with the socket's mode. An abstract name has none, so the ends check each other.
  fchmod(socket.get(), S_IRUSR | S_IWUSR);
  errno = bind_to(socket.descriptor(), path);
  if (errno == EADDRINUSE) return nullptr;
  if (errno != 0 || listen(socket.get(), SOMAXCONN) != 0)
    fail_with_errno("join the local link " + link_, "check port.socket");
  return std::make_unique<Held>(std::move(socket), folder_ ? path : std::string());
}

Names::Call Names::call(std::string_view name) const {
  ProcessSocket socket = ProcessSocket::open();
  const int error = connect_to(socket.descriptor(), prefix_ + std::string(name));
  if (error != 0) return {error == EAGAIN ? Call::Answer::busy : Call::Answer::nobody};
  const ucred holder = peer_of(socket.descriptor());
  if (holder.uid != geteuid()) return {Call::Answer::nobody};
  return {Call::Answer::connected, std::move(socket), holder.pid};
}

Names::Call Names::call_holder(std::string_view name) const {
  for (const Backoff backoff(kWaitForOther);;) {
    Call made = call(name);
    if (made.answer != Call::Answer::nobody || !backoff.sleep_within(20ms)) return made;
  }
}

}  // namespace manaq::softnic
