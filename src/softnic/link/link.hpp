#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "base/immovable.hpp"
#include "bus/local_link.hpp"
#include "bus/pages.hpp"
#include "manaq/address.hpp"
#include "softnic/link/frame.hpp"
#include "softnic/link/peer.hpp"

namespace manaq::softnic {

class Port;

// One engine's way into a link, for the frames that no ring carries. It calls the link once a
// burst.
class LinkQueue : Immovable {
 public:
  struct Buffer {
    std::byte* data;  // room for a frame of the MTU, and kFrameSlackBytes
    void* handle;     // the link's own
    std::uint32_t bytes;

    [[nodiscard]] std::span<const std::byte> frame() const noexcept { return {data, bytes}; }
  };
  static constexpr std::uint32_t kLongestBurst = 64;
  // Injected faults can double a burst, and add a frame that they held back.
  static constexpr std::uint32_t kCapacity = 2 * kLongestBurst + 1;

  virtual ~LinkQueue() = default;

  // The frames that it wants in one flush.
  [[nodiscard]] virtual std::uint32_t burst() const noexcept { return kBurst; }
  // Where to build a frame, or null. Nothing is kept until `push`.
  [[nodiscard]] std::byte* reserve() noexcept {
    if (count_ == stocked_) stocked_ += stock(std::span(buffers_).subspan(count_));
    return count_ != stocked_ ? buffers_[count_].data : nullptr;
  }
  void push(std::uint32_t bytes) noexcept { buffers_[count_++].bytes = bytes; }
  // The frames that wait to be sent.
  [[nodiscard]] std::uint32_t size() const noexcept { return count_; }
  // Sends the oldest, as far as there is room, and returns how many. If another engine is using the
  // link, it waits for that only if it `insists`.
  std::uint32_t flush(bool insists) noexcept;
  // Returns how many it drops.
  template <class Predicate>
  std::uint32_t keep_only(Predicate keeps) noexcept {
    std::uint32_t kept = 0;
    for (std::uint32_t i = 0; i < count_; ++i) {
      if (keeps(buffers_[i].frame())) std::swap(buffers_[kept++], buffers_[i]);
    }
    return std::exchange(count_, kept) - kept;
  }

  // A burst, whose frames last until the next call. `from_link` says whether to look for new ones,
  // or only to take those that other engines have passed on.
  [[nodiscard]] virtual std::span<const RxFrame> receive(bool /*from_link*/) noexcept { return {}; }
  // What the engine's owner sleeps on, which includes the port's socket for it. Throws Error.
  [[nodiscard]] virtual int owners_descriptor(int wake_socket) { return wake_socket; }
  // Has the next frame wake `sleeper` too. False if one has come already.
  [[nodiscard]] virtual bool sleep(Sleeper /*sleeper*/) noexcept { return true; }

 protected:
  // Fills some of `empty`, from its start, and returns how many.
  [[nodiscard]] virtual std::uint32_t stock(std::span<Buffer> empty) noexcept = 0;
  // Takes the first n of `frames`, and all of `unused`.
  [[nodiscard]] virtual std::uint32_t send(std::span<const Buffer> frames,
                                           std::span<const Buffer> unused,
                                           bool insists) noexcept = 0;
  [[nodiscard]] std::span<const Buffer> held() const noexcept {
    return std::span(buffers_).first(stocked_);
  }

 private:
  std::uint32_t count_ = 0;
  std::uint32_t stocked_ = 0;
  std::array<Buffer, kCapacity> buffers_{};
};

// What lies beyond the port. By itself it is the link to nowhere. Unless a member says otherwise,
// it is for the thread that holds the function.
class Link : Immovable {
 public:
  Link(std::uint32_t mtu, const MacAddress& mac);
  virtual ~Link() = default;

  [[nodiscard]] std::uint32_t mtu() const noexcept { return mtu_; }
  [[nodiscard]] const MacAddress& mac() const noexcept { return mac_; }
  [[nodiscard]] Directory& directory() const noexcept {
    return *reinterpret_cast<Directory*>(directory_.bytes().data());
  }
  [[nodiscard]] virtual bus::LocalLink* local_link() noexcept { return nullptr; }
  // Whether the engines take turns to read it. Without an `event_fd`, it wakes nobody.
  [[nodiscard]] virtual bool needs_polling() const noexcept { return false; }

  // Whether the host's IP stack carries its frames, and writes their headers anew. Each engine then
  // has sockets to read, and the processes of the host have the same addresses.
  [[nodiscard]] virtual bool uses_host_sockets() const noexcept { return false; }
  // Of one queue pair, so that the peer's buffers hold them.
  [[nodiscard]] virtual std::uint32_t most_packets_in_flight() const noexcept { return ~0U; }
  // Frames that found a socket full.
  [[nodiscard]] virtual std::uint64_t overruns() const noexcept { return 0; }

  // Any thread may use these.
  [[nodiscard]] virtual bool is_up() const noexcept { return false; }
  [[nodiscard]] virtual std::uint64_t dropped() const noexcept { return dropped_; }
  void count_dropped(std::size_t frames) noexcept { dropped_ += frames; }
  // For a wrong ICRC.
  [[nodiscard]] std::uint64_t damaged() const noexcept { return damaged_; }
  void count_damaged() noexcept { ++damaged_; }

  // The engines are paused.
  [[nodiscard]] virtual std::unique_ptr<LinkQueue> make_queue(QueueIndex index);
  // For a new queue pair of that engine, which is paused. Only if it `uses_host_sockets`. Throws
  // Error.
  using IsFree = std::function<bool(std::uint32_t group)>;
  [[nodiscard]] virtual std::uint32_t free_qp_group(QueueIndex /*index*/,
                                                    const IsFree& /*is_free*/) {
    return 0;
  }
  // After one has been destroyed.
  virtual void note_free(QueueIndex /*index*/, std::uint32_t /*qp_number*/,
                         const IsFree& /*is_free*/) noexcept {}
  // The port is ready for peers.
  virtual void start(Port& /*port*/) {}
  // Readable when `serve` has something to do; -1 if it never has.
  [[nodiscard]] virtual int event_fd() const noexcept { return -1; }
  // Returns whether a peer has asked for the adapter's thread.
  virtual bool serve() noexcept { return false; }

  // These two are only for a link that gives the port peers. The first throws Error.
  [[nodiscard]] virtual bus::Pages open_ring(PeerId /*peer*/, QueueIndex /*from*/,
                                             QueueIndex /*to*/) {
    return {};
  }
  virtual void expel(PeerId /*peer*/) noexcept {}

  // Gets a frame that has no ring, and says whether it has gone. For the queues of `make_queue`.
  [[nodiscard]] virtual bool send(QueueIndex /*from*/,
                                  std::span<const std::byte> /*frame*/) noexcept {
    return false;
  }

 protected:
  Link(std::uint32_t mtu, const MacAddress& mac, bus::Pages directory) noexcept
      : mtu_(mtu), mac_(mac), directory_(std::move(directory)) {}

 private:
  std::uint32_t mtu_;
  MacAddress mac_;
  bus::Pages directory_;
  std::atomic<std::uint64_t> dropped_ = 0;
  std::atomic<std::uint64_t> damaged_ = 0;
};

}  // namespace manaq::softnic
