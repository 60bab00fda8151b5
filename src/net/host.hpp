#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "base/pinned.hpp"
#include "net/neighbours.hpp"
#include "net/packets.hpp"

namespace manaq::net {

// As much of an IP host as RDMA needs: ARP, neighbour discovery and echo. It has no thread, clock
// or device of its own, and sends only what it is told to and what answers a frame.
class Host : Pinned {
 public:
  using Sink = std::function<void(Bytes frame)>;

  Host(const MacAddress& mac, std::vector<IpAddress> addresses, Sink sink);

  // Takes any frame at all.
  void receive(Bytes frame, Time now);

  [[nodiscard]] std::optional<MacAddress> find(const IpAddress& neighbour, Time now) const {
    return neighbours_.find(neighbour, now);
  }
  [[nodiscard]] const Neighbours& neighbours() const noexcept { return neighbours_; }
  // Sends one request, from the host's address `source`.
  void solicit(const IpAddress& neighbour, const IpAddress& source, Time now);

  // An echo request, whose reply the host looks out for while this lives.
  class Echo : Pinned {
   public:
    Echo(Host& host, const IpAddress& source, const Station& peer, Time now);
    ~Echo() { host_.echoes_.erase(number_); }

    [[nodiscard]] std::optional<std::chrono::nanoseconds> round_trip() const noexcept {
      return round_trip_;
    }

   private:
    friend Host;

    Host& host_;
    std::uint32_t number_;  // the identifier and the sequence number
    IpAddress peer_;
    Time sent_;
    std::optional<std::chrono::nanoseconds> round_trip_;
  };

 private:
  [[nodiscard]] bool owns(const IpAddress& address) const noexcept;
  [[nodiscard]] bool is_another(const Station& station) const noexcept;
  void on_arp(const Arp& arp, Time now);
  void on_solicitation(const Icmp& icmp, const Discovery& discovery, Time now);
  void on_advertisement(const Icmp& icmp, const Discovery& discovery, Time now);
  void on_echo(const Icmp& icmp, Time now);

  MacAddress mac_;
  std::vector<IpAddress> addresses_;
  Sink sink_;
  Neighbours neighbours_;
  std::map<std::uint32_t, Echo*> echoes_;
  std::uint32_t echoes_sent_ = 0;
};

}  // namespace manaq::net
