#include "net/path_mtus.hpp"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>

#include "hw/transitions.hpp"
#include "manaq/device_types.hpp"

namespace manaq::net {
namespace {

constexpr unsigned kEchoesPerSize = 2;  // so that one loss does not lower the MTU
constexpr std::chrono::milliseconds kLongestMeasurement{250};

}  // namespace

// The largest go first, so the answer to a smaller one shows that they are lost.
void PathMtus::measure(const IpAddress& source, const Neighbour& peer, Time now) {
  for (; !by_age_.empty(); by_age_.pop_front()) {
    const auto oldest = measurements_.find(by_age_.front());
    if (now - oldest->second.start < NeighbourCache::kLifetime) break;
    measurements_.erase(oldest);
  }
  Measurement& measurement = measurements_[peer.ip];
  measurement.start = now;
  by_age_.push_back(peer.ip);
  for (const ibv_mtu mtu : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024}) {
    const std::size_t bytes = mtu == IBV_MTU_1024 ? 0 : mtu_bytes(mtu) + hw::kRoceHeaderBytes;
    for (unsigned i = 0; i < kEchoesPerSize && mtu <= link_mtu_; ++i) {
      measurement.echoes.emplace(
          std::piecewise_construct, std::forward_as_tuple(mtu),
          std::forward_as_tuple(host_, source, peer, now, std::min(bytes, most_echo_bytes_)));
    }
  }
}

std::optional<ibv_mtu> PathMtus::find(const IpAddress& source, const Neighbour& peer, Time now) {
  if (link_mtu_ <= IBV_MTU_1024) return link_mtu_;
  const auto found = measurements_.find(peer.ip);
  if (found == measurements_.end() || now - found->second.start >= NeighbourCache::kLifetime) {
    measure(source, peer, now);
    return std::nullopt;
  }
  std::optional<ibv_mtu> largest;
  for (const auto& [mtu, echo] : found->second.echoes) {
    if (echo.round_trip()) largest = mtu;
  }
  if (largest || now - found->second.start < kLongestMeasurement) return largest;
  return IBV_MTU_1024;  // what any Ethernet carries
}

}  // namespace manaq::net
