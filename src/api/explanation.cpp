// Why a queue pair does not move: first what the driver knows, then what the adapter adds.
#include "api/explanation.hpp"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "driver/gdma/control_plane.hpp"
#include "driver/objects/queue_pair.hpp"
#include "hw/extensions.hpp"

namespace manaq::inspect {
namespace {

using Backlog = queues::Inspector::Backlog;
using Progress = hw::extension::QueryQpProgress::Response;
using hw::extension::Drop;

std::string count_of(std::uint32_t count, std::string_view thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string_view drop_cause(Drop reason) noexcept {
  switch (reason) {
    case Drop::pkey: return "its P_Key is of another partition, or both ends are limited members";
    case Drop::qp_type: return "it was of the other transport";
    case Drop::qp_state: return "the queue pair was not ready for it";
    case Drop::wrong_peer: return "it came from another address than the peer's";
    case Drop::qkey: return "its Q_Key is not this queue pair's";
    case Drop::no_receive: return "no receive was posted";
    case Drop::receive_too_small: return "the receive had no room for it and 40 bytes of header";
    case Drop::oversize_send: return "it was longer than the MTU";
    default: return {};
  }
}

class Explainer {
 public:
  Explainer(ibv_qp_type type, const std::optional<Progress>& progress,
            const queues::Inspector::Backlogs& backlogs)
      : is_rc_(type == IBV_QPT_RC),
        is_ud_(type == IBV_QPT_UD),
        progress_(progress),
        backlogs_(backlogs),
        state_(backlogs.state) {}

  Explanation run() && {
    const bool adapter_failed = progress_ && progress_->state == IBV_QPS_ERR;
    if (state_ == IBV_QPS_ERR || adapter_failed || sends().failure || receives().failure ||
        sends().overflowed || receives().overflowed) {
      explain_failure();
    } else {
      explain_state();
      explain_sends();
      explain_receives();
    }
    explain_drop();
    if (result_.findings.empty())
      say("It is idle, with {} posted.", count_of(receives().requests, "receive"));
    list_facts();
    return std::move(result_);
  }

 private:
  [[nodiscard]] const Backlog& sends() const noexcept { return backlogs_.sends; }
  [[nodiscard]] const Backlog& receives() const noexcept { return backlogs_.receives; }

  template <class... Values>
  void say(fmt::format_string<Values...> text, Values&&... values) {
    result_.findings.push_back(fmt::format(text, std::forward<Values>(values)...));
  }

  void explain_failure() {
    if (backlogs_.device_lost) {
      say("It is in ERR because the device is lost.");
    } else if (sends().overflowed || receives().overflowed) {
      say("It has failed because its completion queue overflowed.");
    } else if (sends().failure || receives().failure) {
      say("It is in ERR because a {} failed: {}.", sends().failure ? "send" : "receive",
          describe(sends().failure ? *sends().failure : *receives().failure));
    } else if (progress_ && progress_->fault != hw::Fault::none) {
      say("It is in ERR because the adapter met a fault: {}.",
          describe(queues::failure(0, 0, progress_->fault)));
    } else if (backlogs_.failure_reported) {
      say("The device has put it in ERR and gives no cause; a peer's bad request is the usual "
          "one.");
    } else {
      say("It is in ERR because it was told to be, as after a disconnect.");
    }
    if (const std::uint32_t left = sends().requests + receives().requests; left != 0)
      say("Polling will complete the {} that it still has.", count_of(left, "request"));
  }

  void explain_state() {
    if (state_ == IBV_QPS_RESET)
      say("It is in RESET: it waits to be {}.", is_ud_ ? "activated" : "connected");
    if (state_ == IBV_QPS_INIT) say("It is in INIT: it takes receives, but no packet before RTR.");
    if (state_ == IBV_QPS_RTR) say("It is in RTR: it receives, but cannot send before RTS.");
    if (!progress_ || state_ < IBV_QPS_RTR) return;
    if (!hw::is_valid_pkey(progress_->pkey))
      say("Its entry of the P_Key table is empty, so it sends and receives nothing.");
    if (is_rc_ && progress_->link_is_down != 0) say("The link to its peer is down.");
  }

  void explain_sends() {
    if (sends().unread_cqes != 0) say("Sends are done, and wait for a poll of the send CQ.");
    if (sends().requests == 0) return;
    if (progress_ && is_rc_ && progress_->sends_waiting != 0) return explain_transport(*progress_);
    if (sends().unread_cqes != 0) return;
    if (progress_ || !is_rc_)
      return say("The device still has {}.", count_of(sends().requests, "send"));
    say("It waits for the peer to answer {}. The peer may have no receive posted, or may be gone: "
        "see whether requester_rnr_naks or requester_timeouts rises.",
        count_of(sends().requests, "send"));
  }

  void explain_transport(const Progress& progress) {
    using enum hw::Counter;
    if (progress.setback == requester_rnr_naks) {
      return say("It waits for the peer, QP number {}, to post a receive: that answers with RNR.",
                 progress.peer);
    }
    if (progress.packets_in_flight == 0)
      return say("Its next send waits for room on the port, or for a fence.");
    const bool fetches = backlogs_.oldest_send == IBV_WC_RDMA_READ ||
                         backlogs_.oldest_send == IBV_WC_FETCH_ADD ||
                         backlogs_.oldest_send == IBV_WC_COMP_SWAP;
    say("It waits for the peer, QP number {}, to {} PSN {}, with {} in flight.", progress.peer,
        fetches ? "answer" : "acknowledge", progress.unacknowledged_psn,
        count_of(progress.packets_in_flight, "packet"));
    if (progress.timeout == 0) say("Its timeout is 0, so it never tries again or gives up.");
    if (progress.setback == requester_timeouts) {
      say("Nothing has come back: {} of {} retries are used, {:.3g} ms apart. The peer is gone or "
          "not ready, the path loses packets, or the address or QP number is wrong.",
          progress.retries_used, progress.retry_cnt, std::ldexp(0.004096, progress.timeout));
    } else if (progress.setback != count) {
      say("Packets were lost or reordered, or the ends disagree on the PSN: it has gone back.");
    }
  }

  void explain_receives() {
    if (receives().unread_cqes != 0) {
      say("{} arrived, waiting for a poll of the receive CQ.",
          count_of(receives().unread_cqes, "message"));
    }
    if (!progress_) return;
    if (progress_->starved != 0 && progress_->receives_waiting == 0)
      say("The peer has a message for it and is refused with RNR: post a receive.");
    if (progress_->has_gap != 0) {
      say("It waits for PSN {}, and has got a later one: a packet was lost, or the ends disagree "
          "on the PSN.",
          progress_->expected_psn);
    }
  }

  void explain_drop() {
    if (progress_ && !drop_cause(progress_->last_drop).empty())
      say("The last packet that it dropped: {}.", drop_cause(progress_->last_drop));
  }

  void list_facts() {
    Fields& facts = result_.facts;
    facts = {{"sends_outstanding", sends().requests},
             {"receives_outstanding", receives().requests},
             {"unread_cqes", sends().unread_cqes + receives().unread_cqes}};
    if (sends().requests != 0) facts.push_back({"oldest_send_wr_id", sends().oldest_wr_id});
    if (!progress_ || !is_rc_) return;
    facts.insert(facts.end(), {{"unacknowledged_psn", progress_->unacknowledged_psn},
                               {"packets_in_flight", progress_->packets_in_flight},
                               {"expected_psn", progress_->expected_psn},
                               {"retries_used", progress_->retries_used}});
  }

  bool is_rc_;
  bool is_ud_;
  std::optional<Progress> progress_;
  queues::Inspector::Backlogs backlogs_;
  ibv_qp_state state_;
  Explanation result_;
};

std::optional<Progress> ask_progress(const driver::Device& device, std::uint32_t qp_number) {
  const driver::Registration* rnic = debug_commands(device);
  if (rnic == nullptr || device.health().lost()) return std::nullopt;
  try {
    return rnic->call(hw::extension::QueryQpProgress{.qp_number = qp_number});
  } catch (const Error& error) {
    if (error.code() != std::errc::protocol_error) throw;
    return std::nullopt;  // its owner is destroying it
  }
}

}  // namespace

Explanation explain(const QueuePair& qp) {
  driver::QueuePair& own = *object_of(qp);
  return api::explain(own.device(), own.number(), own.options().type,
                      [&] { return queues::Inspector::backlogs(own.queues()); });
}

}  // namespace manaq::inspect

namespace manaq::api {

inspect::Explanation explain(driver::Device& device, std::uint32_t qp_number, ibv_qp_type type,
                             const std::function<queues::Inspector::Backlogs()>& backlogs) {
  const auto progress = inspect::ask_progress(device, qp_number);
  return inspect::Explainer(type, progress, backlogs()).run();
}

}  // namespace manaq::api
