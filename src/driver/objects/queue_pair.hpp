#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/immovable.hpp"
#include "driver/objects/completion_queue.hpp"
#include "driver/objects/memory.hpp"
#include "driver/objects/queue_pair_options.hpp"
#include "driver/objects/queue_pair_rings.hpp"
#include "driver/objects/shared_receive_queue.hpp"
#include "driver/queues/queue_pair.hpp"
#include "hw/transitions.hpp"
#include "manaq/queue_pair_options.hpp"

namespace manaq::driver {

class QueuePair : Immovable {
 public:
  // A `gsi_sender` is made and brought up by commands alone, behind the back of the context's
  // thread, which then calls `adopt`.
  using Role = ControlPlane::QpRole;

  QueuePair(std::shared_ptr<ProtectionDomain> domain, std::shared_ptr<CompletionQueue> send_cq,
            std::shared_ptr<CompletionQueue> recv_cq, const QueuePairOptions& options,
            Role role = Role::ordinary, std::shared_ptr<SharedReceiveQueue> shared = nullptr);
  ~QueuePair();

  void modify(const ibv_qp_attr& attributes, unsigned mask);
  // From RESET or INIT to RTS.
  void bring_up(const ibv_qp_attr& attributes);
  void adopt();
  void set_membership(const IpAddress& group, bool is_member);
  [[nodiscard]] ibv_ece ece() const noexcept { return negotiation_.word(); }
  void set_ece(const ibv_ece& peer);

  [[nodiscard]] Device& device() const noexcept { return domain_->device(); }
  [[nodiscard]] Context& context() const noexcept { return send_cq_->context(); }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return raw(created_->ids[hw::rc_receive]); }
  [[nodiscard]] hw::QueueId memory_queue_id() const noexcept {
    return created_->ids[hw::rc_memory];
  }
  // From any thread, as `modify` is.
  [[nodiscard]] ibv_qp_state current_state();
  [[nodiscard]] queues::QueuePair& queues() noexcept { return attached_->queues; }

 private:
  // What the context's thread uses, and so what only that thread makes and destroys.
  struct Attached {
    explicit Attached(const QueuePair& qp);

    Context::Member member;
    queues::QueuePair queues;
    Monitor::Watch watch;
    QpRegistry::Entry entry;
  };

  [[nodiscard]] bool is_rc() const noexcept { return options_.type == IBV_QPT_RC; }
  [[nodiscard]] hw::QpKind kind() const noexcept;
  [[nodiscard]] QueuePairOptions checked(QueuePairOptions options) const;
  void require_working_cqs(std::string_view action) const;
  [[nodiscard]] queues::QueuePairLayout layout() const;
  void apply(ControlPlane::QpChange change);

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<CompletionQueue> send_cq_;
  std::shared_ptr<CompletionQueue> recv_cq_;
  std::shared_ptr<SharedReceiveQueue> shared_;
  Role role_;
  QueuePairOptions options_;
  Negotiation negotiation_;
  Quota::Share share_;
  QueuePairRings rings_;
  std::unique_ptr<ControlPlane::Qp> created_;
  std::optional<Attached> attached_;
};

}  // namespace manaq::driver
