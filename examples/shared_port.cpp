// A DPDK program that runs its own port, and serves one echo_client on it beside its own frames:
//   shared_port --no-huge --no-pci --vdev net_af_packet0,iface=eth1
#include <rte_eal.h>
#include <rte_ethdev.h>

#include <array>
#include <iostream>
#include <manaq/manaq.hpp>
#include <manaq/shared_port.hpp>

namespace {

constexpr std::uint16_t kPort = 0;
constexpr std::uint16_t kLentQueue = 0;  // a program that also sends would have a queue of its own

bool start_port() {
  const rte_eth_conf settings{};
  rte_mempool* pool = rte_pktmbuf_pool_create("own", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
  return pool != nullptr && rte_eth_dev_configure(kPort, 1, 1, &settings) == 0 &&
         rte_eth_rx_queue_setup(kPort, 0, 512, 0, nullptr, pool) == 0 &&
         rte_eth_tx_queue_setup(kPort, kLentQueue, 512, 0, nullptr) == 0 &&
         rte_eth_dev_start(kPort) == 0;
}

manaq::Task<> echo_once(manaq::Listener listener, bool& done) {
  manaq::Connection peer = co_await listener.accept();
  const manaq::Buffer buffer = peer.worker().buffer(64);
  const std::uint32_t bytes = (co_await peer.receive(buffer)).check();
  co_await peer.send(buffer.first(bytes));
  co_await peer.closed();
  done = true;
}

void serve() {
  manaq::Config config;
  const manaq::SharedPort shared(kPort, kLentQueue, config);
  const manaq::Runtime runtime(config);
  manaq::Worker& worker = runtime.worker();
  bool done = false;
  worker.spawn(echo_once(worker.listen(7471), done));
  std::cout << "listening" << std::endl;  // NOLINT(performance-avoid-endl)

  std::size_t own_frames = 0;
  std::array<rte_mbuf*, 32> burst{};
  while (!done) {
    worker.poll();
    const std::size_t received = rte_eth_rx_burst(kPort, 0, burst.data(), burst.size());
    const std::size_t left = shared.take(std::span(burst).first(received));
    own_frames += left;  // the program's own work goes here
    rte_pktmbuf_free_bulk(burst.data(), static_cast<unsigned>(left));
  }
  std::cout << own_frames << " frames were not for manaq\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (rte_eal_init(argc, argv) < 0 || !start_port()) {
    std::cerr << "cannot start port 0\n";
    return 1;
  }
  serve();  // the runtime and the shared port end first
  rte_eth_dev_stop(kPort);
  rte_eth_dev_close(kPort);
  return rte_eal_cleanup();
} catch (const manaq::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
