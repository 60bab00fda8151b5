#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "manaq/address_handle.hpp"
#include "perf/messages.hpp"
#include "perf/monitor.hpp"
#include "perf/pacer.hpp"
#include "perf/receiver.hpp"
#include "perf/sender.hpp"

namespace manaq::perf {

struct Stream {
  Sender sender;
  Receiver receiver;
  std::uint64_t quota = 0;  // of a bandwidth test: the messages still to post
  std::uint64_t completed = 0;
};

// The queues and memory of one end for one size, connected to the peer's.
class QpGroup {
 public:
  QpGroup(const DeviceHandles& handles, const Plan& plan, Control& control);
  QpGroup(const QpGroup&) = delete;
  QpGroup& operator=(const QpGroup&) = delete;

  [[nodiscard]] const Plan& plan() const noexcept { return plan_; }
  [[nodiscard]] std::span<Stream> streams() noexcept { return streams_; }
  [[nodiscard]] Stream& stream_after(Stream& stream) noexcept {
    return &stream == &streams_.back() ? streams_.front() : *(&stream + 1);
  }
  // Null with RC.
  [[nodiscard]] Pacer* pacer() noexcept { return pacer_ ? &*pacer_ : nullptr; }

  // Starts the counts afresh, and numbers messages from `first`.
  void begin(std::uint64_t first);
  [[nodiscard]] std::uint64_t received() const noexcept { return received_; }
  // What the queues have counted since then.
  [[nodiscard]] Stats stats();

  // Polls once: `on_message(stream)` for each new message, and `on_retired(count)` as requests
  // complete. Returns whether anything did.
  template <class OnMessage, class OnRetired>
  bool poll(Monitor& monitor, OnMessage on_message, OnRetired on_retired) {
    const std::span<const ibv_wc> completions = queues_.poll();
    for (const ibv_wc& completion : completions) {
      if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
        fail(monitor, completion);
      const auto id = app::WrId::of(completion);
      if (id.stream == Pacer::kStream) [[unlikely]] {
        pacer()->complete(completion);
        continue;
      }
      Stream& stream = streams_[id.stream];
      if (id.kind == app::WrId::Kind::send) {
        stream.sender.retire(id.value);
        stream.completed += id.value;
        on_retired(id.value);
      } else if (stream.receiver.accept(completion)) [[likely]] {
        ++received_;
        on_message(stream);
      } else {
        ++duplicates_;
        stream.receiver.replenish();
      }
    }
    monitor.turn(completions.empty());
    return !completions.empty();
  }

 private:
  [[nodiscard]] ConnectionInfo make_connection_info() const;
  void connect(const ConnectionInfo& mine, const ConnectionInfo& theirs);
  [[nodiscard]] std::uint64_t doorbells() noexcept;
  [[noreturn]] void fail(Monitor& monitor, const ibv_wc& completion) const;

  const DeviceHandles& handles_;
  Plan plan_;
  MemoryRegion memory_;
  std::optional<AddressHandle> peer_handle_;
  Queues queues_;  // UD: the pacer's is last
  Verifier verifier_{0};
  std::vector<Stream> streams_;
  std::optional<Pacer> pacer_;
  std::uint64_t received_ = 0;
  std::uint64_t duplicates_ = 0;
  std::uint64_t earlier_doorbells_ = 0;
};

}  // namespace manaq::perf
