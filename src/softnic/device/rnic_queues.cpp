// The commands that create and destroy CQs and QPs.
#include <algorithm>
#include <bit>
#include <utility>

#include "softnic/device/rnic.hpp"

namespace manaq::softnic {
namespace {

constexpr hw::QueueId kNoEventQueue{0xFFFF};

// A CQ that its engine can find, and that keeps its doorbell page, for as long as it lives.
class ListedCq : public CompletionQueue {
 public:
  ListedCq(std::shared_ptr<Engine> engine, RingMemory memory, Identity identity)
      : CompletionQueue(std::move(memory), std::move(identity), false), engine_(std::move(engine)) {
    engine_->adapter().cqs.add(raw(id()), *engine_, *this);
  }
  ~ListedCq() { engine_->adapter().cqs.remove(raw(id())); }

 private:
  std::shared_ptr<Engine> engine_;
};

Link::IsFree is_free_in(const Adapter& adapter) noexcept {
  return [&adapter](std::uint32_t group) { return adapter.qps.owner(group) == nullptr; };
}

// A QP that its engine can find.
struct HeldQp : Immovable {
  HeldQp(std::shared_ptr<Engine> page_engine, QueuePair::Parts parts)
      : engine(std::move(page_engine)), qp(engine->scheduler(), std::move(parts)) {
    engine->adapter().qps.add(qp.number() / hw::kIdsPerQp, *engine, qp);
    engine->adapter().port.directory().set_queue_of(qp.number(),
                                                    engine->scheduler().port().index());
  }
  ~HeldQp() {
    engine->adapter().port.directory().set_queue_of(qp.number(), std::nullopt);
    engine->adapter().qps.remove(qp.number() / hw::kIdsPerQp);
    engine->adapter().port.link().note_free(engine->scheduler().port().index(), qp.number(),
                                            is_free_in(engine->adapter()));
  }

