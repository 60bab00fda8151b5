#include "driver/uverbs/port_files.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <tuple>
#include <utility>

#include "base/addresses.hpp"
#include "base/kernel_files.hpp"
#include "driver/uverbs/abi.hpp"
#include "hw/counters.hpp"

namespace manaq::driver::uverbs {
namespace {

constexpr std::uint8_t kGids = 16;

// The files of hw_counters/, in the order of hw::kCounterNames.
constexpr std::array<std::string_view, hw::kCounterNames.size()> kCounterFiles{
    "requester_timeout",
    "requester_oos_nak",
    "requester_rnr_nak",
    "responder_rnr_nak",
    "responder_oos",
    "responder_dup_request",
    "requester_implicit_nak",
    "requester_readresp_psn_mismatch",
    "nak_inv_req",
    "nak_access_error",
    "nak_opp_error",
    "nak_inv_read",
    "responder_local_len_error",
    "requestor_local_prot_error",
    "responder_rem_access_error",
    "responder_local_qp_error",
    "responder_malformed_wqe",
    "general_hw_error",
    "requester_rnr_nak_retries_exceeded",
    "requester_retries_exceeded",
    "total_fatal_error",
    "received_cnps",
    "num_qps_congested",
    "rate_inc_events",
    "num_qps_recovered",
    "current_rate",
    "dup_rx_requests",
    "tx_bytes",
    "rx_bytes",
    "rx_send_requests",
    "rx_write_requests",
    "rx_read_requests",
    "tx_packets",
    "rx_packets"};

}  // namespace

PortFiles::PortFiles(const std::filesystem::path& root, const std::string& device)
    : folder_(root / "sys/class/infiniband" / device / "ports" / std::to_string(kPort)) {}

bool PortFiles::has_gid_table() const { return !names_in(folder_ / "gids").empty(); }

// An empty entry has no type.
std::optional<PortFiles::Gid> PortFiles::gid_at(std::uint8_t index) const {
  const std::string name = std::to_string(index);
  if (first_line(folder_ / "gid_attrs/types" / name) != "RoCE v2") return std::nullopt;
  const std::optional<std::string> text = first_line(folder_ / "gids" / name);
  const std::optional<std::string> interface = first_line(folder_ / "gid_attrs/ndevs" / name);
  if (!text || !interface) return std::nullopt;
  const IpAddress address = IpAddress::parse(*text);
  return is_any(address) ? std::nullopt : std::optional(Gid{index, address, *interface});
}

std::vector<PortFiles::Gid> PortFiles::gids() const {
  std::vector<Gid> all;
  for (std::uint8_t index = 0; index < kGids; ++index) {
    if (std::optional<Gid> gid = gid_at(index)) all.push_back(std::move(*gid));
  }
  std::ranges::sort(all, {}, [](const Gid& gid) {
    return std::tuple(is_link_local(gid.address), !gid.address.is_ipv4(), gid.index);
  });
  return all;
}

std::optional<std::uint8_t> PortFiles::index_of(const IpAddress& address) const {
  for (std::uint8_t index = 0; index < kGids; ++index) {
    if (const std::optional<Gid> gid = gid_at(index); gid && gid->address == address) return index;
  }
  return std::nullopt;
}

Counters PortFiles::counters() const {
  Counters counters;
  for (std::size_t i = 0; i < kCounterFiles.size(); ++i) {
    if (const std::optional<std::uint64_t> count =
            number_in(folder_ / "hw_counters" / kCounterFiles[i]))
      counters.emplace(hw::kCounterNames[i], *count);
  }
  return counters;
}

}  // namespace manaq::driver::uverbs
