#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>

#include "smcr/clc.hpp"
#include "smcr/clc_layout.hpp"

namespace manaq::smcr::clc {
namespace {

using Bytes = std::vector<std::byte>;

template <class Part>
void append(Bytes& bytes, const Part& part) {
  bytes.resize(bytes.size() + sizeof part);
  store(&bytes[bytes.size() - sizeof part], part);
}

layout::Header header_of(layout::Type type, unsigned version, unsigned low_bits) noexcept {
  return {.type = type, .flags = static_cast<std::uint8_t>(version << 4 | low_bits)};
}

Name host_name() noexcept {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return padded(name.data());
}

Bytes prefix_area(const std::vector<Subnet>& subnets) {
  layout::PrefixArea area;
  Bytes bytes(sizeof area);
  for (const Subnet& subnet : subnets) {
    if (subnet.network.is_ipv4()) {
      std::ranges::copy(std::span(subnet.network.bytes).last<4>(), area.ipv4.begin());
      area.length = subnet.length;
    } else {
      ++area.ipv6_prefixes;
      append(bytes, subnet);
    }
  }
  store(bytes.data(), area);
  return bytes;
}

void put(Bytes& bytes, const Proposal& proposal) {
  const Bytes prefixes = proposal.v1 ? prefix_area(*proposal.v1) : Bytes();
  const unsigned kinds =
      (proposal.v2 ? 0 : layout::kNeither) << 2 | (proposal.v1 ? 0 : layout::kNeither);
  layout::ProposalStart start{header_of(layout::Type::proposal, 2, kinds), proposal.from};
  layout::SmcdArea smcd;
  if (proposal.v1) start.prefix_offset = sizeof smcd;
  if (proposal.v2)
    smcd.v2_offset = static_cast<std::uint16_t>(sizeof smcd.reserved + prefixes.size());
  append(bytes, start);
  append(bytes, smcd);
  bytes.insert(bytes.end(), prefixes.begin(), prefixes.end());
  if (!proposal.v2) return;
  const auto& [gid, terms, eids] = *proposal.v2;
  append(bytes, layout::V2Extension{.eids = static_cast<std::uint8_t>(eids.size()),
                                    .release = static_cast<std::uint8_t>(terms.release << 4),
                                    .gid = gid,
                                    .max_connections = terms.max_connections,
                                    .max_links = terms.max_links});
  for (const Name& eid : eids) append(bytes, eid);
}

void put_offer(Bytes& bytes, const Offer& offer, layout::Type type) {
  const int size_code = std::countr_zero(offer.element.bytes / kSmallestRing);
  const unsigned contact = offer.first_contact ? layout::kFirstContact : 0;
  append(bytes,
         layout::OfferStart{.header = header_of(type, offer.version, contact),
                            .from = offer.from,
                            .qpn = offer.qpn,
                            .rkey = offer.element.rmb.rkey,
                            .index = offer.element.index,
                            .token = offer.element.token,
                            .size_and_mtu = static_cast<std::uint8_t>(size_code << 4 | offer.mtu),
                            .address = offer.element.rmb.address,
                            .psn = offer.psn});
  if (offer.version == 1) return;
  append(bytes, layout::OfferV2{offer.eid});
  if (!offer.first_contact) return;
  append(bytes, layout::FirstContact{.direct = offer.direct ? layout::kDirect : std::uint8_t{0},
                                     .os_and_release = static_cast<std::uint8_t>(
                                         layout::kLinux | offer.terms.release),
                                     .host = host_name()});
  if (offer.terms.release != 0)
    append(bytes, layout::Release1{offer.terms.max_connections, offer.terms.max_links});
  if (type == layout::Type::confirm) append(bytes, layout::OneGid{.gid = offer.from.gid});
}

void put(Bytes& bytes, const Accept& accept) { put_offer(bytes, accept, layout::Type::accept); }

void put(Bytes& bytes, const Confirm& confirm) { put_offer(bytes, confirm, layout::Type::confirm); }

void put(Bytes& bytes, const Decline& decline) {
  const unsigned sync = decline.out_of_sync ? layout::kFirstContact : 0;
  append(bytes,
         layout::DeclineStart{.header = header_of(layout::Type::decline, decline.version, sync),
                              .from = decline.from,
                              .reason = raw(decline.reason),
                              .os = decline.version == 1 ? std::uint8_t{0} : layout::kLinux});
  if (decline.version != 1) append(bytes, layout::DeclineV2{0, 0, raw(decline.reason), 0});
}

}  // namespace

Name padded(std::string_view text) noexcept {
  Name name;
  name.fill(' ');
  text.copy(name.data(), name.size());
  return name;
}

std::vector<std::byte> encode(const Message& message) {
  Bytes bytes;
  std::visit([&](const auto& kind) { put(bytes, kind); }, message);
  append(bytes, kEyecatcher);
  store(&bytes[offsetof(layout::Header, length)], Big<2>(static_cast<std::uint16_t>(bytes.size())));
  return bytes;
}

}  // namespace manaq::smcr::clc
