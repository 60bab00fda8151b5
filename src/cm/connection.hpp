#pragma once

#include <cstdint>
#include <list>
#include <optional>

#include "base/psn.hpp"
#include "bus/local_link.hpp"
#include "cm/mad_queue.hpp"
#include "cm/timers.hpp"
#include "cm/wire.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

// With what each waits for.
enum class State : std::uint8_t {
  routing,           // the peer's MAC address, the path's MTU, or the time to ask again
  request_sent,      // a REP or a SIDR_REP
  request_received,  // the program's accept
  reply_sent,        // an RTU
  reply_received,    // the program's establish
  established,
  closing,    // a DREP
  time_wait,  // the peer's last duplicates
  closed,     // the program's release
};
inline constexpr std::size_t kStates = raw(State::closed) + 1;

// What one end has said of itself.
struct EndInfo {
  Endpoint endpoint;
  wire::CommId id = {};
  wire::Guid guid = {};
  Psn psn = {};  // of the first packet that this end receives
  Offer offer = {};
};

// Lets only so many messages of one kind be on their way, so that no receive queue is overrun.
struct Window {
  unsigned on_their_way = 0;
  std::list<Id> queue;
};

// A connection, or a look-up.
struct Connection {
  [[nodiscard]] bool is_lookup() const noexcept { return space == PortSpace::udp; }
  [[nodiscard]] bool is_over() const noexcept { return state >= State::time_wait; }
  void leave_window() noexcept {
    if (window == nullptr) return;
    if (place) {
      window->queue.erase(*place);
    } else {
      --window->on_their_way;
    }
    window = nullptr;
    place.reset();
  }

  Id id = {};
  PortSpace space = {};
  bool active = false;  // this end made the request
  bool only_resolves = false;
  State state = State::routing;

  EndInfo own;
  EndInfo peer;  // its offer as this end needs it
  std::optional<Aliases> aliases;
  bool peer_has_spoken = false;
  MadPath mad_path;
  bus::LocalLink::PeerId process = {};  // the peer's, if it is on the local link
  std::uint16_t pkey = 0;
  ibv_mtu mtu = {};
  bool may_lower_mtu = false;  // the program has named none
  std::uint8_t stale_rejections = 0;
  std::uint8_t ack_timeout = 0;
  wire::Transaction transaction = {};  // of the request

  // The program's side.
  Id listener = {};
  bool known = false;  // the program has been given the id
  bool released = false;
  bool overtaken = false;  // an event tells of its end

  // The message that waits for its answer; in time-wait, the one that answers a duplicate.
  std::optional<wire::Mad> message;
  Duration timeout = {};  // of the peer's answers
  std::uint8_t retries = 0;
  Duration extension = {};  // what an MRA has asked for instead of `timeout`
  unsigned transmissions = 0;
  Window* window = nullptr;                      // which the message waits for, or has a place in
  std::optional<std::list<Id>::iterator> place;  // in that window's queue, or among the time-waits
  Id successor = {};                             // has this one's queue pair, and waits for its end
};

}  // namespace manaq::cm
