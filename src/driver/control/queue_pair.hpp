#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>

#include "base/pinned.hpp"
#include "driver/control/completion_queue.hpp"
#include "driver/control/memory.hpp"
#include "driver/control/queue_pair_options.hpp"
#include "driver/control/queue_pair_rings.hpp"
#include "driver/queues/queue_pair.hpp"
#include "hw/transitions.hpp"
#include "manaq/queue_pair.hpp"

namespace manaq::driver {

class QueuePair : Pinned {
 public:
  enum class Role : std::uint8_t {
    ordinary,
    gsi,
    gsi_receiver,  // QP 1 with no send queue
    // A UD QP that sends in QP 1's name. It is made and brought up by commands alone, behind the
    // back of the context's thread, which then calls `adopt`.
    gsi_sender,
  };

  QueuePair(std::shared_ptr<ProtectionDomain> domain, std::shared_ptr<CompletionQueue> send_cq,
            std::shared_ptr<CompletionQueue> recv_cq, const QueuePairOptions& options,
            Role role = Role::ordinary);
  ~QueuePair();

  void modify(const ibv_qp_attr& attributes, unsigned mask);
  // From RESET or INIT to RTS.
  void bring_up(const ibv_qp_attr& attributes);
  void adopt();
  [[nodiscard]] ibv_ece ece() const noexcept { return negotiation_.word(); }
  void set_ece(const ibv_ece& peer);

  [[nodiscard]] Device& device() const noexcept { return domain_->device(); }
  [[nodiscard]] const QueuePairOptions& options() const noexcept { return options_; }
  [[nodiscard]] std::uint32_t number() const noexcept { return raw(created_.ids[hw::rc_receive]); }
  [[nodiscard]] hw::QueueId memory_queue_id() const noexcept { return created_.ids[hw::rc_memory]; }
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
    Roster::Entry entry;
  };

  [[nodiscard]] Context& context() const noexcept { return send_cq_->context(); }
  [[nodiscard]] bool is_rc() const noexcept { return options_.type == IBV_QPT_RC; }
  [[nodiscard]] hw::QpKind kind() const noexcept;
  [[nodiscard]] QueuePairOptions checked(QueuePairOptions options) const;
  void require_working_cqs(std::string_view action) const;
  [[nodiscard]] std::uint64_t rc_flags() const noexcept;
  [[nodiscard]] Created create();
  [[nodiscard]] Created create_rc(const hw::QpParents& parents, const hw::QpLimits& limits);
  [[nodiscard]] Created create_ud(const hw::QpParents& parents, const hw::QpLimits& limits);
  [[nodiscard]] queues::QueuePairLayout layout() const;
  void send(hw::SetQpState command);

  std::shared_ptr<ProtectionDomain> domain_;
  std::shared_ptr<CompletionQueue> send_cq_;
  std::shared_ptr<CompletionQueue> recv_cq_;
  Role role_;
  QueuePairOptions options_;
  Negotiation negotiation_;
  Quota::Share share_;
  QueuePairRings rings_;
  std::variant<std::monostate, Held<hw::DestroyRcQp>, Held<hw::DestroyUdQp>> held_;
  Created created_;
  std::optional<Attached> attached_;
};

}  // namespace manaq::driver
