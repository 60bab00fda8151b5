#include "softnic/link/ethdev/receive_interrupts.hpp"

#include <rte_epoll.h>
#include <rte_ethdev.h>

#include <array>

namespace manaq::softnic {

std::unique_ptr<ReceiveInterrupts> ReceiveInterrupts::of(EthdevId id, std::uint16_t queues) {
  auto made = std::make_unique<ReceiveInterrupts>(id);
  for (; made->queues_ != queues; ++made->queues_) {
    if (rte_eth_dev_rx_intr_ctl_q(id, made->queues_, made->all_.get(), RTE_INTR_EVENT_ADD,
                                  nullptr) != 0)
      return nullptr;
  }
  return made;
}

ReceiveInterrupts::ReceiveInterrupts(EthdevId id) : id_(id) {
  armed_.add(all_.get(), 0);
  armed_.add(raised_.get());
}

ReceiveInterrupts::~ReceiveInterrupts() {
  for (std::uint16_t queue = 0; queue < queues_; ++queue)
    rte_eth_dev_rx_intr_ctl_q(id_, queue, all_.get(), RTE_INTR_EVENT_DEL, nullptr);
}

void ReceiveInterrupts::arm() noexcept {
  std::array<rte_epoll_event, 16> earlier{};
  rte_epoll_wait(all_.get(), earlier.data(), earlier.size(), 0);
  for (std::uint16_t queue = 0; queue < queues_; ++queue) rte_eth_dev_rx_intr_enable(id_, queue);
  armed_.change(all_.get(), EPOLLIN | EPOLLONESHOT);
}

void ReceiveInterrupts::disarm() noexcept {
  raised_.clear();
  epoll_event fired{};
  if (armed_.ready({&fired, 1}).empty()) return;
  for (std::uint16_t queue = 0; queue < queues_; ++queue) rte_eth_dev_rx_intr_disable(id_, queue);
}

}  // namespace manaq::softnic
