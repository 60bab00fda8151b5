#include "manaq/shared_receive_queue.hpp"

#include "api/renewable.hpp"
#include "driver/objects/shared_receive_queue.hpp"

namespace manaq {

static_assert(SharedReceiveQueue::kMostLent == queues::ReceiveLender::kMostLent);

SharedReceiveQueue::SharedReceiveQueue(const ProtectionDomain& domain, const Context& context,
                                       const SharedReceiveQueueOptions& options)
    : Handle(std::make_shared<driver::SharedReceiveQueue>(object_of(domain)->current(),
                                                          object_of(context), options)) {}

Posted SharedReceiveQueue::post_recv(std::span<const RecvRequest> requests) noexcept {
  const driver::Context::Use use(object().context());
  return object().queue().post(requests);
}

void SharedReceiveQueue::set_limit(std::uint32_t limit) { object().set_limit(limit); }

std::uint32_t SharedReceiveQueue::limit() const { return object().limit(); }

std::uint32_t SharedReceiveQueue::number() const noexcept { return object().number(); }

const SharedReceiveQueueOptions& SharedReceiveQueue::options() const noexcept {
  return object().options();
}

}  // namespace manaq
