// How a controller follows a reload, and tells its host.
// Linux: nvmet_ns_changed, nvmet_subsys_disc_changed and nvmet_async_events_process.
#include <algorithm>
#include <utility>

#include "nvmf/target/controller.hpp"
#include "nvmf/target/io_queue.hpp"

namespace manaq::nvmf::target {
namespace {

Task<> update_queue(std::shared_ptr<TargetImpl> target, std::shared_ptr<QueueSlot> queue_slot,
                    IoView view, Drain drain) {
  if (queue_slot->queue != nullptr)
    co_await static_cast<IoQueue&>(*queue_slot->queue).adopt(std::move(view), drain);
  target->home().submit([target, queue_slot](Worker&) {
    --queue_slot->updates;
    if (queue_slot->controller != nullptr) queue_slot->controller->notify();
    target->changed.notify_all();
  });
}

}  // namespace

void Controller::update_io_queues(Drain drain) {
  for (const auto& [id, queue_slot] : io_queues_) {
    ++queue_slot->updates;
    queue_slot->worker.submit(
        [target = target_.shared_from_this(), place = queue_slot->shared_from_this(),
         view = io_view_,
         drain](Worker&) mutable { return update_queue(target, place, std::move(view), drain); });
  }
}

bool Controller::is_changing() const noexcept {
  return is_cut_off_ || std::ranges::any_of(io_queues_, [](const auto& entry) {
           return entry.second->updates != 0;
         });
}

void Controller::begin_change() {
  if (subsystem_ == nullptr) {
    // It may be proving a secret that has just been revoked.
    const ConnectRequest& asked = connect_request();
    const auto wanted = target_.find_subsystem(asked.subsystem_nqn);
    if (asked.subsystem_nqn != kDiscoveryNqn && (!wanted || !wanted->allows(asked.host_nqn)))
      close();
    return;
  }
  const std::shared_ptr<const Subsystem> next = target_.find_subsystem(subsystem_->nqn());
  if (next == subsystem_) return;
  if (next == nullptr) return cut_off("its subsystem has been removed");
  if (!next->allows(host_nqn_)) return cut_off("it is no longer allowed");
  // Even if this queue once has: its I/O queues may have come while no proof was asked for.
  if (next->secrets_of(host_nqn_) != nullptr && subsystem_->secrets_of(host_nqn_) == nullptr)
    return cut_off("it must now authenticate");
  if (!is_open()) return cut_off({});

  Drain drain = Drain::no;
  for (const std::shared_ptr<const Namespace>& volume : subsystem_->volumes()) {
    const Namespace* successor = next->find(volume->id);
    if (successor != volume.get()) drain = Drain::yes;
    if (successor == nullptr) (*io_view_.withheld)[volume->id] = true;
  }
  for (const std::shared_ptr<const Namespace>& volume : next->volumes()) {
    // The host may have been away while the old disk of that id went.
    if (volume->known_to && subsystem_->find(volume->id) == nullptr)
      (*io_view_.withheld)[volume->id] = true;
  }
  io_view_.subsystem = next;
  update_io_queues(drain);
}

// Linux sends its queued writes as soon as it has reconnected, before it looks at the namespaces.
void Controller::withhold_unknown_namespaces() {
  io_view_.withheld = std::make_shared<IoView::Flags>();
  for (const std::shared_ptr<const Namespace>& volume : io_view_.subsystem->volumes()) {
    if (volume->known_to && !volume->known_to->contains(host_nqn_))
      (*io_view_.withheld)[volume->id] = true;
  }
}

void Controller::note_identified(const Namespace& volume) {
  constexpr std::size_t kMaxKnownHosts = 4096;  // hosts choose their names
  const Namespace* next = io_view_.subsystem->find(volume.id);
  if (next == nullptr || !next->is_same_disk(volume)) return;  // a reload is removing it
  (*io_view_.withheld)[volume.id] = false;
  if (volume.known_to && volume.known_to->size() < kMaxKnownHosts)
    volume.known_to->insert(host_nqn_);
}

void Controller::cut_off(const std::string& why) {
  if (is_open()) why_ended_ = why;
  is_cut_off_ = true;
  close();
  for (const auto& [id, queue_slot] : io_queues_) queue_slot->evict();
}

void Controller::finish_change() {
  if (!is_established()) return;
  if (subsystem_ == nullptr) {
    has_event_ = discovery_log_.update(target_, host_nqn_) || has_event_;
  } else if (subsystem_ != io_view_.subsystem) {
    const std::shared_ptr<const Subsystem> old = std::exchange(subsystem_, io_view_.subsystem);
    for (std::uint32_t id = 1; id <= kMaxNamespaceId; ++id) {
      const Namespace* was = old->find(id);
      const Namespace* is = subsystem_->find(id);
      if (was != is && !(was && is && was->looks_like(*is))) changed_namespaces_.insert(id);
    }
    has_event_ = !changed_namespaces_.empty();
  }
  report_event();
}

void Controller::report_event() {
  const Notice notice = subsystem_ != nullptr ? kNamespacesChanged : kDiscoveryChanged;
  if (!has_event_ || event_is_masked_ || (event_mask_ & notice.bit) == 0 || event_requests_.empty())
    return;
  has_event_ = false;
  event_is_masked_ = true;
  Slot& request = *event_requests_.front();
  event_requests_.pop_front();
  respond(request, {Code::success, notice.result});
}

void Controller::clear_event() {
  event_is_masked_ = false;
  changed_namespaces_.clear();
  if (subsystem_ != nullptr) has_event_ = false;  // the host has just read all that there was
}

}  // namespace manaq::nvmf::target
