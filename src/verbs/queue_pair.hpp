#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "manaq/queue_pair.hpp"
#include "verbs/bounce_ring.hpp"
#include "verbs/completion_queue.hpp"
#include "verbs/memory.hpp"
#include "verbs/shared_receive_queue.hpp"

namespace manaq::verbs {

// The requests between `ibv_wr_start` and `ibv_wr_complete`. Each has its share of the vectors.
struct PendingRequest {
  std::mutex mutex;
  std::uint64_t operations = 0;  // IBV_QP_EX_WITH_...
  std::vector<ibv_send_wr> requests;
  std::vector<ibv_sge> sges;
  std::vector<std::byte> inline_data;
  std::size_t count = 0;
  int error = 0;
};

class Qp final : public ibv_qp_ex, public Object {
 public:
  Qp(Context& owner, const ibv_qp_init_attr_ex& wanted);
  ~Qp() override;

  [[nodiscard]] static Qp& of(ibv_qp* qp) noexcept { return of(reinterpret_cast<ibv_qp_ex*>(qp)); }
  [[nodiscard]] static Qp& of(ibv_qp_ex* qp) noexcept { return *static_cast<Qp*>(qp); }

  void modify(ibv_qp_attr attributes, unsigned mask);
  void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial);
  [[nodiscard]] ibv_ece ece();
  // Returns the options that are now on offer, or agreed.
  [[nodiscard]] std::uint32_t set_ece(const ibv_ece& given);

  void set_membership(const IpAddress& group, bool is_member);
  [[nodiscard]] bool is_in(const IpAddress& group);
  // Throws EBUSY.
  void require_no_groups(const char* action);

  // These return an error number. With `whole`, a list that does not fit is not begun.
  [[nodiscard]] int post(ibv_send_wr* next, ibv_send_wr** bad, std::size_t whole = 0) noexcept;
  [[nodiscard]] int post(ibv_recv_wr* next, ibv_recv_wr** bad) noexcept;

  [[nodiscard]] const ibv_qp_cap& capacity() const noexcept { return attributes_.cap; }
  // Null unless it was created for `ibv_wr_start`.
  [[nodiscard]] PendingRequest* pending() const noexcept { return pending_.get(); }
  // Removes its undelivered events, and waits until the rest are acknowledged.
  void end_events();
  [[nodiscard]] UnackedEvents& unacked() noexcept { return unacked_; }

 private:
  [[nodiscard]] int translate(const ibv_send_wr& from, std::size_t place) noexcept;
  [[nodiscard]] int post_batches(ibv_send_wr* next, ibv_send_wr** bad) noexcept;
  [[nodiscard]] int post_counted(ibv_send_wr* next, ibv_send_wr** bad) noexcept;
  void create(const ibv_qp_init_attr_ex& wanted);
  void release_queues() noexcept;
  void withdraw_events();
  void forget_completions() const noexcept;

  Context& owner_;
  Shard& shard_;
  Cq& send_cq_;
  std::array<Use, 4> uses_;
  std::optional<NativeCqs::Booking> send_entries_;
  std::shared_ptr<const NativeCqs::Booking> receive_entries_;
  std::optional<BounceRing> bounce_;
  bool device_takes_inline_ = false;
  bool asks_out_of_order_ = false;
  std::optional<QueuePair> native_;
  ibv_qp_attr attributes_{};  // as last set: the device cannot be asked
  std::unique_ptr<PendingRequest> pending_;
  std::set<IpAddress> groups_;
  UnackedEvents unacked_;
};

[[nodiscard]] ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& wanted, ibv_pd* pd) noexcept;

void install_posting(ibv_context_ops& table) noexcept;
// Throws Error if the device lacks one of `operations`.
[[nodiscard]] std::unique_ptr<PendingRequest> install_extended_posting(Qp& qp,
                                                                       std::uint64_t operations);

}  // namespace manaq::verbs
