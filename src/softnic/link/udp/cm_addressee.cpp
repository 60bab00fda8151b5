#include "softnic/link/udp/cm_addressee.hpp"

#include "wire/packet.hpp"

namespace manaq::softnic::udp {
namespace {

// As src/cm/wire.hpp has them.
constexpr std::size_t kMadBytes = 256;
constexpr std::size_t kAttributeOffset = 16;
constexpr std::size_t kLocalIdOffset = 24;  // the asker's own, in a look-up's reply
constexpr std::size_t kRemoteIdOffset = 28;
constexpr std::size_t kPortOffset = 38;
constexpr std::uint16_t kReq = 0x10;
constexpr std::uint16_t kSidrReq = 0x17;
constexpr std::uint16_t kSidrRep = 0x18;

}  // namespace

std::optional<CmAddressee> CmAddressee::of(std::span<const std::byte> frame) noexcept {
  const std::optional<wire::IpVersion> version = wire::roce_version(frame);
  if (!version || wire::qp_number_of(frame, *version) != hw::kGsiQpn) return std::nullopt;
  const std::size_t start = wire::kIpOffset + wire::ip_bytes(*version) + wire::kUdpBytes +
                            sizeof(wire::Bth) + sizeof(wire::Deth);
  if (frame.size() < start + kMadBytes) return std::nullopt;
  const auto number_at = [&](std::size_t at) {
    return swap16(load<rte_be16_t>(&frame[start + at]));
  };

  CmAddressee addressee;
  const std::uint16_t attribute = number_at(kAttributeOffset);
  if (attribute == kReq || attribute == kSidrReq) {
    addressee.port_ = {attribute == kSidrReq, number_at(kPortOffset)};
  } else {
    addressee.process_ = static_cast<std::uint8_t>(
        number_at(attribute == kSidrRep ? kLocalIdOffset : kRemoteIdOffset) >> 8);
  }
  return addressee;
}

bool CmAddressee::is(const Directory& process) const noexcept {
  return port_ ? process.first_listeners.has(Directory::bit_of(*port_)) ||
                     process.later_listeners.has(Directory::bit_of(*port_))
               : process.number == process_;
}

}  // namespace manaq::softnic::udp
