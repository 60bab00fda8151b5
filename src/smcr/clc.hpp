// Connection layer control: the messages of the handshake, which TCP carries.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/requests.hpp"
#include "smcr/subnet.hpp"

namespace manaq::smcr::clc {

inline constexpr std::array<std::uint8_t, 4> kEyecatcher{0xE2, 0xD4, 0xC3, 0xD9};  // EBCDIC "SMCR"
inline constexpr std::size_t kHeaderBytes = 8;
inline constexpr std::uint32_t kSmallestRing = 16 << 10;
inline constexpr std::uint32_t kLargestRing = kSmallestRing << 15;
inline constexpr std::uint8_t kFewestConnections = 16;
inline constexpr std::uint8_t kMostConnections = 255;

using PeerId = std::array<std::uint8_t, 8>;
using Name = std::array<char, 32>;  // filled up with spaces

[[nodiscard]] Name padded(std::string_view text) noexcept;

struct Identity {
  PeerId id = {};
  IpAddress gid = {};
  MacAddress mac = {};
};

// Of a version 2 link group. Release 0 negotiates no limits.
struct Terms {
  friend bool operator==(const Terms&, const Terms&) = default;

  std::uint8_t release = 0;
  std::uint8_t max_connections = 0;
  std::uint8_t max_links = 0;
};

struct Proposal {
  struct V2 {
    IpAddress gid = {};
    Terms terms = {};
    std::vector<Name> eids = {};
  };

  Identity from = {};
  std::optional<std::vector<Subnet>> v1 = {};  // the client's subnets
  std::optional<V2> v2 = {};
};

// Where a connection receives.
struct Element {
  [[nodiscard]] std::uint64_t start() const noexcept {
    return rmb.address + std::uint64_t{bytes} * (index - 1);
  }

  RemoteMemory rmb = {};
  std::uint8_t index = 1;
  std::uint32_t bytes = kSmallestRing;
  std::uint32_t token = 0;
};

// What an Accept and a Confirm both hold.
struct Offer {
  unsigned version = 2;
  bool first_contact = false;
  Identity from = {};
  std::uint32_t qpn = 0;
  std::uint32_t psn = 0;
  ibv_mtu mtu = IBV_MTU_1024;
  Element element = {};
  Name eid = {};
  Terms terms = {};    // these two on first contact
  bool direct = true;  // with no gateway between the ends
};
struct Accept : Offer {};
struct Confirm : Offer {};

enum class Reason : std::uint32_t {
  memory = 0x0101'0000,
  link_timeout = 0x0201'0000,
  no_device = 0x0303'0000,
  no_eid = 0x0303'0008,
  other_subnet = 0x0307'0000,
  version = 0x030C'0000,
  out_of_sync = 0x0400'0000,
  internal = 0x0999'0000,
};
[[nodiscard]] std::string describe(Reason reason);

struct Decline {
  unsigned version = 2;
  PeerId from = {};
  Reason reason = Reason::internal;
  bool out_of_sync = false;
};

using Message = std::variant<Proposal, Accept, Confirm, Decline>;

[[nodiscard]] std::vector<std::byte> encode(const Message& message);

// These throw Error, with `protocol_error`.
[[nodiscard]] std::size_t length_of(std::span<const std::byte, kHeaderBytes> header);
[[nodiscard]] Message decode(std::span<const std::byte> bytes);
[[noreturn]] void fail_malformed(const std::string& cause);

}  // namespace manaq::smcr::clc
