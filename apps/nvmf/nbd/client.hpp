#pragma once

#include <cstddef>
#include <memory>

#include "nvmf/nbd/handshake.hpp"

namespace manaq::nbd {

// One connection. It has a budget of memory of its own, and takes no further request while that is
// spent, so a client that stops reading holds up only itself.
class Client : public std::enable_shared_from_this<Client> {
 public:
  static constexpr std::size_t kBudgetBytes = 4 << 20;

  Client(std::shared_ptr<Disk> disk, app::Descriptor socket);

  // From the greeting until the client has left and its requests are done.
  static Task<> serve(std::shared_ptr<Client> self);
  [[nodiscard]] Stream& stream() noexcept { return stream_; }
  [[nodiscard]] bool has_ended() const noexcept { return has_ended_; }

 private:
  // A longer read or write is carried out in such pieces.
  static constexpr std::size_t kPieceBytes = kBudgetBytes / 2;

  Task<> take_requests();
  [[nodiscard]] Errno objection_to(const Request& request) const noexcept;
  [[nodiscard]] bool has_room(std::size_t cost) const noexcept {
    return busy_cost_ + stream_.unsent_cost() + cost <= kBudgetBytes;
  }
  static Task<> answer(std::shared_ptr<Client> self, Request request, Window window,
                       std::size_t cost);
  Task<Errno> perform(const Request& request, const Window& window);
  Task<> read_in_pieces(const Request& request);
  Task<> write_in_pieces(const Request& request);

  std::shared_ptr<Disk> disk_;
  Stream stream_;
  Export export_;
  std::size_t busy_cost_ = 0;  // of the requests that the disk has
  bool has_ended_ = false;
};

}  // namespace manaq::nbd
