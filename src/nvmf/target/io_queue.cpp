// How an I/O queue joins its controller, follows its changes, and keeps order with other paths.
#include "nvmf/target/io_queue.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "nvmf/target/controller.hpp"

namespace manaq::nvmf::target {
namespace {

// Linux gives up on a command after as long.
constexpr Duration kTimeToTakeData = std::chrono::seconds(30);

}  // namespace

IoQueue::IoQueue(Connection connection, const QueueParameters& parameters, TargetImpl& target,
                 QueueSlot& queue_slot)
    : Queue(std::move(connection), parameters, target),
      target_(target),
      queue_slot_(queue_slot),
      worker_index_(queue_slot.worker.index()),
      max_transfer_bytes_(target.config().max_transfer_bytes),
      packet_bytes_(parameters.packet_bytes),
      disk_queue_(target.disks().queue_of(queue_slot.worker)),
      task_ended_(queue_slot.worker),
      turn_came_(queue_slot.worker),
      wake_([&queue_slot] {
        queue_slot.worker.submit([place = queue_slot.shared_from_this()](Worker&) {
          if (place->queue != nullptr) static_cast<IoQueue*>(place->queue)->turn_came_.notify_all();
        });
      }),
      buffer_room_(queue_slot.worker) {}

// A worker that stops may have destroyed tasks that had a turn.
IoQueue::~IoQueue() {
  for (Slot& slot : slots()) end_turn(slot);
}

Controller* IoQueue::find_controller() const {
  const ConnectRequest& request = connect_request();
  Controller* controller = target_.find_controller(request.controller_id);
  const bool is_its_own =
      controller != nullptr && controller->serves(request.subsystem_nqn, request.host_nqn);
  return is_its_own ? controller : nullptr;
}

Task<Answer> IoQueue::admit() {
  const auto exists = [this] { return find_controller() != nullptr; };
  const bool has_controller = co_await worker().call(target_.home(), exists);
  if (!has_controller) co_return bad_datum(offsetof(ConnectData, cntlid));
  co_return Answer(Code::success, connect_request().controller_id);
}

// Linux: nvmet_execute_io_connect.
Task<Answer> IoQueue::establish() {
  IoView view;
  const auto attach = [&]() -> Answer {
    Controller* controller = find_controller();
    if (controller == nullptr || !is_let_in_by(*controller->io_view().subsystem))
      return bad_datum(offsetof(ConnectData, cntlid));
    const Answer answer = controller->attach(queue_slot_, connect_request().terms.queue_id);
    if (answer.code == Code::success) view = controller->io_view();
    return answer;
  };
  const Answer answer = co_await worker().call(target_.home(), attach);
  view_ = std::move(view);
  co_return answer;
}

Task<> IoQueue::adopt(IoView view, Drain drain) {
  const IoView old = std::exchange(view_, std::move(view));
  const std::uint32_t number = ++views_;
  for (Slot* slot : std::exchange(behind_fence_, {})) {
    if (is_open()) execute(*slot);
  }
  if (drain == Drain::no) co_return;
  hold();
  co_await await_commands_before(number);
  release();
}

Task<> IoQueue::await_commands_before(std::uint32_t view) {
  try {
    // Sends complete in order, so after this one the device has left the stores' memory.
    const Operation marker = connection().write({}, {}).within(kTimeToTakeData);
    co_await marker;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the worker has closed it long ago
  }
  const auto is_older = [view](const Slot& slot) { return slot.task_view.value_or(view) < view; };
  while (std::ranges::any_of(slots(), is_older)) {
    try {
      // Such a command may have posted its READ behind a send that the host never takes.
      const bool has_ended = co_await task_ended_.wait(worker().now() + kTimeToTakeData);
      if (!has_ended && is_open()) connection().write({}, {}).within(kTimeToTakeData).detach();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the tasks end with the worker too
    }
  }
}

void IoQueue::on_closed() {
  buffer_room_.notify_all();
  turn_came_.notify_all();
}

Task<> IoQueue::await_turn(Slot& slot, std::uint64_t offset, std::uint64_t bytes) {
  WriteOrder::Number rival = view_.write_order->enter(
      slot.claim, {slot.command.namespace_id, offset, bytes, view_.controller_id, &wake_});
  // The READ of its data, which is yet to come, is answer enough.
  if (slot.command.opcode == Opcode::write && slot.used_key) rival = 0;
  if (rival > probed_after_) {
    probed_after_ = slot.claim.number();
    connection().write({}, {}).then([this, number = probed_after_](const Result& result) {
      if (!result) return close();
      alive_after_ = number;
      turn_came_.notify_all();
    });
  }
  while (is_open() && (rival > alive_after_ || slot.claim.must_wait())) co_await turn_came_.wait();
}

void IoQueue::end_turn(Slot& slot) {
  if (slot.claim.is_entered()) view_.write_order->leave(slot.claim);
}

}  // namespace manaq::nvmf::target
