// The kernel owns the event queues. It passes their events on through files, one record a read.
#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>

#include "base/log.hpp"
#include "base/service_thread.hpp"
#include "driver/uverbs/abi.hpp"
#include "driver/uverbs/objects.hpp"

namespace manaq::driver::uverbs {
namespace {

// The kernel drops a completion event if it is short of memory, and Linux 6.12 tells of no change
// of the port. So nobody sleeps for longer.
constexpr std::chrono::seconds kTick{1};
// Unread events take the kernel's memory.
constexpr std::uint32_t kArmsPerDiscard = 64;

}  // namespace

class KernelControlPlane::EventThread final : public Object {
 public:
  EventThread(KernelControlPlane& control, Listener& listener)
      : control_(control), listener_(listener) {
    look_at_port();
    thread_.emplace("manaq-events", [this](const EventFd& stop) { run(stop); });
  }

 private:
  void look_at_port() { listener_.on_link(control_.query_port().state == IBV_PORT_ACTIVE); }

  void run(const EventFd& stop) noexcept {
    std::array<pollfd, 2> watched{{{control_.file_.events(), POLLIN, 0}, {stop.get(), POLLIN, 0}}};
    while (!control_.health().lost()) {
      const bool has_news = wait_for_any(watched, kTick);
      if (watched[1].revents != 0) return;
      control_.catch_up(listener_);
      try {
        if (!has_news && !control_.health().lost()) look_at_port();
      } catch (const std::exception& error) {
        log::debug("{}", error.what());
      }
      control_.tick_.signal();
    }
    control_.tick_.signal();
  }

  KernelControlPlane& control_;
  Listener& listener_;
  std::optional<ServiceThread> thread_;
};

KernelPage::KernelPage(CommandFile& file, std::uint32_t vector, const EventFd& tick)
    : doorbells_(bus::CombiningPage{file.doorbells()}), vector_(vector), tick_(tick) {
  const ib_uverbs_create_comp_channel request{};
  ib_uverbs_create_comp_channel_resp created{};
  file.call({IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, "create a context", bytes_of(request),
             writable_bytes_of(created)});
  channel_ = Descriptor(static_cast<int>(created.fd));
  make_nonblocking(channel_);
}

bool KernelPage::discard_events() noexcept {
  bool any = false;
  for (ib_uverbs_comp_event_desc event{}; read(channel_.get(), &event, sizeof event) > 0;)
    any = true;
  arms_ = 0;
  return any;
}

bool KernelPage::trim_events() noexcept { return ++arms_ == kArmsPerDiscard && discard_events(); }

std::unique_ptr<ControlPlane::Page> KernelControlPlane::create_page() {
  return std::make_unique<KernelPage>(file_, next_vector_++ % file_.vectors(), tick_);
}

std::unique_ptr<ControlPlane::Object> KernelControlPlane::listen(Listener& listener) {
  return std::make_unique<EventThread>(*this, listener);
}

void KernelControlPlane::catch_up(Listener& listener) noexcept {
  if (file_.is_forked()) return;  // the lock may be held for ever
  const std::scoped_lock lock(reading_events_);
  while (const std::optional<ib_uverbs_async_event_desc> event = file_.next_event()) {
    const std::uint32_t type = event->event_type;
    if (type == IBV_EVENT_QP_FATAL) {
      if (const auto found = qp_numbers_.find(event->element); found != qp_numbers_.end())
        listener.on_qp_failure(found->second);
    } else if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR) {
      if (event->element == kPort) listener.on_link(type == IBV_EVENT_PORT_ACTIVE);
    }
  }
}

}  // namespace manaq::driver::uverbs
