#include "softnic/link/port_privileges.hpp"

#include <fmt/format.h>
#include <linux/capability.h>
#include <rte_mempool.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "manaq/error.hpp"
#include "softnic/link/ethdev.hpp"

namespace manaq::softnic {
namespace {

constexpr std::string_view kAfXdp = "net_af_xdp";

bool has_capability(unsigned capability) noexcept {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  syscall(SYS_capget, &header, sets.data());
  return (sets[capability / 32].effective >> capability % 32 & 1) != 0;
}

}  // namespace

void require_capabilities(const std::string& device) {
  const bool is_xdp = device.starts_with(kAfXdp);
  std::vector<std::string_view> lacking;
  if ((is_xdp || device.starts_with(kAfPacket)) && !has_capability(CAP_NET_RAW))
    lacking.emplace_back("CAP_NET_RAW");
  if ((is_xdp || device.starts_with("net_tap")) && !has_capability(CAP_NET_ADMIN))
    lacking.emplace_back("CAP_NET_ADMIN");
  if (is_xdp && !has_capability(CAP_BPF) && !has_capability(CAP_SYS_ADMIN))
    lacking.emplace_back("CAP_BPF");
  if (lacking.empty()) return;
  throw Error(std::errc::operation_not_permitted,
              {.action = "add the DPDK device " + device,
               .cause = fmt::format("this process lacks {}", fmt::join(lacking, " and ")),
               .remedy = "run it as root, or use port.kind=udp, which needs no privilege"});
}

void blame_locked_memory(const std::string& device, const rte_mempool& pool) {
  rlimit limit{};
  const rlim_t bytes = rlim_t{pool.size} * (pool.header_size + pool.elt_size + pool.trailer_size);
  if (!device.starts_with(kAfXdp) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur >= bytes)
    return;
  throw Error(std::errc::not_enough_memory,
              {.action = "set up a receive queue of the DPDK device " + device,
               .cause = fmt::format("it must lock {} KiB of memory, and the limit is {}",
                                    bytes >> 10, limit.rlim_cur >> 10),
               .remedy = "raise it with `ulimit -l`, or give the process CAP_IPC_LOCK"});
}

}  // namespace manaq::softnic
