#pragma once

#include <endian.h>
#include <sys/socket.h>

#include <array>
#include <map>
#include <stdexcept>
#include <string>

#include "nvmf/host/host_rig.hpp"
#include "nvmf/nbd/server.hpp"

namespace manaq::test {

// The tests spell the protocol's numbers themselves.
inline constexpr std::uint16_t kRead = 0;
inline constexpr std::uint16_t kWrite = 1;
inline constexpr std::uint16_t kDisconnect = 2;
inline constexpr std::uint16_t kFlush = 3;
inline constexpr std::uint16_t kTrim = 4;
inline constexpr std::uint16_t kZeroes = 6;
inline constexpr std::uint16_t kWithFua = 1;

template <std::size_t Bytes>
std::string big(std::uint64_t value) {
  value = htobe64(value);
  return std::string(reinterpret_cast<const char*>(&value), sizeof value).substr(8 - Bytes);
}

inline std::uint64_t number_in(std::string_view bytes) {
  std::uint64_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<unsigned char>(byte);
  return value;
}

// A front end on host 1.
struct NbdRig : HostRig {
  void open(const nbd::DiskOptions& options = {.flush_after = 24h}) {
    disk = nbd::Disk::open(a(), host(), 1, options);
    server.emplace(disk);
  }
  [[nodiscard]] bool serve_until(const std::function<bool()>& done, Time limit = 60s) {
    return run_until([&] { return !server->poll() && done(); }, limit);
  }
  void serve_for(Time time) {
    std::ignore = serve_until([] { return false; }, time);
  }

  std::shared_ptr<nbd::Disk> disk;
  std::optional<nbd::Server> server;
};

// A client that sends whatever the test says, and reads only when it is asked to.
class RawClient {
 public:
  struct Reply {
    std::uint64_t error = 0;
    std::string data;
  };

  explicit RawClient(NbdRig& rig, bool negotiates = true) : rig_(rig) {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data());
    socket_ = app::Descriptor(ends[0]);
    rig.server->admit(app::Descriptor(ends[1]));
    if (!negotiates) return;
    greet();
    send_option(1, "");
    size = number_in(take(8));
    flags = number_in(take(2));
  }

  void greet(std::uint32_t client_flags = 3) {
    EXPECT_EQ(take(18), "NBDMAGICIHAVEOPT" + big<2>(3));
    send(big<4>(client_flags));
  }
  void send_option(std::uint32_t option, const std::string& data) {
    send("IHAVEOPT" + big<4>(option) + big<4>(data.size()) + data);
  }
  // Returns its cookie.
  std::uint64_t post(std::uint16_t command, std::uint64_t offset = 0, std::uint64_t length = 0,
                     const std::string& data = "", std::uint16_t request_flags = 0) {
    send(big<4>(0x25609513) + big<2>(request_flags) + big<2>(command) + big<8>(++cookie_) +
         big<8>(offset) + big<4>(length) + data);
    lengths_[cookie_] = command == kRead ? length : 0;
    return cookie_;
  }
  Reply await(std::uint64_t cookie) {
    while (!replies_.contains(cookie)) {
      if (take(4) != big<4>(0x67446698)) throw std::runtime_error("that is no reply");
      const std::uint64_t error = number_in(take(4));
      const std::uint64_t answered = number_in(take(8));
      replies_[answered] = {error, take(error == 0 ? lengths_.at(answered) : 0)};
    }
    return std::move(replies_.extract(cookie).mapped());
  }
  std::uint64_t error_of(std::uint16_t command, std::uint64_t offset = 0, std::uint64_t length = 0,
                         const std::string& data = "", std::uint16_t request_flags = 0) {
    return await(post(command, offset, length, data, request_flags)).error;
  }
  std::string read(std::uint64_t offset, std::uint64_t length) {
    return await(post(kRead, offset, length)).data;
  }
  void write(std::uint64_t offset, const std::string& data, std::uint16_t request_flags = 0) {
    EXPECT_EQ(error_of(kWrite, offset, data.size(), data, request_flags), 0);
  }

  // What the socket has no room for goes later.
  void send(const std::string& bytes) {
    unsent_ += bytes;
    push();
  }
  // Less if the server hangs up.
  std::string take(std::size_t bytes) {
    std::string text(bytes, '\0');
    std::size_t done = 0;
    EXPECT_TRUE(rig_.serve_until([&] {
      push();
      const ssize_t got = done == bytes ? 0 : recv(socket_.get(), &text[done], bytes - done, 0);
      done += std::max<ssize_t>(got, 0);
      return done == bytes || got == 0 || (got < 0 && errno != EAGAIN);
    }));
    return text.substr(0, done);
  }
  [[nodiscard]] bool is_dropped() { return take(1).empty(); }
  void hang_up() { socket_ = {}; }

  std::uint64_t size = 0;
  std::uint64_t flags = 0;

 private:
  void push() {
    const ssize_t sent = ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    unsent_.erase(0, std::max<ssize_t>(sent, 0));
  }

  NbdRig& rig_;
  app::Descriptor socket_;
  std::string unsent_;
  std::uint64_t cookie_ = 0;
  std::map<std::uint64_t, std::uint64_t> lengths_;
  std::map<std::uint64_t, Reply> replies_;
};

}  // namespace manaq::test
