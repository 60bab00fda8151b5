// How a sender keeps to the room in its peer's inbox. The inbox counts in a word of its memory, and
// the sender READs that. So the receiver sends nothing, its own full queues cannot hold up a
// credit, and the READ's completion wakes a sender that sleeps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "manaq/connection_manager.hpp"
#include "manaq/requests.hpp"
#include "manaq/waiting.hpp"

namespace manaq::async {

class AsyncQp;

// Big-endian in memory.
struct CreditWord {
  std::uint32_t limit;   // the messages that may have been sent since the start
  std::uint32_t window;  // how far that is ahead of those that the program has taken
};

// Where a peer's word lies. It takes the end of the private data.
struct CreditSource {
  static constexpr std::size_t kBytes = 12;
  static constexpr std::uint32_t kLargestWindow = 1U << 15;

  // Fills the offer's private data up to `full_bytes`.
  void put_into(cm::Offer& offer, std::size_t full_bytes) const;
  // Leaves zeros in its place.
  [[nodiscard]] static std::optional<CreditSource> take_from(cm::Offer& offer) noexcept;

  RemoteMemory word;  // its address is below 4,096
  std::uint32_t window = 0;
};

class SendCredits final : detail::Deferred {
 public:
  SendCredits(AsyncQp& queues, const CreditSource& source);

  // The start of `batch`, as far as there are credits for it.
  [[nodiscard]] std::span<SendRequest> spend(std::span<SendRequest> batch) noexcept {
    std::uint32_t left = available_;
    std::size_t count = 0;
    for (; count < batch.size(); ++count) {
      if (!takes_receive(batch[count])) continue;
      if (left == 0) break;
      --left;
    }
    available_ = left;
    return batch.first(count);
  }
  // The driver has not taken these after all.
  void refund(std::span<const SendRequest> unposted) noexcept {
    for (const SendRequest& request : unposted) available_ += takes_receive(request) ? 1 : 0;
  }
  // After the sends of a turn. It asks ahead, so that a stream need not stop.
  void ask_if_low(bool sends_wait) noexcept {
    if (2 * available_ <= window_ && !is_asking_) [[unlikely]]
      ask(sends_wait);
  }

 private:
  [[nodiscard]] static bool takes_receive(const SendRequest& request) noexcept {
    constexpr unsigned kOpcodes = 1U << IBV_WR_SEND | 1U << IBV_WR_SEND_WITH_IMM |
                                  1U << IBV_WR_SEND_WITH_INV | 1U << IBV_WR_RDMA_WRITE_WITH_IMM;
    const auto opcode = static_cast<unsigned>(request.opcode);
    return opcode < 32 && (kOpcodes >> opcode & 1) != 0;
  }
  [[gnu::noinline]] void ask(bool sends_wait) noexcept;
  void run() override { read_word(); }
  void read_word() noexcept;
  void on_word() noexcept;

  std::uint32_t available_;
  std::uint32_t window_;
  bool is_asking_ = false;
  std::uint32_t limit_;
  std::uint32_t granted_;  // what was available after the last answer
  Duration pause_{};       // before it asks
  AsyncQp& queues_;
  RemoteMemory word_;
  Buffer answer_;
};

}  // namespace manaq::async
