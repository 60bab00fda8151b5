#include "driver/objects/qp_registry.hpp"

#include <tuple>

#include "driver/queues/inspector.hpp"

namespace manaq::driver {
namespace {

void add_counters(QueuePairCounters& total, const queues::QueuePair& qp) noexcept {
  const QueuePairCounters counters = queues::Inspector::counters(qp);
  total.sends += counters.sends;
  total.send_doorbells += counters.send_doorbells;
  total.read_doorbells += counters.read_doorbells;
  total.receives += counters.receives;
  total.receive_doorbells += counters.receive_doorbells;
}

}  // namespace

QpRegistry::Entry::Entry(QpRegistry& qp_registry, const queues::QueuePair& qp, const Facts& facts)
    : registry_(qp_registry) {
  const std::scoped_lock lock(registry_.mutex_);
  place_ = registry_.qps_.emplace(qp.number(), Listed{qp, facts});
}

QpRegistry::Entry::~Entry() {
  const std::scoped_lock lock(registry_.mutex_);
  add_counters(registry_.departed_, place_->second.queues);
  registry_.qps_.erase(place_);
}

void QpRegistry::Entry::note(const ControlPlane::QpChange& change) {
  const ibv_qp_attr& given = change.attributes;
  const std::scoped_lock lock(registry_.mutex_);
  Attributes& kept = place_->second.facts.attributes;
  const auto take = [&](ibv_qp_attr_mask bit, auto& field, auto value) {
    if ((change.mask & bit) != 0) field = value;
  };
  if (given.qp_state == IBV_QPS_RESET) kept = {};
  if (change.path) kept.peer = change.path->destination;
  take(IBV_QP_DEST_QPN, kept.dest_qp_num, given.dest_qp_num);
  take(IBV_QP_SQ_PSN, kept.sq_psn, given.sq_psn);
  take(IBV_QP_RQ_PSN, kept.rq_psn, given.rq_psn);
  take(IBV_QP_QKEY, kept.qkey, given.qkey);
  take(IBV_QP_PATH_MTU, kept.path_mtu, given.path_mtu);
  take(IBV_QP_PKEY_INDEX, kept.pkey_index, given.pkey_index);
  take(IBV_QP_TIMEOUT, kept.timeout, given.timeout);
  take(IBV_QP_RETRY_CNT, kept.retry_cnt, given.retry_cnt);
  take(IBV_QP_RNR_RETRY, kept.rnr_retry, given.rnr_retry);
  take(IBV_QP_MIN_RNR_TIMER, kept.min_rnr_timer, given.min_rnr_timer);
}

void QpRegistry::visit_all(const Visitor& visit) const {
  const std::scoped_lock lock(mutex_);
  for (auto place = qps_.begin(); place != qps_.end(); ++place) {
    const auto next = std::next(place);
    if (next == qps_.end() || next->first != place->first) visit(place->second);
  }
}

bool QpRegistry::visit(std::uint32_t number, const Visitor& visit) const {
  const std::scoped_lock lock(mutex_);
  const auto [first, end] = qps_.equal_range(number);
  if (first != end) visit(std::prev(end)->second);
  return first != end;
}

std::vector<std::uint32_t> QpRegistry::numbers() const {
  std::vector<std::uint32_t> numbers;
  visit_all([&](const Listed& qp) { numbers.push_back(qp.queues.number()); });
  return numbers;
}

std::optional<QueuePairCounters> QpRegistry::counters_of(std::uint32_t number) const {
  std::optional<QueuePairCounters> counters;
  std::ignore =
      visit(number, [&](const Listed& qp) { counters = queues::Inspector::counters(qp.queues); });
  return counters;
}

QueuePairCounters QpRegistry::total() const {
  const std::scoped_lock lock(mutex_);
  QueuePairCounters total = departed_;
  for (const auto& [number, qp] : qps_) add_counters(total, qp.queues);
  return total;
}

}  // namespace manaq::driver
