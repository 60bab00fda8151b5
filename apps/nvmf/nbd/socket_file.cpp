#include "nvmf/nbd/socket_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <filesystem>
#include <thread>
#include <utility>

#include "nvmf/nbd/system_error.hpp"

namespace manaq::nbd {
namespace {

std::string listening_on(const std::string& path) { return "listen on \"" + path + '"'; }

app::Descriptor new_socket(const std::string& path) {
  app::Descriptor made(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!made) throw system_error(listening_on(path));
  return made;
}

bool call_with_path(decltype(connect) call, const app::Descriptor& socket,
                    const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  constexpr std::size_t kLongest = sizeof address.sun_path - 1;
  if (path.empty() || path.size() > kLongest) {
    throw Error(
        std::errc::invalid_argument,
        {.action = listening_on(path),
         .cause = fmt::format("the path has {} bytes, not 1 to {}", path.size(), kLongest)});
  }
  path.copy(&address.sun_path[0], kLongest);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

// So that of two servers which start together, neither takes the other's socket for a stale one.
// Anyone who can read the folder can hold this lock, so the wait for it is short.
app::Descriptor lock_folder_of(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).remove_filename() / ".";
  app::Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int tries = 0; tries < 100; ++tries) {
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return lock;
}

void remove_if_stale(const std::string& path) {
  struct stat found = {};
  if (lstat(path.c_str(), &found) != 0) return;
  if (!S_ISSOCK(found.st_mode)) {
    throw Error(std::errc::invalid_argument, {.action = listening_on(path),
                                              .cause = "that exists, and is no socket",
                                              .remedy = "give another path"});
  }
  const app::Descriptor probe = new_socket(path);
  if (call_with_path(connect, probe, path) || errno == EAGAIN || errno == EPROTOTYPE) {
    throw Error(std::errc::address_in_use, {.action = listening_on(path),
                                            .cause = "another program listens there",
                                            .remedy = "stop it, or give another path"});
  }
  if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) throw system_error(listening_on(path));
}

}  // namespace

SocketFile::SocketFile(std::string path) : path_(std::move(path)), socket_(new_socket(path_)) {
  const app::Descriptor lock = lock_folder_of(path_);
  remove_if_stale(path_);
  // Linux gives the name the mode that the socket has when it is bound.
  if (fchmod(socket_.get(), S_IRUSR | S_IWUSR) != 0 || !call_with_path(bind, socket_, path_) ||
      listen(socket_.get(), SOMAXCONN) != 0 || lstat(path_.c_str(), &made_) != 0)
    throw system_error(listening_on(path_));
}

// It still listens, so no server has replaced it; but a user may have.
SocketFile::~SocketFile() {
  struct stat found = {};
  if (lstat(path_.c_str(), &found) == 0 && found.st_dev == made_.st_dev &&
      found.st_ino == made_.st_ino)
    unlink(path_.c_str());
}

}  // namespace manaq::nbd
