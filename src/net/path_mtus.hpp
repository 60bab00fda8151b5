#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <map>
#include <optional>

#include "net/host.hpp"

namespace manaq::net {

// Finds out how large a RoCE packet reaches a peer, with echo requests of those sizes. Nothing else
// would tell: Linux accepts a connection whose MTU its interface lacks, and a switch says nothing.
//
// Every path is taken to carry Ethernet's 1,500 bytes, and so a path MTU of 1,024.
class PathMtus {
 public:
  // The host's link has `link_mtu`, and the host can send IP packets of `most_echo_bytes`.
  PathMtus(Host& host, ibv_mtu link_mtu, std::size_t most_echo_bytes) noexcept
      : host_(host), link_mtu_(link_mtu), most_echo_bytes_(most_echo_bytes) {}

  // Nothing while the answers are awaited. A peer that gives none is taken to have 1,024.
  [[nodiscard]] std::optional<ibv_mtu> find(const IpAddress& source, const Neighbour& peer,
                                            Time now);

 private:
  struct Measurement {
    Time start;
    std::multimap<ibv_mtu, Host::Echo> echoes;  // by the path MTU that an answer proves
  };

  void measure(const IpAddress& source, const Neighbour& peer, Time now);

  Host& host_;
  ibv_mtu link_mtu_;
  std::size_t most_echo_bytes_;
  std::map<IpAddress, Measurement> measurements_;
};

}  // namespace manaq::net
