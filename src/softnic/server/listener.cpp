#include "softnic/server/listener.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/fail.hpp"
#include "base/folder_lock.hpp"
#include "base/unix_socket.hpp"
#include "softnic/server/own_file.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

// Two servers that find one stale file must take turns, or the second would remove the first's new
// socket.
Descriptor lock_folder_of(const std::string& path) {
  const std::string name = path.substr(0, path.rfind('/') + 1) + ".";
  Descriptor folder(open(name.c_str(), O_RDONLY | O_CLOEXEC));
  lock_folder_within(folder.get(), 1s);
  return folder;
}

void make_way(const std::string& path, const std::string& action) {
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return;
  if (!S_ISSOCK(file.st_mode)) {
    fail_invalid({.action = action,
                  .cause = "it exists, and is not a socket",
                  .remedy = "choose another path"});
  }
  // A live server is not disturbed by a call of the wrong type.
  if (connect_to(unix_socket(SOCK_DGRAM), path) != ECONNREFUSED) {
    throw Error(std::errc::address_in_use, {.action = action,
                                            .cause = "another server has it",
                                            .remedy = "stop that server, or choose another path"});
  }
  if (unlink(path.c_str()) != 0) fail_with_errno(action, "remove the old socket");
}

}  // namespace

Listener::Listener(std::string path) : path_(std::move(path)), socket_(unix_socket(SOCK_STREAM)) {
  const std::string action = fmt::format("listen on {}", path_);
  const Descriptor lock = lock_folder_of(path_);
  make_way(path_, action);
  // The file is made with the socket's mode.
  if (fchmod(get(), S_IRUSR | S_IWUSR) != 0) fail_with_errno(action);
  errno = bind_to(socket_, path_);
  if (errno != 0) fail_with_errno(action, "choose a path in a folder that you can write to");
  if (lstat(path_.c_str(), &file_) != 0 || listen(get(), SOMAXCONN) != 0) fail_with_errno(action);
}

Listener::~Listener() { remove_own_file(path_, file_); }

Descriptor Listener::accept() const {
  Descriptor caller(accept4(get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!caller && (errno == EAGAIN || errno == ECONNABORTED)) return caller;
  if (!caller) fail_with_errno("accept a client", "raise the limit with `ulimit -n`");
  if (const uid_t user = peer_of(caller).uid; user != geteuid()) {
    throw Error(
        std::errc::permission_denied,
        {.action = "accept a client",
         .cause = fmt::format("it runs as user {}, and the server as {}", user, geteuid())});
  }
  return caller;
}

}  // namespace manaq::softnic
