#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/immovable.hpp"
#include "softnic/queues/notifying_queues.hpp"
#include "softnic/queues/rings.hpp"

namespace manaq::softnic {

struct ProtectionDomain;

// The device's end of a shared receive queue. It belongs to the thread of its doorbell page.
class SharedReceives : Immovable {
 public:
  struct Parts {
    WorkQueue wqes;
    std::uint32_t stride;
    hw::DoorbellPageId page;
    std::shared_ptr<const ProtectionDomain> domain;
    std::shared_ptr<EventQueue> events;
    std::uint32_t cookie;
  };

  // A queue pair's part: the one WQE that its message under way has taken.
  class Member : Immovable {
   public:
    explicit Member(std::shared_ptr<SharedReceives> shared) noexcept : shared_(std::move(shared)) {}

    // What the queue pair uses as its receive queue.
    [[nodiscard]] WorkQueue queue(hw::CqeSource source) const noexcept {
      return {RingMemory(&start_, hw::kMaxRecvWqeBytes), source};
    }
    [[nodiscard]] bool can_take() const noexcept { return !shared_->parts_.wqes.empty(); }
    // Moves the oldest WQE, if any, into `queue`. Linux: get_srq_wqe, in rxe_resp.c.
    void take(WorkQueue& queue) noexcept;
    // Undoes that, before any other has taken one.
    void put_back(WorkQueue& queue) const noexcept;

   private:
    std::shared_ptr<SharedReceives> shared_;
    alignas(hw::kUnitBytes) std::array<std::byte, hw::kMaxRecvWqeBytes> copy_{};
    std::byte* start_ = copy_.data();
  };

  explicit SharedReceives(Parts parts) noexcept : parts_(std::move(parts)) {}

  [[nodiscard]] hw::DoorbellPageId page() const noexcept { return parts_.page; }
  [[nodiscard]] const ProtectionDomain* domain() const noexcept { return parts_.domain.get(); }
  [[nodiscard]] std::uint32_t depth() const noexcept { return parts_.wqes.bytes() / parts_.stride; }
  // False if the doorbell makes no sense.
  [[nodiscard]] bool ring(std::uint64_t doorbell) noexcept;
  [[nodiscard]] std::uint32_t limit() const noexcept { return limit_; }
  void set_limit(std::uint32_t limit) noexcept { limit_ = limit; }

 private:
  Parts parts_;
  std::uint32_t limit_ = 0;
};

}  // namespace manaq::softnic
