#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "manaq/shared_receive_queue.hpp"
#include "verbs/memory.hpp"

namespace manaq::verbs {

class Srq final : public ibv_srq, public Object {
 public:
  Srq(Context& owner, const ibv_srq_init_attr_ex& wanted);
  ~Srq() override;

  [[nodiscard]] static Srq& of(ibv_srq* srq) noexcept { return *static_cast<Srq*>(srq); }

  // Returns an error number.
  [[nodiscard]] int post(ibv_recv_wr* next, ibv_recv_wr** bad) noexcept;
  void modify(const ibv_srq_attr& attributes, unsigned mask);
  [[nodiscard]] ibv_srq_attr query();
  // Removes its undelivered events, and waits until the rest are acknowledged.
  void end_events();
  [[nodiscard]] UnackedEvents& unacked() noexcept { return unacked_; }

  [[nodiscard]] QueueGroup& group() noexcept { return group_; }
  [[nodiscard]] const SharedReceiveQueue& native() const noexcept { return *native_; }

 private:
  [[nodiscard]] Context::EventSource source() const noexcept {
    return {Context::EventSource::Kind::srq, native_->number()};
  }

  Context& owner_;
  Use domain_use_;
  QueueGroup group_;
  Shard& shard_;
  std::optional<SharedReceiveQueue> native_;
  UnackedEvents unacked_;
};

}  // namespace manaq::verbs
