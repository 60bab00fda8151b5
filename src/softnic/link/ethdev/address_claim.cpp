#include "softnic/link/ethdev/address_claim.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <csignal>

#include "base/fail.hpp"
#include "base/socket.hpp"

namespace manaq::softnic {
namespace {

// 0 if it cannot be told, as from another PID namespace.
pid_t listener_at(const Descriptor& caller, const sockaddr_un& name) noexcept {
  if (connect(caller.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) return 0;
  return get_option<ucred>(caller.get(), SOL_SOCKET, SO_PEERCRED).pid;
}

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
    sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
    fmt::format("manaq-address/{}.{}/{}/{}", interface.index, vlan, address.to_string(), orphans)
        .copy(&name.sun_path[1], sizeof name.sun_path - 1);
    Descriptor claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!claim) fail_with_errno(action);
    if (bind(claim.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0 &&
        listen(claim.get(), SOMAXCONN) == 0) {
      return claim;
    }
    if (errno != EADDRINUSE) fail_with_errno(action);
    holder = listener_at(claim, name);
  }
  throw Error(std::errc::address_in_use,
              {.action = action,
               .cause = fmt::format("{} has it on {} ({})",
                                    holder != 0 ? fmt::format("process {}", holder) : "a process",
                                    interface.name, interface.mac.to_string()),
               .remedy = "give each device its own device.addresses"});
}

}  // namespace manaq::softnic