  std::shared_ptr<Engine> engine;
  QueuePair qp;
};

hw::QueueId id_of(std::uint32_t qp_number, hw::RcQueue queue) noexcept {
  const std::uint32_t space = queue < hw::rc_read ? kSendIdOffset : 0;
  return hw::QueueId{space + round_down(qp_number, hw::kIdsPerQp) + hw::kIdInGroup[queue]};
}

void check_rc_flags(const hw::CreateRcQp& request, const Traits& traits) {
  using Request = hw::CreateRcQp;
  std::uint64_t known = Request::kNoMemoryQueue;
  if (traits.has(hw::kFeaturesFixedWqes)) known |= Request::kFixedWqes;
  if (traits.has(hw::kFeatureSequenceInWqe)) known |= Request::kSequenceInWqe;
  if (traits.has(hw::extension::kOutOfOrder)) known |= hw::extension::kOutOfOrder;
  require((request.flags & ~known) == 0, "the adapter has no such kind of RC queue pair");
  require((request.flags & Request::kNoMemoryQueue) != 0 || traits.has(hw::kFeaturesFixedWqes),
          "the adapter has no memory queues");
  const std::uint32_t bytes = request.fixed_wqe_units * hw::kUnitBytes;
  require((request.flags & Request::kFixedWqes) == 0 ||
              (std::has_single_bit(bytes) && bytes <= hw::kMaxSendWqeBytes &&
               request.limits.send_sges <= hw::kMaxSendSges &&
               bytes >= hw::fixed_wqe_bytes(request.limits.send_sges)),
          "the fixed size of a WQE does not fit its SGEs");
}

}  // namespace

hw::CreateCq::Response Rnic::run(const hw::CreateCq& request) {
  require_adapter(request.adapter);
  cqs_.require_room();
  RingMemory memory = gdma_.ring(request.region, adapter_.traits.max_depth * sizeof(hw::Cqe),
                                 DmaAccess::read_write);
  const hw::QueueId id{adapter_.cqs.free_number()};
  CompletionQueue::Identity identity{
      id, request.doorbell_page,
      request.eq == kNoEventQueue ? nullptr : gdma_.event_queue(request.eq)};
  const hw::CqHandle handle = cqs_.add(std::make_shared<ListedCq>(
      pages_.engine_of(request.doorbell_page), std::move(memory), std::move(identity)));
  gdma_.take_over(request.region);
  return {.cq = handle, .id = id};
}

void Rnic::run(const hw::DestroyCq& request) {
  require_adapter(request.adapter);
  cqs_.remove(request.cq);
}

std::uint32_t Rnic::free_qp_group(hw::DoorbellPageId page) {
  Link& link = adapter_.port.link();
  if (!link.uses_host_sockets()) return adapter_.qps.free_number();
  const QueueIndex queue = pages_.engine_of(page)->scheduler().port().index();
  const DoorbellPages::Hold hold(pages_, page);
  return link.free_qp_group(queue, is_free_in(adapter_));
}

QueuePair::Parts Rnic::parts_for(hw::QpKind kind, const hw::QpParents& parents,
                                 hw::DoorbellPageId page, const hw::QpLimits& limits) {
  const Traits& traits = adapter_.traits;
  require_adapter(parents.adapter);
  qps_.require_room();
  require(limits.send_wrs <= traits.max_depth && limits.recv_wrs <= traits.max_depth &&
              limits.send_sges <= traits.send_sges && limits.recv_sges <= traits.receive_sges,
          "a queue is too deep, or has too many SGEs");
  for (const hw::CqHandle cq : {parents.send_cq, parents.recv_cq}) {
    require(pages_.engine_of(cqs_[cq]->page()).get() == pages_.engine_of(page).get(),
            "the completion queue is another thread's");
  }
  require(kind != hw::QpKind::gsi || adapter_.qps.owner(0) == nullptr, "the GSI queue pair exists");
  // Other connection managers remember the numbers of a process that was killed. Without one they
  // stay 256, 260 and so on, which a script can name.
  if (kind == hw::QpKind::gsi) adapter_.qps.skip(adapter_.qp_seed);
  const std::uint32_t number =
      kind == hw::QpKind::gsi ? hw::kGsiQpn : free_qp_group(page) * hw::kIdsPerQp;
  return {.kind = kind,
          .number = number,
          .source_number = number,
          .page = page,
          .domain = gdma_.domain(parents.pd),
          .send_cq = cqs_[parents.send_cq],
          .receive_cq = cqs_[parents.recv_cq],
          .sends = {},
          .receives = {},
          .errors = opened_->errors,
          .error_cqes = opened_->error_cqes};
}

WorkQueue Rnic::work_queue(hw::RegionHandle region, hw::CqeSource source) const {
  const bool sends = hw::cqe::IsSendQueue::of(raw(source)) != 0;
  const std::uint64_t largest_wqe = sends ? hw::kMaxSendWqeBytes : hw::kMaxRecvWqeBytes;
  return {gdma_.ring(region, adapter_.traits.max_depth * largest_wqe, DmaAccess::read), source};
}

hw::QpHandle Rnic::add(QueuePair::Parts parts) {
  std::shared_ptr<Engine> engine = pages_.engine_of(parts.page);
  const DoorbellPages::Hold hold(pages_, parts.page);
  const auto held = std::make_shared<HeldQp>(std::move(engine), std::move(parts));
  return qps_.add({held, &held->qp});
}

hw::CreateRcQp::Response Rnic::run(const hw::CreateRcQp& request) {
  check_rc_flags(request, adapter_.traits);
  const bool has_memory_queue = (request.flags & hw::CreateRcQp::kNoMemoryQueue) == 0;
  QueuePair::Parts parts =
      parts_for(hw::QpKind::rc, request.parents, request.doorbell_page, request.limits);
  constexpr std::array kQueues{hw::rc_send, hw::rc_respond, hw::rc_read, hw::rc_receive};
  hw::CreateRcQp::Response response;
  for (const hw::RcQueue queue : kQueues) response.ids[queue] = id_of(parts.number, queue);

  parts.sends =
      work_queue(request.regions[hw::rc_send], hw::from_send_queue(response.ids[hw::rc_send]));
  parts.reads =
      work_queue(request.regions[hw::rc_read], hw::from_receive_queue(response.ids[hw::rc_read]));
  parts.receives = work_queue(request.regions[hw::rc_receive],
                              hw::from_receive_queue(response.ids[hw::rc_receive]));
  // Only when asked: a guest's librdmacm would pass an offer on for programs that know nothing of
  // it.
  if ((request.flags & hw::extension::kOutOfOrder) != 0) {
    namespace ece = hw::extension::ece;
    // Twice what may be in flight, so that sending goes on while a lost packet is made good.
    parts.offered_window =
        std::clamp(2 * std::bit_ceil(adapter_.window), ece::kLeastWindow, ece::kLargestWindow);
    response.ece_offer = ece::word_for(ece::kOffer, parts.offered_window);
  }
  if (has_memory_queue) {
    response.ids[hw::rc_memory] = id_of(parts.number, hw::rc_memory);
    parts.memory_requests = work_queue(request.regions[hw::rc_memory],
                                       hw::from_send_queue(response.ids[hw::rc_memory]));
  }
  // Hardware writes there. This adapter only checks that it could.
  gdma_.unused_region(request.regions[hw::rc_respond])->open_as_memory(DmaAccess::read_write);
  response.qp = add(std::move(parts));
  for (const hw::RcQueue queue : kQueues) gdma_.take_over(request.regions[queue]);
  if (has_memory_queue) gdma_.take_over(request.regions[hw::rc_memory]);
  return response;
}

// No driver posts to its memory queue.
hw::CreateUcQp::Response Rnic::run(const hw::CreateUcQp& request) {
  require(request.flags == 0, "the adapter has no such kind of UC queue pair");
  QueuePair::Parts parts =
      parts_for(hw::QpKind::uc, request.parents, request.doorbell_page, request.limits);
  hw::CreateUcQp::Response response;
  std::ranges::transform(hw::CreateUcQp::kQueues, response.ids.begin(),
                         [&](hw::RcQueue queue) { return id_of(parts.number, queue); });
  const auto& [sends, receives, memory] = request.regions;
  parts.sends = work_queue(sends, hw::from_send_queue(response.ids[0]));
  parts.receives = work_queue(receives, hw::from_receive_queue(response.ids[1]));
  gdma_.unused_region(memory)->open_as_memory(DmaAccess::read);
  response.qp = add(std::move(parts));
  for (const hw::RegionHandle region : request.regions) gdma_.take_over(region);
  return response;
}

hw::CreateUdQp::Response Rnic::run(const hw::CreateUdQpOnVport& extended) {
  const hw::CreateUdQp& request = extended.base;
  const bool names_vport =
      request.header.request.version > 1 && adapter_.traits.has(hw::kFeatureGsiOnEveryVport);
  require((names_vport ? extended.mac.get() : adapter_.mac_of_vport(0)) == adapter_.mac,
          "the port is not on the link");
  const bool sends_for_gsi = has_pkeys() && request.type == hw::extension::kGsiSender;
  require(request.type == hw::DatagramType::ud || request.type == hw::DatagramType::gsi ||
              sends_for_gsi,
          "no such type of queue pair");
  const hw::QpKind kind = request.type == hw::DatagramType::gsi ? hw::QpKind::gsi : hw::QpKind::ud;
  QueuePair::Parts parts = parts_for(kind, request.parents, request.doorbell_page, request.limits);
  hw::CreateUdQp::Response response{.send_id = id_of(parts.number, hw::rc_send),
                                    .receive_id = hw::QueueId{parts.number}};
  if (sends_for_gsi) {
    require(qps_[gsi_]->domain() == parts.domain.get(), "QP 1 is in another domain");
    parts.source_number = hw::kGsiQpn;
  }
  if (kind != hw::QpKind::gsi || !has_pkeys() || request.send_region != hw::RegionHandle{})
    parts.sends = work_queue(request.send_region, hw::from_send_queue(response.send_id));
  parts.receives = work_queue(request.receive_region, hw::from_receive_queue(response.receive_id));
  response.qp = add(std::move(parts));
  if (kind == hw::QpKind::gsi) gsi_ = response.qp;
  gdma_.take_over(request.send_region);
  gdma_.take_over(request.receive_region);
  return response;
}

void Rnic::destroy(hw::AdapterHandle adapter, hw::QpHandle handle, bool connected) {
  require_adapter(adapter);
  require(hw::is_connected(qps_[handle]->kind()) == connected, "the queue pair is of another type");
  const DoorbellPages::Hold hold(pages_, qps_[handle]->page());
  qps_.remove(handle);
}

void Rnic::run(const hw::DestroyRcQp& request) { destroy(request.adapter, request.qp, true); }

void Rnic::run(const hw::DestroyUdQp& request) { destroy(request.adapter, request.qp, false); }

}  // namespace manaq::softnic
