#include "manaq/gsi.hpp"

#include "driver/control/gsi.hpp"

namespace manaq {

static_assert(kGsiQpn == hw::kGsiQpn && kGsiQkey == hw::kGsiQkey);

GsiQueuePair::GsiQueuePair(const ProtectionDomain& domain, const Context& context,
                           const GsiOptions& options)
    : Handle(
          std::make_shared<driver::GsiQueuePair>(object_of(domain), object_of(context), options)) {}

Posted GsiQueuePair::post_send(std::span<const GsiSend> requests) noexcept {
  return object().post_send(requests);
}

Posted GsiQueuePair::post_recv(std::span<const RecvRequest> requests) noexcept {
  return object().post_recv(requests);
}

std::size_t GsiQueuePair::poll(std::span<ibv_wc> completions) noexcept {
  return object().poll(completions);
}

void GsiQueuePair::arm() noexcept { object().arm(); }

}  // namespace manaq
