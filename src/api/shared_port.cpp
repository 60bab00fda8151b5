#include "manaq/shared_port.hpp"

#include "softnic/link/ethdev/lent_port.hpp"

namespace manaq {

SharedPort::SharedPort(std::uint16_t port, std::uint16_t transmit_queue, Config& config)
    : lent_(softnic::LentPort::lend(port, transmit_queue, config.device.addresses)) {
  config.port.kind = PortKind::dpdk;
  config.port.device = lent_->name();
}

std::size_t SharedPort::take(std::span<rte_mbuf*> burst) const noexcept {
  return lent_->take(burst);
}

}  // namespace manaq
