#include "softnic/link/udp/probes.hpp"

#include <algorithm>

#include "wire/path_probe.hpp"

namespace manaq::softnic::udp {

bool answer_probe(const Inbox& inbox, int socket, std::span<const IpAddress> addresses,
                  int interface) noexcept {
  const std::span<const std::byte> question = inbox.front();
  if (question.size() < sizeof(wire::PathProbe) ||
      load<wire::PathProbe>(question.data()).mark != wire::PathProbe::kQuestion)
    return false;
  if (std::ranges::count(addresses, inbox.destination()) == 0) return true;
  wire::PathProbe answer{.mark = wire::PathProbe::kAnswer,
                         .bytes = swap16(static_cast<std::uint16_t>(question.size())),
                         .source_port = swap16(inbox.source().port),
                         .source = inbox.source().address,
                         .destination = inbox.destination()};
  iovec part{&answer, sizeof answer};
  SocketAddress to(inbox.source(), interface);
  DatagramControls controls;
  controls.add_source(inbox.destination());
  const msghdr message = controls.to_send({&part, 1}, &to);
  sendmsg(socket, &message, MSG_DONTWAIT);
  return true;
}

}  // namespace manaq::softnic::udp
