#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>

#include "base/pinned.hpp"
#include "driver/control/completion_queue.hpp"
#include "driver/control/memory.hpp"
#include "driver/control/queue_pair_rings.hpp"
#include "driver/queues/queue_pair.hpp"
#include "manaq/queue_pair.hpp"

namespace manaq::driver {

class QueuePair : Pinned {
 public:
  QueuePair(std::shared_ptr<ProtectionDomain> domain, std::shared_ptr<CompletionQueue> send_cq,
            std::shared_ptr<CompletionQueue> recv_cq, const QueuePairOptions& options);
  ~QueuePair();

  void modify(const ibv_qp_attr& attributes, unsigned mask);

  [[nodiscard]] Device& device() const noexcept { return domain_->device(); }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  // From any thread, as `modify` is.
  [[nodiscard]] ibv_qp_state current_state();
  [[nodiscard]] queues::QueuePair& queues() noexcept { return attached_->queues; }

 private:
  struct Created {
    hw::QpHandle handle;
    std::array<hw::QueueId, hw::rc_queues> ids;
  };

  // What the context's thread uses, and so what only that thread makes and destroys.
  struct Attached {
    explicit Attached(const QueuePair& qp);

    Context::Member member;
    queues::QueuePair queues;
    Monitor::Watch watch;
  };

  [[nodiscard]] Context& context() const noexcept { return send_cq_->context(); }
  [[nodiscard]] bool is_rc() const noexcept { return options_.type == IBV_QPT_RC; }
  [[nodiscard]] QueuePairOptions checked(QueuePairOptions options) const;
  void require_working_cqs(std::string_view action) const;
  [[nodiscard]] Created create();
  [[nodiscard]] Created create_rc(const hw::QpParents& parents, const hw::QpLimits& limits);
  [[nodiscard]] Created create_ud(const hw::QpParents& parents, const hw::QpLimits& limits);
  [[nodiscard]] queues::QueuePairLayout layout() const;

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<CompletionQueue> send_cq_;
  std::shared_ptr<CompletionQueue> recv_cq_;
  QueuePairOptions options_;
  Quota::Share share_;
  QueuePairRings rings_;
  std::variant<std::monostate, Held<hw::DestroyRcQp>, Held<hw::DestroyUdQp>> held_;
  Created created_;
  std::optional<Attached> attached_;
};

}  // namespace manaq::driver
