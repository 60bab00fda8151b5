// How an I/O queue joins its controller, and ends.
#include "nvmf/target/io_queue.hpp"

#include <utility>

#include "nvmf/target/controller.hpp"

namespace manaq::nvmf::target {

IoQueue::IoQueue(Connection connection, const QueueParameters& parameters, TargetImpl& target,
                 QueueSlot& queue_slot)
    : Queue(std::move(connection), parameters),
      target_(target),
      queue_slot_(queue_slot),
      max_transfer_bytes_(target.config().max_transfer_bytes),
      packet_bytes_(parameters.packet_bytes),
      disk_queue_(target.disks().queue_of(queue_slot.worker)),
      buffer_room_(queue_slot.worker) {}

// Linux: nvmet_execute_io_connect.
Task<Answer> IoQueue::connect(ConnectRequest connect_request) {
  std::shared_ptr<const Subsystem> subsystem;
  bool fenced = true;
  const auto attach = [&]() -> Answer {
    Controller* controller = target_.find_controller(connect_request.controller_id);
    if (controller == nullptr ||
        !controller->serves(connect_request.subsystem_nqn, connect_request.host_nqn))
      return bad_datum(offsetof(ConnectData, cntlid));
    const Answer answer = controller->attach(queue_slot_, connect_request.terms.queue_id);
    if (answer.code != Code::success) return answer;
    subsystem = controller->subsystem();
    fenced = controller->is_fenced();
    return answer;
  };
  const Answer answer = co_await worker().call(target_.home(), attach);
  subsystem_ = std::move(subsystem);
  if (!fenced) on_unfenced();
  co_return answer;
}

void IoQueue::on_unfenced() {
  fenced_ = false;
  for (Slot* slot : std::exchange(behind_fence_, {})) {
    if (is_open()) execute(*slot);
  }
}

void IoQueue::on_closed() { buffer_room_.notify_all(); }

}  // namespace manaq::nvmf::target
