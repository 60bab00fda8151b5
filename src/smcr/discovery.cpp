#include "smcr/discovery.hpp"

#include <algorithm>

#include "base/unix_socket.hpp"
#include "smcr/subnet.hpp"

namespace manaq::smcr {
namespace {

std::string listener_sign(const Endpoint& local) { return "manaq-smc/" + local.to_string(); }

std::string caller_sign(std::uint16_t port, const Endpoint& server) {
  return fmt::format("{}/{}", listener_sign(server), port);
}

// Binds or connects a new socket to an abstract name. Returns none if that is refused.
Descriptor use_sign(const std::string& name, decltype(bind_to) use) {
  Descriptor sign = unix_socket(SOCK_DGRAM);
  return use(sign, '\0' + name) == 0 ? std::move(sign) : Descriptor();
}

bool is_shown(const std::string& name) { return static_cast<bool>(use_sign(name, connect_to)); }

bool listens_here(const Endpoint& server) {
  if (!Subnet::of_own(server.address)) return false;
  return is_shown(listener_sign(server)) || is_shown(listener_sign({.port = server.port})) ||
         (server.address.is_ipv4() &&
          is_shown(listener_sign({IpAddress::from_ipv4({}), server.port})));
}

}  // namespace

Announcement::Announcement(const Node& node, const Endpoint& local)
    : node_(node), sign_(use_sign(listener_sign(local), bind_to)) {
  if (SynEditor* editor = node.editor()) registration_.emplace(*editor, local);
}

// A caller shows its sign only if it has seen the listener's, so its sign alone decides.
Announcement::Announcement(const Node& node, const Endpoint& local, const Endpoint& server)
    : node_(node) {
  if (listens_here(server)) sign_ = use_sign(caller_sign(local.port, server), bind_to);
  if (SynEditor* editor = node.editor()) registration_.emplace(*editor, local);
}

bool Announcement::option_agreed(const Socket& socket) const {
  return registration_ && node_.editor()->take_agreement(socket.local(), socket.peer());
}

bool Announcement::is_listed(const IpAddress& address) const {
  return std::ranges::count(node_.options.peers, address) != 0;
}

Prospect Announcement::of_client(const Socket& accepted) const {
  const Endpoint& client = accepted.peer();
  if (option_agreed(accepted) ||
      (is_shown(caller_sign(client.port, accepted.local())) && Subnet::of_own(client.address))) {
    return Prospect::agreed;
  }
  return is_listed(client.address) ? Prospect::listed : Prospect::plain_tcp;
}

Prospect Announcement::of_server(const Socket& connected) const {
  if (option_agreed(connected) || sign_) return Prospect::agreed;
  return is_listed(connected.peer().address) ? Prospect::listed : Prospect::plain_tcp;
}

std::string why_no_prospect(const Node& node, const Endpoint& peer) {
  if (Subnet::of_own(peer.address)) return "the peer on this host does not offer SMC-R";
  if (node.editor() != nullptr) return "the peer's SYN did not come with the SMC option";
  return "the peer is not listed as running manaq, and there is no tap to find it with";
}

}  // namespace manaq::smcr
