#include "net/host_resolver.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/backoff.hpp"
#include "base/bytes.hpp"
#include "base/log.hpp"
#include "bus/local_link.hpp"
#include "bus/udp_socket.hpp"
#include "hw/addresses.hpp"
#include "manaq/device_types.hpp"
#include "wire/path_probe.hpp"

namespace manaq::net {
namespace {

using std::chrono::steady_clock;
using wire::PathProbe;

constexpr std::chrono::milliseconds kAskAgainAfter{25};
// Silence for so long means another RoCE stack, or a firewall.
constexpr std::chrono::milliseconds kLongestSilence{250};
constexpr std::chrono::seconds kWayLasts{60};
constexpr std::chrono::seconds kTroubleLasts{3};
constexpr std::chrono::seconds kSweepEvery{1};
constexpr std::size_t kMostWays = 4096;
constexpr std::size_t kMostBeingTried = 64;

// Of the largest packet, after its UDP header.
constexpr std::size_t probe_bytes(int mtu) noexcept {
  return mtu_bytes(static_cast<ibv_mtu>(mtu)) + 48;
}

bool send_probe(const Descriptor& socket, std::size_t bytes) noexcept {
  std::array<std::byte, probe_bytes(IBV_MTU_4096)> padded{};
  store(padded.data(), PathProbe{});
  return send(socket.get(), padded.data(), bytes, 0) >= 0;
}

}  // namespace

HostResolver::Way::Way(const IpAddress& peer, Descriptor socket, ibv_mtu largest)
    : peer_(peer), socket_(std::move(socket)), largest_(largest) {
  if (socket_) ask(false);
}

bool HostResolver::Way::has_expired() const noexcept {
  return steady_clock::now() - started_ > (mtu_ ? kWayLasts : kTroubleLasts);
}

void HostResolver::Way::note_error(int number) {
  const std::string action = "reach " + peer_.to_string();
  if (number == EAGAIN || number == ENOBUFS) return;
  if (number == ECONNREFUSED) {
    trouble_ = {action, "nothing answers on its UDP port 4791",
                "start the program there with port.kind=udp, and open that port in its firewall"};
  } else if (number == EMSGSIZE) {
    trouble_ = {action, "the path's MTU is too small for any RoCE packet"};
  } else {
    trouble_ = {action, "the host says: " + std::generic_category().message(number),
                "check the address, `ip route` and the firewall"};
  }
}

void HostResolver::Way::ask(bool every_size) {
  asked_ = steady_clock::now();
  for (int mtu = largest_; mtu >= IBV_MTU_256; --mtu) {
    if (send_probe(socket_, probe_bytes(mtu))) {
      if (!every_size) return;
    } else if (errno == EMSGSIZE && mtu == largest_ && mtu != IBV_MTU_256) {
      largest_ = static_cast<ibv_mtu>(mtu - 1);
    } else {
      return note_error(errno);
    }
  }
}

void HostResolver::Way::read_answers() {
  for (int left = 64; left != 0 && socket_; --left) {
    PathProbe answer;
    const ssize_t got = recv(socket_.get(), &answer, sizeof answer, 0);
    if (got < 0 && errno == EMSGSIZE) {  // a router has named the path's MTU
      ask(false);
      continue;
    }
    if (got < 0) return note_error(errno);
    if (got != sizeof answer || answer.mark != PathProbe::kAnswer) continue;
    const Endpoint seen{answer.source, swap16(answer.source_port)};
    if (const Endpoint own = local_end(socket_.get()); seen != own || answer.destination != peer_) {
      trouble_ = {"reach " + peer_.to_string(),
                  fmt::format("there is a NAT on the way: what {} sends arrives from {}, for {}",
                              own.to_string(), seen.to_string(), answer.destination.to_string()),
                  "the ICRC covers addresses and ports, so use a network that keeps them"};
      socket_ = {};
      return;
    }
    trouble_.reset();
    for (int mtu = answered_.value_or(IBV_MTU_256); mtu <= largest_; ++mtu) {
      if (probe_bytes(mtu) == swap16(answer.bytes)) answered_ = static_cast<ibv_mtu>(mtu);
    }
    if (answered_ == largest_) settle();
  }
}

void HostResolver::Way::settle() noexcept {
  mtu_ = answered_.value_or(std::min(largest_, IBV_MTU_1024));
  socket_ = {};
}

void HostResolver::Way::advance() {
  read_answers();
  if (!socket_) return;
  const Deadline now = steady_clock::now();
  // Routers ration ICMP, so silence after an error proves nothing.
  if (!trouble_ && now - started_ >= kLongestSilence) {
    if (!answered_)
      log::info("{} answers no probe, so the way there is not checked", peer_.to_string());
    return settle();
  }
  if (now - asked_ >= kAskAgainAfter) ask(!trouble_);
}

std::optional<MacAddress> HostResolver::find(const IpAddress& peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = ways_.find(peer);
  if (found == ways_.end() || found->second.has_expired()) return std::nullopt;
  found->second.advance();
  return found->second.mtu() ? std::optional(bus::kMacOfOtherHosts) : std::nullopt;
}

// A crowd of new peers must not each pay for a look at all the others.
bool HostResolver::make_room() {
  if (const Deadline now = steady_clock::now(); now >= next_sweep_) {
    std::erase_if(ways_, [](const auto& entry) { return entry.second.has_expired(); });
    next_sweep_ = now + kSweepEvery;
  }
  if (ways_.size() == kMostWays) ways_.erase(ways_.begin());
  if (tried_.size() < kMostBeingTried) return true;
  std::erase_if(tried_, [this](const IpAddress& peer) {
    const auto found = ways_.find(peer);
    return found == ways_.end() || !found->second.is_being_tried();
  });
  return tried_.size() < kMostBeingTried;
}

void HostResolver::solicit(const IpAddress& peer, const IpAddress& source) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = ways_.find(peer); found != ways_.end() && !found->second.has_expired())
    return;
  ways_.erase(peer);
  if (!make_room() || interface_ == bus::LocalLink::kInterfaceElsewhere)
    return ways_.try_emplace(peer, peer, Descriptor(), largest_).first->second.settle();
  tried_.insert(peer);
  Descriptor socket = bus::udp_socket_to({peer, hw::kRocePort}, source, interface_);
  const int error = socket ? 0 : errno;
  Way& way = ways_.try_emplace(peer, peer, std::move(socket), largest_).first->second;
  if (error != 0) way.note_error(error);
}

