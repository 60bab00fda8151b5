// The extensions' commands for what a QP receives: shared receive queues, and multicast groups.
#include "softnic/device/rnic.hpp"

namespace manaq::softnic {
namespace {

// One that its engine can find, and that keeps its doorbell page, for as long as it lives.
struct ListedSrq : SharedReceives {
  ListedSrq(std::shared_ptr<Engine> page_engine, Parts parts)
      : SharedReceives(std::move(parts)), engine(std::move(page_engine)), id(engine->add(*this)) {}
  ~ListedSrq() { engine->remove_shared_receives(id); }

  std::shared_ptr<Engine> engine;
  hw::QueueId id;
};

}  // namespace

hw::extension::CreateSrq::Response Rnic::run(const hw::extension::CreateSrq& request) {
  require_adapter(request.adapter);
  srqs_.require_room();
  require(request.sges >= 1 && request.sges <= adapter_.traits.receive_sges, "too many SGEs");
  SharedReceives::Parts parts{.wqes = work_queue(request.region, {}),
                              .stride = hw::wqe_bytes(hw::OobSize::small, request.sges),
                              .page = request.doorbell_page,
                              .domain = gdma_.domain(request.pd),
                              .events = opened_->errors,
                              .cookie = request.cookie};
  std::shared_ptr<Engine> engine = pages_.engine_of(request.doorbell_page);
  const DoorbellPages::Hold hold(pages_, request.doorbell_page);
  const auto listed = std::make_shared<ListedSrq>(std::move(engine), std::move(parts));
  const hw::extension::SrqHandle handle = srqs_.add(listed);
  gdma_.take_over(request.region);
  return {.srq = handle, .id = listed->id};
}

void Rnic::run(const hw::extension::DestroySrq& request) {
  const DoorbellPages::Hold hold(pages_, srqs_[request.srq]->page());
  srqs_.remove(request.srq);
}

hw::extension::SrqLimit::Response Rnic::run(const hw::extension::SrqLimit& request) {
  SharedReceives& shared = *srqs_[request.srq];
  const DoorbellPages::Hold hold(pages_, shared.page());
  if (request.limit != hw::extension::SrqLimit::kUnchanged) {
    require(request.limit <= shared.depth(), "the limit is above the queue's depth");
    shared.set_limit(static_cast<std::uint32_t>(request.limit));
  }
  return {.limit = shared.limit()};
}

void Rnic::run(const hw::extension::ConfigureQp& request) {
  QueuePair& qp = *qps_[request.qp];
  const DoorbellPages::Hold hold(pages_, qp.page());
  require(qp.state() == IBV_QPS_RESET && !qp.shares_receives(), "the queue pair is in use");
  if (request.srq != hw::extension::SrqHandle{}) {
    const std::shared_ptr<SharedReceives>& shared = srqs_[request.srq];
    require(shared->page() == qp.page() && shared->domain() == qp.domain(),
            "the shared receive queue is another thread's, or in another domain");
    require(qp.offered_window() == 0, "out-of-order delivery needs receives of its own");
    qp.share_receives(shared);
  }
  if (request.has_details != 0) qp.give_details();
}

void Rnic::run(const hw::extension::SetMembership& request) {
  QueuePair& qp = *qps_[request.qp];
  request.is_member != 0 ? adapter_.multicast.attach(request.group, qp)
                         : adapter_.multicast.detach(request.group, qp);
}

}  // namespace manaq::softnic
