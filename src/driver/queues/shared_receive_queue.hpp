#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "driver/queues/receive_lender.hpp"
#include "driver/queues/wqe_ring.hpp"
#include "manaq/device_types.hpp"
#include "manaq/requests.hpp"

namespace manaq::queues {

// The hot path of a shared receive queue. Its receives complete in any order, so each has a tag,
// which stands for its `wr_id` in the device's ring or with the lender.
class SharedReceiveQueue : Immovable {
 public:
  struct Layout {
    bus::DoorbellPage page;
    Ring ring;  // empty if the device has no such queues
    std::uint32_t max_wr;
    std::uint32_t max_sge;
    std::uint32_t number;
  };

  SharedReceiveQueue(const Layout& layout, std::function<void(const Event&)> raise);

  Posted post(std::span<const RecvRequest> requests) noexcept;
  // A receive has ended. Returns its `wr_id`, unless no receive has that tag.
  std::optional<std::uint64_t> release(std::uint64_t tag) noexcept;
  void raise(const Event& event) const noexcept { raise_(event); }

  // Null if the device has the queue, and so the limit too.
  [[nodiscard]] ReceiveLender* lender() noexcept { return lender_ ? &*lender_ : nullptr; }
  [[nodiscard]] std::uint32_t limit() const noexcept { return limit_; }
  void set_limit(std::uint32_t limit) noexcept { limit_ = limit; }
  // Raises its event, if it is set.
  void reach_limit() noexcept;

 private:
  void write_wqe(std::uint32_t tag, std::span<const ibv_sge> list) noexcept;

  WqeRing ring_;
  bus::DoorbellPage page_;
  std::uint32_t tail_ = 0;
  std::uint32_t max_sges_;
  std::uint32_t number_;
  std::uint32_t limit_ = 0;
  std::vector<std::optional<std::uint64_t>> wr_ids_;  // by tag
  std::vector<std::uint32_t> free_tags_;
  std::optional<ReceiveLender> lender_;
  std::function<void(const Event&)> raise_;
};

}  // namespace manaq::queues