std::optional<MacAddress> HostResolver::resolve(const IpAddress& peer, const IpAddress& source,
                                                Deadline deadline) {
  const std::chrono::nanoseconds allowed = deadline - steady_clock::now();
  for (const Backoff backoff({.spin = {},
                              .shortest = std::chrono::microseconds(50),
                              .longest = std::chrono::milliseconds(10)});
       ;) {
    solicit(peer, source);
    const std::optional<MacAddress> mac = find(peer);
    if (mac || !backoff.sleep_within(allowed)) return mac;
  }
}

std::optional<ibv_mtu> HostResolver::path_mtu(const queues::Path& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = ways_.find(path.destination);
  if (found != ways_.end() && found->second.mtu()) return found->second.mtu();
  return path.destination_mac != bus::kMacOfOtherHosts && found == ways_.end() ? largest_
                                                                               : IBV_MTU_1024;
}

std::optional<std::chrono::nanoseconds> HostResolver::echo(const queues::Path& path,
                                                           Deadline deadline) {
  const Descriptor socket =
      bus::udp_socket_to({path.destination, hw::kRocePort}, path.source, interface_);
  const Deadline start = steady_clock::now();
  std::array<pollfd, 1> readable{{{socket.get(), POLLIN, 0}}};
  PathProbe answer;
  if (socket && send_probe(socket, sizeof answer) &&
      wait_for_any(readable, std::max<std::chrono::nanoseconds>(deadline - start, {})) &&
      recv(socket.get(), &answer, sizeof answer, 0) > 0 && answer.mark == PathProbe::kAnswer)
    return steady_clock::now() - start;
  return std::nullopt;
}

std::optional<Error::Text> HostResolver::why_unreachable(const IpAddress& peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = ways_.find(peer);
  if (found != ways_.end() && found->second.trouble()) return found->second.trouble();
  return Error::Text{"reach " + peer.to_string(), "nothing has answered in time",
                     "raise device.resolve_timeout"};
}

}  // namespace manaq::net
