#include "manaq/gsi.hpp"

#include "api/renewable.hpp"
#include "driver/objects/gsi.hpp"

namespace manaq {

static_assert(kGsiQpn == hw::kGsiQpn && kGsiQkey == hw::kGsiQkey);

GsiQueuePair::GsiQueuePair(const ProtectionDomain& domain, const Context& context,
                           const GsiOptions& options)
    : Handle(std::make_shared<driver::GsiQueuePair>(object_of(domain)->current(),
                                                    object_of(context), options)) {}

Posted GsiQueuePair::post_send(std::span<const GsiSend> requests) noexcept {
  const driver::Context::Use use(object().context());
  return object().post_send(requests);
}

Posted GsiQueuePair::post_recv(std::span<const RecvRequest> requests) noexcept {
  const driver::Context::Use use(object().context());
  return object().post_recv(requests);
}

std::size_t GsiQueuePair::poll(std::span<ibv_wc> completions) noexcept {
  const driver::Context::Use use(object().context());
  return object().poll(completions);
}

void GsiQueuePair::arm() noexcept {
  const driver::Context::Use use(object().context());
  object().arm();
}

}  // namespace manaq
