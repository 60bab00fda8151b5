// How a controller comes, proves that its host lives, and goes.
#include "nvmf/target/controller.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/log.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf::target {
namespace {

constexpr Duration kTimeToProveLife = std::chrono::seconds(2);
// For a host that has asked for no keep-alive.
constexpr Duration kChallengeInterval = std::chrono::seconds(30);

}  // namespace

Controller::Controller(Connection connection, const QueueParameters& parameters, TargetImpl& target,
                       QueueSlot& queue_slot)
    : Queue(std::move(connection), parameters, target),
      target_(target),
      queue_slot_(queue_slot),
      changed_(target.home()),
      watchdog_(target.home(), [this] { on_silence(); }) {}

Controller::~Controller() {
  for (const auto& [id, queue_slot] : io_queues_) queue_slot->controller = nullptr;
  target_.owe(host(), -queues_owed_);
  notify();
  target_.forget(id_);
}

void Controller::notify() noexcept {
  changed_.notify_all();
  for (const std::uint16_t id : watchers_) {
    if (Controller* watcher = target_.find_controller(id)) watcher->changed_.notify_all();
  }
}

bool Controller::serves(const std::string& subsystem_nqn,
                        const std::string& host_nqn) const noexcept {
  return subsystem_ != nullptr && subsystem_->nqn() == subsystem_nqn && host_nqn_ == host_nqn;
}

ConnectedHost Controller::connected_host() const {
  return {.controller_id = id_,
          .host_nqn = host_nqn_,
          .subsystem_nqn = subsystem_ != nullptr ? subsystem_->nqn() : std::string(kDiscoveryNqn),
          .peer = connection().peer(),
          .local = connection().local(),
          .io_queues = io_queues_.size(),
          .since = connected_at_};
}

// Linux: nvmet_execute_admin_connect.
Task<Answer> Controller::admit() {
  const ConnectRequest& request = connect_request();
  if (request.controller_id != kAnyController) co_return bad_datum(offsetof(ConnectData, cntlid));
  if (request.subsystem_nqn != kDiscoveryNqn) {
    const auto subsystem = target_.find_subsystem(request.subsystem_nqn);
    if (subsystem == nullptr) co_return bad_datum(offsetof(ConnectData, subnqn));
    if (!subsystem->allows(request.host_nqn)) {
      log::warning("{:?} is not allowed to use {}", request.host_nqn, subsystem->nqn());
      co_return Code::connect_host;
    }
    if (target_.spare_queues() == 0) co_return Code::connect_busy;
  }
  if (id_ == 0) id_ = target_.enrol(*this).value_or(0);
  co_return id_ != 0 ? Answer(Code::success, id_) : Answer(Code::connect_busy);
}

Task<Answer> Controller::establish() {
  const ConnectRequest& request = connect_request();
  if (request.subsystem_nqn != kDiscoveryNqn) {
    std::shared_ptr<const Subsystem> subsystem = target_.find_subsystem(request.subsystem_nqn);
    if (subsystem == nullptr || !is_let_in_by(*subsystem) || target_.spare_queues() == 0)
      co_return Code::connect_busy;  // its next Connect gets the true cause
    subsystem_ = std::move(subsystem);
  }
  target_.note_connected(queue_slot_);
  host_nqn_ = request.host_nqn;
  connected_at_ = worker().now();

  if (subsystem_ == nullptr) {
    discovery_log_.update(target_, host_nqn_);
  } else {
    io_view_.subsystem = subsystem_;
    io_view_.controller_id = id_;
    withhold_unknown_namespaces();
    queues_granted_ = 1;  // Set Features cannot answer with less
    update_queues_owed();
    target_.note_established(id_);
    worker().spawn(outlast_stale_controllers());
  }
  keep_alive_ = std::chrono::milliseconds(request.terms.keep_alive_ms);
  feed_watchdog();
  target_.announce({HostEvent::Kind::came, connected_host()});
  co_return Answer(Code::success, id_);
}

// A host that reconnects sends its unfinished writes again, and then newer ones. If a write of its
// old controller landed after those, it would undo them. But a host may also have several paths, so
// each of its other controllers either proves to be alive, or ends with all its I/O. Only I/O
// waits for that, since SPDK gives Connect no more than 500 ms. It also waits for what a reload
// is taking off its stores, such as the writes of a host that has been revoked.
std::vector<std::uint16_t> Controller::find_rivals() {
  std::vector<std::uint16_t> rivals;
  const auto watch = [&](Controller& other) {
    if (other.watchers_.insert(id_).second) rivals.push_back(other.id_);
  };
  for (Controller* other : target_.controllers_of(host_nqn_)) {
    if (other == this || !other->serves(subsystem_->nqn(), host_nqn_)) continue;
    watch(*other);
    other->challenge();
    share_write_order(*other);
  }
  if (!target_.is_reloading()) return rivals;
  for (const auto& [id, other] : target_.controllers()) {
    if (other != this && other->subsystem_ != nullptr && other->is_changing() &&
        other->subsystem_->shares_a_store_with(*subsystem_))
      watch(*other);
  }
  return rivals;
}

