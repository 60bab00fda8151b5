// Event channels. As in librdmacm, an event acts on the id's QP when the program takes it.
#include "verbs/cm/id.hpp"
#include "verbs/cm/ucma_bridge.hpp"

namespace manaq::verbs {
namespace {

bool is_final(rdma_cm_event_type type) noexcept {
  return type == RDMA_CM_EVENT_DISCONNECTED || type == RDMA_CM_EVENT_REJECTED ||
         type == RDMA_CM_EVENT_UNREACHABLE || type == RDMA_CM_EVENT_DEVICE_REMOVAL;
}

void deliver(CmEvent& notice) noexcept {
  Id& id = Id::of(notice.id);
  if (notice.event == RDMA_CM_EVENT_CONNECT_RESPONSE && id.qp != nullptr) {
    notice.status = -number_on_error([&] { accept_reply(id); });
    notice.event = notice.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
    if (notice.status != 0) rdma_reject(&id, nullptr, 0);
  }
  if (notice.event == RDMA_CM_EVENT_MULTICAST_JOIN) {
    notice.status =
        -number_on_error([&] { attach_to_group(id, notice.param.ud.ah_attr.grh.dgid); });
    if (notice.status != 0) notice.event = RDMA_CM_EVENT_MULTICAST_ERROR;
  }
  if (notice.event == RDMA_CM_EVENT_REJECTED || notice.event == RDMA_CM_EVENT_CONNECT_ERROR)
    flush_qp(id);
  if (is_final(notice.event)) id.told_of_end = true;
}

// Its undelivered events go with it, and so do the ids of a listener's undelivered requests.
void move_to(Id& id, rdma_event_channel* shared) {
  std::shared_ptr<EventChannel> next = EventChannel::share(shared);
  std::vector<std::unique_ptr<CmEvent>> waiting = id.events().notices.withdraw(id.unacked);
  id.channel = next.get();
  id.held_channel = std::move(next);
  id.has_own_channel = shared == nullptr;
  for (std::unique_ptr<CmEvent>& notice : waiting) {
    Id& subject = Id::of(notice->id);
    id.tell(std::move(notice));
    if (&subject != &id) move_to(subject, shared);
  }
}

}  // namespace

void forget_event(Id& id) noexcept {
  if (id.event != nullptr) rdma_ack_cm_event(std::exchange(id.event, nullptr));
}

int complete(Id& id) {
  if (!id.is_synchronous()) return 0;
  forget_event(id);
  if (rdma_get_cm_event(id.channel, &id.event) != 0) return -1;
  if (id.event->status == 0) return 0;
  errno = id.event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : -id.event->status;
  return -1;
}

extern "C" {

rdma_event_channel* rdma_create_event_channel() {
  return null_on_error([] {
    const auto made = std::make_shared<EventChannel>();
    made->programs_share = made;
    return made.get();
  });
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  number_on_error([&] {
    if (channel == nullptr) return;
    std::shared_ptr<EventChannel> last_share =
        std::move(EventChannel::share(channel)->programs_share);
    // Programs such as rping do not wait for the thread that reads it. On its way back for the next
    // event, that must still find something to block on.
    if (const std::thread::id reader = last_share->reader;
        reader != std::thread::id() && reader != std::this_thread::get_id()) {
      static auto& kept =
          *new std::atomic<std::shared_ptr<EventChannel>>;  // NOLINT(*-non-const-global-variables)
      kept = std::move(last_share);
    }
  });
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  if (event == nullptr) {
    errno = EINVAL;
    return -1;
  }
  auto& self = *static_cast<EventChannel*>(channel);
  self.reader = std::this_thread::get_id();
  auto notice = self.notices.take();
  if (!notice) return -1;
  deliver(**notice);
  *event = notice->release();
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  return minus_one_on_error([&] {
    require(event != nullptr, "acknowledge an event", "it is null");
    const std::unique_ptr<CmEvent> notice(static_cast<CmEvent*>(event));
    Id::of(notice->listen_id != nullptr ? notice->listen_id : notice->id).unacked.acknowledge(1);
  });
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  return minus_one_on_error([&] {
    Id& self = Id::of(id);
    require(!self.is_synchronous() || (channel != nullptr && channel != self.channel),
            "migrate an id", "it is synchronous already");
    forget_event(self);
    {
      const std::scoped_lock lock(self.bridge.shard());
      move_to(self, channel);
    }
    self.unacked.await_all();
  });
}

}  // extern "C"
}  // namespace manaq::verbs
