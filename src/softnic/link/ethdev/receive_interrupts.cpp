#include "softnic/link/ethdev/receive_interrupts.hpp"

#include <rte_epoll.h>
#include <rte_ethdev.h>
#include <sys/epoll.h>

#include <array>

#include "base/fail.hpp"

namespace manaq::softnic {

std::unique_ptr<ReceiveInterrupts> ReceiveInterrupts::of(EthdevId id, std::uint16_t queues) {
  auto made = std::make_unique<ReceiveInterrupts>(id, 0);
  for (; made->queues_ != queues; ++made->queues_) {
    if (rte_eth_dev_rx_intr_ctl_q(id, made->queues_, made->all_.get(), RTE_INTR_EVENT_ADD,
                                  nullptr) != 0)
      return nullptr;
  }
  return made;
}

ReceiveInterrupts::ReceiveInterrupts(EthdevId id, std::uint16_t queues)
    : id_(id),
      queues_(queues),
      all_(epoll_create1(EPOLL_CLOEXEC)),
      armed_(epoll_create1(EPOLL_CLOEXEC)) {
  epoll_event none{};
  epoll_event readable{.events = EPOLLIN, .data = {}};
  if (epoll_ctl(armed_.get(), EPOLL_CTL_ADD, all_.get(), &none) != 0 ||
      epoll_ctl(armed_.get(), EPOLL_CTL_ADD, raised_.get(), &readable) != 0)
    fail_with_errno("watch a DPDK port");
}

ReceiveInterrupts::~ReceiveInterrupts() {
  for (std::uint16_t queue = 0; queue < queues_; ++queue)
    rte_eth_dev_rx_intr_ctl_q(id_, queue, all_.get(), RTE_INTR_EVENT_DEL, nullptr);
}

void ReceiveInterrupts::arm() noexcept {
  std::array<rte_epoll_event, 16> earlier{};
  rte_epoll_wait(all_.get(), earlier.data(), earlier.size(), 0);
  for (std::uint16_t queue = 0; queue < queues_; ++queue) rte_eth_dev_rx_intr_enable(id_, queue);
  epoll_event once{.events = EPOLLIN | EPOLLONESHOT, .data = {}};
  epoll_ctl(armed_.get(), EPOLL_CTL_MOD, all_.get(), &once);
}

void ReceiveInterrupts::disarm() noexcept {
  raised_.clear();
  epoll_event fired{};
  if (epoll_wait(armed_.get(), &fired, 1, 0) != 1) return;
  for (std::uint16_t queue = 0; queue < queues_; ++queue) rte_eth_dev_rx_intr_disable(id_, queue);
}

}  // namespace manaq::softnic
