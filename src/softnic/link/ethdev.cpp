#include "softnic/link/ethdev.hpp"

#include <rte_dev.h>
#include <rte_ethdev.h>

#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "softnic/link/no_fanout.hpp"
#include "softnic/link/port_privileges.hpp"

namespace manaq::softnic {
namespace {

// A device's port need not bear its name, but the iterator knows every bus's spellings.
std::optional<EthdevId> find_port(const std::string& name) {
  if (EthdevId id = 0; rte_eth_dev_get_port_by_name(name.c_str(), &id) == 0) return id;
  rte_dev_iterator ports{};
  if (rte_eth_iterator_init(&ports, name.c_str()) != 0) return std::nullopt;
  const EthdevId id = rte_eth_iterator_next(&ports);
  if (id == RTE_MAX_ETHPORTS) return std::nullopt;
  rte_eth_iterator_cleanup(&ports);
  return id;
}

int probe(const std::string& device) {
  if (!device.starts_with(kAfPacket)) return rte_dev_probe(device.c_str());
  int result = 0;
  without_fanout([&] { result = rte_dev_probe(device.c_str()); });
  return result;
}

}  // namespace

std::unique_lock<std::recursive_mutex> Ethdev::lock_list() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

Ethdev::Ethdev(const std::string& device) : name_(device.substr(0, device.find(','))) {
  const auto lock = lock_list();
  if (rte_eth_dev_get_port_by_name(name_.c_str(), &id_) == 0) {
    if (name_ == device) return;
    throw Error(std::errc::device_or_resource_busy,
                {.action = fmt::format("add the DPDK device {}", name_),
                 .cause = "there is one of that name already",
                 .remedy = "give its name alone to use it, or choose another name"});
  }
  require_capabilities(name_);
  const int result = probe(device);
  const auto id = result == 0 || result == -EEXIST ? find_port(name_) : std::nullopt;
  if (!id) {
    throw Error(std::errc::no_such_device,
                {.action = fmt::format("add the DPDK device {}", name_),
                 .cause = result == 0 ? "it has no Ethernet port"
                                      : "no driver knows it, or its driver refused it",
                 .remedy = "check its arguments, that its driver (librte-net-*) is installed, and "
                           "your privileges"});
  }
  id_ = *id;
  probed_ = result == 0;
}

Ethdev::~Ethdev() {
  const auto lock = lock_list();
  stop();
  if (owner_) rte_eth_dev_owner_unset(id_, *owner_);
  rte_eth_dev_info info{};
  if (!probed_ || rte_eth_dev_info_get(id_, &info) != 0) return;
  rte_eth_dev_close(id_);
  if (rte_dev_remove(info.device) != 0) log::warning("cannot remove the DPDK device {}", name_);
}

void Ethdev::claim() {
  rte_eth_dev_owner owner{.id = 0, .name = "manaq"};
  check(rte_eth_dev_owner_new(&owner.id), "claim");
  if (rte_eth_dev_owner_set(id_, &owner) != 0) {
    throw Error(std::errc::device_or_resource_busy,
                {.action = fmt::format("use the DPDK device {}", name_),
                 .cause = "it has an owner already",
                 .remedy = "give each adapter a port.device of its own"});
  }
  owner_ = owner.id;
}

void Ethdev::start(const Setup& setup, rte_mempool& pool) {
  rte_eth_conf settings{};
  settings.rxmode.mtu = setup.mtu.value_or(0);
  settings.intr_conf.rxq = setup.interrupts ? 1 : 0;
  check(rte_eth_dev_configure(id_, setup.queues, setup.queues, &settings), "configure");
  auto transmit_ring = static_cast<std::uint16_t>(setup.ring);
  std::uint16_t receive_ring = transmit_ring;
  check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_ring, &transmit_ring), "size the rings of");
  const int socket = rte_eth_dev_socket_id(id_);
  for (std::uint16_t queue = 0; queue < setup.queues; ++queue) {
    check(rte_eth_tx_queue_setup(id_, queue, transmit_ring, socket, nullptr),
          "set up a transmit queue of");
    const int result = rte_eth_rx_queue_setup(id_, queue, receive_ring, socket, nullptr, &pool);
    if (result < 0) blame_locked_memory(name_, pool);
    check(result, "set up a receive queue of");
  }
  check(rte_eth_dev_start(id_), "start");
  started_ = true;
}

void Ethdev::stop() noexcept {
  if (std::exchange(started_, false) && rte_eth_dev_stop(id_) != 0) {
    log::warning("cannot stop the DPDK device {}", name_);
  }
}

void Ethdev::check(int result, const char* verb) const {
  if (result >= 0) return;
  errno = -result;
  fail_with_errno(fmt::format("{} the DPDK device {}", verb, name_));
}

}  // namespace manaq::softnic
