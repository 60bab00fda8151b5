#include "softnic/link/shm/connection.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <string>

#include "base/fail.hpp"
#include "base/unix_socket.hpp"
#include "softnic/link/shm/messages.hpp"

namespace manaq::softnic::shm {
namespace {

// Of the 208 KiB that a socket has by default.
constexpr int kMostBytesOfFrames = 160 << 10;

// With any other error the peer has gone, which its socket is about to show.
bool may_go_later(int error) noexcept {
  return error != 0 && error != EPIPE && error != ECONNRESET;
}

}  // namespace

void Connection::send(std::span<const std::byte> message, std::span<const int> files) {
  if (unsent.empty() && !may_go_later(shm::send(socket.get(), message, files))) return;
  Unsent kept{{message.begin(), message.end()}, {}};
  for (const int file : files) {
    if (!kept.files.emplace_back(fcntl(file, F_DUPFD_CLOEXEC, 0)))
      fail_with_errno("keep a message for a process of the local link");
  }
  unsent.push_back(std::move(kept));
}

bool Connection::flush() noexcept {
  for (; !unsent.empty(); unsent.pop_front()) {
    const Unsent& first = unsent.front();
    std::array<int, 2> files{};
    std::ranges::transform(first.files, files.begin(), &Descriptor::get);
    if (may_go_later(shm::send(socket.get(), first.bytes, {files.data(), first.files.size()})))
      return false;
  }
  return true;
}

bool Connection::send_frame(std::span<const std::byte> frame) const noexcept {
  int queued = 0;
  return unsent.empty() && ioctl(socket.get(), SIOCOUTQ, &queued) == 0 &&
         queued < kMostBytesOfFrames &&
         shm::send(socket.get(), bytes_of(Type::frame), {}, frame) == 0;
}

bool Connection::is_stopped() const {
  std::ifstream status(fmt::format("/proc/{}/status", peer_of(socket.descriptor()).pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:\tT") || line.starts_with("State:\tt")) return true;
  }
  return false;
}

}  // namespace manaq::softnic::shm
