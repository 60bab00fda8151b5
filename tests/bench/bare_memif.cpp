#include "bare_memif.hpp"

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>

#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

namespace bench {
namespace {

constexpr unsigned kLog2Ring = 9;
constexpr std::uint16_t kSlotBytes = 4224;
constexpr unsigned kMbufs = 1023;
constexpr unsigned kMbufCache = 256;

void check(int result, const char* call) {
  if (result >= 0) return;
  throw std::runtime_error(
      fmt::format("{} failed: {}", call, rte_strerror(rte_errno != 0 ? rte_errno : -result)));
}

}  // namespace

BareMemif::BareMemif(const std::string& socket, bool server, unsigned cpu) {
  std::vector<std::string> words = {
      "memif_floor",
      "--no-huge",
      "-m64",
      "--iova-mode=va",
      "--no-pci",
      "--no-shconf",
      "--no-telemetry",
      "--log-level=*:error",
      fmt::format("--lcores=0@{}", cpu),
      fmt::format("--vdev=net_memif0,role={},socket={},rsize={},bsize={}",
                  server ? "server" : "client", socket, kLog2Ring, kSlotBytes)};
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (std::string& word : words) argv.push_back(word.data());
  check(rte_eal_init(static_cast<int>(argv.size()), argv.data()), "rte_eal_init");

  pool_ = rte_pktmbuf_pool_create("frames", kMbufs, kMbufCache, 0,
                                  RTE_PKTMBUF_HEADROOM + kSlotBytes, SOCKET_ID_ANY);
  check(pool_ == nullptr ? -1 : 0, "rte_pktmbuf_pool_create");
  const rte_eth_conf defaults = {};
  check(rte_eth_dev_get_port_by_name("net_memif0", &port_), "finding the memif port");
  check(rte_eth_dev_configure(port_, 1, 1, &defaults), "rte_eth_dev_configure");
  check(rte_eth_rx_queue_setup(port_, 0, 1 << kLog2Ring, SOCKET_ID_ANY, nullptr, pool_),
        "rte_eth_rx_queue_setup");
  check(rte_eth_tx_queue_setup(port_, 0, 1 << kLog2Ring, SOCKET_ID_ANY, nullptr),
        "rte_eth_tx_queue_setup");
  check(rte_eth_dev_start(port_), "rte_eth_dev_start");
}

void BareMemif::await_link() const {
  for (rte_eth_link link = {}; link.link_status != RTE_ETH_LINK_UP;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    check(rte_eth_link_get_nowait(port_, &link), "rte_eth_link_get_nowait");
  }
}

}  // namespace bench
