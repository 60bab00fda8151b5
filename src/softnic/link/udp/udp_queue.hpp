#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/epoll.hpp"
#include "softnic/link/link.hpp"
#include "softnic/link/shm/names.hpp"
#include "softnic/link/udp/inbox.hpp"
#include "softnic/link/udp/sender.hpp"

namespace manaq::softnic::udp {

// One engine's sockets: one to send from, and one for each of its blocks of QP numbers.
class Queue final : public LinkQueue {
 public:
  struct Surroundings {
    Link& link;
    std::span<const IpAddress> addresses;  // the host's
    int interface;
    std::uint32_t buffer_bytes;
    int to_own_host;  // takes the frames that stay on it, and have no ring
    const Epoll& adapters_epoll;
  };
  struct Block {
    std::uint32_t number;
    std::unique_ptr<Names::Held> name;
    int socket;  // the group's
    std::uint32_t earlier_drops = 0;
  };

  explicit Queue(const Surroundings& surroundings);

  // These four are for the thread that holds the function, while the engine is paused.
  void add(Block block);
  // Goes round its blocks, so that a late packet is unlikely to meet a new queue pair.
  [[nodiscard]] std::optional<std::uint32_t> free_qp_group(const Link::IsFree& is_free) noexcept;
  // Gives that block back if it has no queue pair, and is not the last.
  void shed(std::uint32_t number, const Link::IsFree& is_free) noexcept;
  [[nodiscard]] std::uint64_t overruns() const noexcept;

  // Much of a send's cost is the same for any length.
  [[nodiscard]] std::uint32_t burst() const noexcept override { return kLongestBurst; }
  std::span<const RxFrame> receive(bool from_link) noexcept override;
  [[nodiscard]] int owners_descriptor(int wake_socket) override;
  [[nodiscard]] bool sleep(Sleeper sleeper) noexcept override;

 private:
  std::uint32_t stock(std::span<Buffer> empty) noexcept override;
  std::uint32_t send(std::span<const Buffer> frames, std::span<const Buffer> unused,
                     bool insists) noexcept override;
  [[nodiscard]] std::size_t find_flows(std::span<const Buffer> frames) noexcept;
  [[nodiscard]] int next_readable() const noexcept;
  void wake_owner_for(std::uint32_t events) noexcept;

  Surroundings around_;
  Sender sender_;
  Inbox inbox_;
  bus::Pages slots_;
  std::vector<std::byte*> free_slots_;
  std::vector<Block> blocks_;
  std::uint32_t last_group_;
  std::uint64_t past_overruns_ = 0;
  Epoll sockets_;  // the blocks'
  std::optional<Epoll> owners_epoll_;
  std::uint32_t owners_events_ = 0;
  std::array<Flow, kCapacity> flows_{};
  std::array<RxFrame, kBurst> frames_;
  std::array<Inbox::Headers, kBurst> headers_{};
};

}  // namespace manaq::softnic::udp
