#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <type_traits>

#include "base/bytes.hpp"
#include "base/immovable.hpp"
#include "driver/gdma/bar.hpp"
#include "driver/objects/dma_memory.hpp"
#include "driver/objects/health.hpp"
#include "driver/queues/entry_reader.hpp"
#include "hw/messages.hpp"

namespace manaq::driver {

// The hardware channel. Any thread may send commands; they go one at a time.
class Channel : Immovable {
 public:
  struct Options {
    hw::DeviceId device = {};
    std::span<const std::byte> trailer = {};  // follows the request
    hw::Status expected = hw::Status::ok;
  };

  Channel(bus::Bus& bus, const Bar& bar, Health& health, std::chrono::milliseconds timeout);
  ~Channel();

  // Throws Error if the device refuses. What an older device leaves out of the response is zero.
  template <class Request>
  typename Request::Response call(const Request& request, const Options& options) {
    static_assert(std::has_unique_object_representations_v<Request>, "no padding may leak");
    typename Request::Response response;
    transact(Request::kCommand, bytes_of(request), writable_bytes_of(response), options);
    return response;
  }
  template <class Request>
  typename Request::Response call(const Request& request) {
    return call(request, Options{});
  }

  [[nodiscard]] std::chrono::milliseconds timeout() const noexcept { return timeout_; }
  // What the device asks for. The time-out never falls below the one that this started with.
  void adopt_timeout(std::chrono::milliseconds asked) noexcept {
    timeout_ = std::max(least_timeout_, asked);
  }
  // Returns whether the event asks for a time-out.
  bool adopt_timeout_of(hw::EqeType type, std::uint32_t value) noexcept;

  // Gives the device up if its bus is taking it away. Any thread may call it.
  void heed_removal() noexcept;

  // Where the function's own events come, on vector 0.
  [[nodiscard]] queues::EqReader& events() noexcept { return readers_->events; }
  // Until then no other thread reads them, and a command that waits looks there for a time-out.
  void hand_over_events() noexcept { has_own_events_ = false; }

 private:
  // What the device says of the channel when it starts.
  struct Items {
    hw::QueueId cq{};
    hw::QueueId rq{};
    hw::QueueId sq{};
    std::uint32_t memory_key = 0;
  };
  struct Readers {
    queues::EqReader events;
    queues::CqReader completions;
  };

  void establish();
  void read_bootstrap_events();
  [[nodiscard]] hw::Eqe await_event(const queues::EqReader& reader) const;
  void destroy() noexcept;

  void transact(const hw::Command& command, std::span<const std::byte> request,
                std::span<std::byte> response, const Options& options);
  void post_receive() noexcept;
  void post_request(std::uint32_t bytes) noexcept;
  [[nodiscard]] std::uint32_t await_response(const hw::Command& command);
  [[noreturn]] void give_up(std::errc code, const hw::Command& command, const std::string& cause);

  const Bar& bar_;
  Health& health_;
  std::chrono::milliseconds least_timeout_;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::atomic<bool> has_own_events_ = true;
  DmaMemory memory_;  // a page for each ring, then the request and the response
  Items items_;
  std::optional<Readers> readers_;
  std::once_flag removed_;
  std::mutex mutex_;
  std::uint32_t send_tail_ = 0;
  std::uint32_t receive_tail_ = 0;
  std::uint32_t activity_ = 0;
};

}  // namespace manaq::driver
