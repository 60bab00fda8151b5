#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "base/descriptor.hpp"
#include "driver/objects/resolver.hpp"
#include "manaq/error.hpp"

namespace manaq::net {

// For the UDP link, where the host's kernel finds neighbours. It tries the way to a peer with
// `PathProbe`s instead, to learn its MTU, or why no packet would arrive.
class HostResolver final : public driver::Resolver {
 public:
  HostResolver(int interface, ibv_mtu largest) noexcept
      : interface_(interface), largest_(largest) {}

  [[nodiscard]] std::optional<MacAddress> resolve(const IpAddress& peer, const IpAddress& source,
                                                  Deadline deadline) override;
  [[nodiscard]] std::optional<MacAddress> find(const IpAddress& peer) override;
  void solicit(const IpAddress& peer, const IpAddress& source) override;
  [[nodiscard]] std::optional<ibv_mtu> path_mtu(const queues::Path& path) override;
  [[nodiscard]] std::optional<std::chrono::nanoseconds> echo(const queues::Path& path,
                                                             Deadline deadline) override;
  [[nodiscard]] bool link_up() const noexcept override { return true; }
  [[nodiscard]] std::optional<Error::Text> why_unreachable(const IpAddress& peer) override;

 private:
  // What is known of the way to one peer.
  class Way {
   public:
    Way(const IpAddress& peer, Descriptor socket, ibv_mtu largest);

    // Reads the answers, and asks again when that is due.
    void advance();
    [[nodiscard]] bool is_being_tried() const noexcept { return static_cast<bool>(socket_); }
    [[nodiscard]] bool has_expired() const noexcept;
    [[nodiscard]] std::optional<ibv_mtu> mtu() const noexcept { return mtu_; }
    [[nodiscard]] const std::optional<Error::Text>& trouble() const noexcept { return trouble_; }
    void note_error(int number);
    // Stops trying.
    void settle() noexcept;

   private:
    void ask(bool every_size);
    void read_answers();

    IpAddress peer_;
    Descriptor socket_;
    Deadline started_ = std::chrono::steady_clock::now();
    Deadline asked_ = started_;
    ibv_mtu largest_;  // that the kernel lets out
    std::optional<ibv_mtu> answered_;
    std::optional<ibv_mtu> mtu_;
    std::optional<Error::Text> trouble_;
  };

  // Whether another may be tried.
  [[nodiscard]] bool make_room();

  int interface_;
  ibv_mtu largest_;
  std::mutex mutex_;
  std::map<IpAddress, Way> ways_;
  std::set<IpAddress> tried_;  // includes all that are still being tried
  Deadline next_sweep_;
};

}  // namespace manaq::net
