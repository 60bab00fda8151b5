#include "softnic/link/ethdev/address_claim.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <csignal>

#include "base/fail.hpp"
#include "base/unix_socket.hpp"

namespace manaq::softnic {
namespace {

bool has_ended(pid_t process) noexcept {
  return process != 0 && kill(process, 0) != 0 && errno == ESRCH;
}

}  // namespace

// The claim is an abstract socket's name. Like the interface, it belongs to the network namespace,
// and the kernel frees it however the process ends.
Descriptor claim_address(const KernelInterface& interface, std::uint16_t vlan,
                         const IpAddress& address) {
  const std::string action = fmt::format("use the address {}", address.to_string());
  pid_t holder = 0;
  // A forked child keeps a name after its parent has gone, but has no working device.
  for (unsigned orphans = 0; orphans == 0 || has_ended(holder); ++orphans) {
    const std::string name = fmt::format("{}manaq-address/{}.{}/{}/{}", '\0', interface.index, vlan,
                                         address.to_string(), orphans);
    Descriptor claim = unix_socket(SOCK_STREAM);
    errno = bind_to(claim, name);
    if (errno == 0 && listen(claim.get(), SOMAXCONN) == 0) return claim;
    if (errno != EADDRINUSE) fail_with_errno(action);
    // 0 if it cannot be told, as from another PID namespace.
    holder = connect_to(claim, name) == 0 ? peer_of(claim).pid : 0;
  }
  throw Error(std::errc::address_in_use,
              {.action = action,
               .cause = fmt::format("{} has it on {} ({})",
                                    holder != 0 ? fmt::format("process {}", holder) : "a process",
                                    interface.name, interface.mac.to_string()),
               .remedy = "give each device its own device.addresses"});
}

}  // namespace manaq::softnic