Task<> Controller::outlast_stale_controllers() {
  const std::vector<std::uint16_t> others = find_rivals();
  const auto in_doubt = [this](std::uint16_t id) {
    const Controller* other = target_.find_controller(id);
    return other != nullptr &&
           (other->open_challenges_ != 0 || !other->is_open() || other->is_changing());
  };
  hold();
  try {
    while (is_open() && std::ranges::any_of(others, in_doubt)) co_await changed_.wait();
  } catch (const Error&) {
    close();  // the worker stops
  }
  for (const std::uint16_t id : others) {
    if (Controller* other = target_.find_controller(id)) other->watchers_.erase(id_);
  }
  if (is_open()) {
    io_view_.fenced = false;
    update_io_queues(Drain::no);
  }
  release();
}

// The other's writes had no order while it was alone, so this one's I/O waits until they have
// ended.
void Controller::share_write_order(Controller& other) {
  std::shared_ptr<WriteOrder>& order = io_view_.write_order;
  if (other.io_view_.write_order != nullptr) {
    order = other.io_view_.write_order;
    return;
  }
  other.io_view_.write_order = order = std::make_shared<WriteOrder>();
  other.update_io_queues(Drain::yes);
}

// The host's adapter acknowledges an empty WRITE, if it still has the connection. If not, it
// closes.
void Controller::challenge() {
  if (!is_open()) return;
  ++open_challenges_;
  connection().write({}, {}).within(kTimeToProveLife).then([this](const Result& result) {
    --open_challenges_;
    if (result.status == Status::failed || result.status == Status::timed_out)
      ++target_.stale_controllers;
    notify();
  });
}

void Controller::feed_watchdog() {
  if (!is_open()) return;
  watchdog_.start(keep_alive_.count() != 0 ? keep_alive_ + kKeepAliveGrain : kChallengeInterval);
}

// Linux: nvmet_keep_alive_timer.
void Controller::on_silence() {
  if (configuring_) return feed_watchdog();  // the host is waiting for the disk
  if (keep_alive_.count() == 0) {
    challenge();
    return feed_watchdog();
  }
  ++target_.keep_alive_timeouts;
  why_ended_ = fmt::format("it has sent no Keep Alive for {} ms", keep_alive_.count());
  expel(why_ended_);
}

void Controller::on_closed() {
  if (why_ended_.empty()) why_ended_ = connection().why_closed();
  if (is_established()) target_.announce({HostEvent::Kind::went, connected_host(), why_ended_});
  watchdog_.stop();
  for (const auto& [id, queue_slot] : io_queues_) queue_slot->evict();
  update_queues_owed();
  notify();
}

void Controller::update_queues_owed() noexcept {
  const auto owed = static_cast<std::ptrdiff_t>(
      is_open() ? queues_granted_ - std::min(queues_granted_, io_queues_.size()) : 0);
  target_.owe(host(), owed - std::exchange(queues_owed_, owed));
}

Answer Controller::attach(QueueSlot& queue_slot, std::uint16_t queue_id) {
  if (!is_open()) return bad_datum(offsetof(ConnectData, cntlid));
  if (status_ != kReady || configuring_ || !io_queues_.emplace(queue_id, &queue_slot).second)
    return Code::command_sequence;
  target_.note_connected(queue_slot);
  queue_slot.controller = this;
  update_queues_owed();
  return {Code::success, id_};
}

void Controller::detach(QueueSlot& queue_slot) noexcept {
  std::erase_if(io_queues_, [&](const auto& entry) { return entry.second == &queue_slot; });
  queue_slot.controller = nullptr;
  update_queues_owed();
  notify();
}

Task<> Controller::drop_io_queues() {
  for (const auto& [id, queue_slot] : io_queues_) queue_slot->evict();
  while (!io_queues_.empty()) co_await changed_.wait();
}

// The answer waits until the change is complete, so the status never shows one under way.
// Linux: nvmet_update_cc.
Task<Answer> Controller::configure(std::uint32_t value) {
  if (std::exchange(configuring_, true)) co_return Code::command_sequence;
  const bool enables = (value & kEnable) != 0;
  const bool shuts_down = (value & kAnyShutDown) != 0;
  if (!enables || shuts_down) co_await drop_io_queues();

  Code flushed = Code::success;
  if (shuts_down && subsystem_ != nullptr) {
    const std::shared_ptr<const Subsystem> subsystem = subsystem_;
    for (const std::shared_ptr<const Namespace>& volume : subsystem->volumes()) {
      if (!is_open()) break;
      const std::exception_ptr failure = co_await volume->flush(worker());
      if (failure) flushed = volume->status_for(failure, Code::write_fault);
    }
  }
  if (!enables) {
    for (Slot* request : std::exchange(event_requests_, {})) await_capsule(*request);
    event_is_masked_ = false;
  }
  // Discovery has no use for the sizes of I/O queue entries.
  const std::uint32_t setup = value & ~(kEnable | kAnyShutDown) & 0x00FF'FFFF;
  const bool possible = setup == kPlainConfiguration || (setup == 0 && subsystem_ == nullptr);
  status_ = 0;
  if (enables) status_ |= possible ? kReady : kFatal;
  if (shuts_down) status_ |= flushed == Code::success ? kHasShutDown : kFatal;
  configuration_ = value;
  configuring_ = false;
  co_return flushed;
}

}  // namespace manaq::nvmf::target
