#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "nvmf/nbd/client.hpp"

namespace manaq::nbd {

// Serves a disk to the clients of a socket. Its owner calls `poll` between the turns of the disk's
// worker, so all that a turn has answered leaves in one system call for each client.
class Server {
 public:
  static constexpr std::size_t kMaxClients = 64;

  // `listener` does not block, and must stay open until `stop`. With none, there is only `admit`.
  explicit Server(std::shared_ptr<Disk> disk, int listener = -1);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { stop(); }

  // Takes a socket that does not block.
  void admit(app::Descriptor socket);
  // Returns whether it did anything.
  bool poll();
  // Becomes readable when there is something to poll.
  [[nodiscard]] int event_fd() const noexcept { return epoll_.get(); }

  // Hangs up on all. They count until the disk has ended their requests.
  void stop() noexcept;
  [[nodiscard]] std::size_t clients() const noexcept { return clients_.size(); }

 private:
  [[nodiscard]] bool watch(int socket, Stream* stream) const noexcept;
  bool accept_one();

  std::shared_ptr<Disk> disk_;
  int listener_;
  bool has_callers_ = false;
  app::Descriptor epoll_;
  std::vector<std::shared_ptr<Client>> clients_;
};

}  // namespace manaq::nbd
