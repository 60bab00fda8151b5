// The data of Authentication Send and Receive, for DH-HMAC-CHAP. All little-endian, but for the DH
// values. Linux's names are in include/linux/nvme.h.
//
//   host                 controller
//   Negotiate  ->
//              <-  Challenge, or Failure1
//   Reply      ->                            or Failure2
//              <-  Success1, or Failure1
//   Success2   ->                            or Failure2; only if it has challenged the controller
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace manaq::nvmf::auth {

// Of both commands: the protocol E9h, with SPSP0 and SPSP1 at 1. Dword 11 has the data's length.
inline constexpr std::uint32_t kCommandDword10 = 0xE901'0100;
// In the result of Connect. Linux: NVME_CONNECT_AUTHREQ_ATR.
inline constexpr std::uint32_t kConnectRequiresAuthentication = 1U << 17;
// Holds any message. Linux's host asks for as much with each Authentication Receive.
inline constexpr std::size_t kMessageRoom = 4096;

enum class Hash : std::uint8_t { sha256 = 1, sha384, sha512 };
// RFC 7919's. With `null` there is no exchange, and a listener can test guesses of the secret.
enum class Group : std::uint8_t { null, ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144, ffdhe8192 };

// Linux: auth_type in the low byte, and auth_id in the high.
enum class Kind : std::uint16_t {
  negotiate = 0x0000,
  challenge = 0x0101,
  reply = 0x0201,
  success1 = 0x0301,
  success2 = 0x0401,
  failure2 = 0xF000,
  failure1 = 0xF100,
};

// Linux: NVME_AUTH_DHCHAP_FAILURE_*. Never send 0: Linux's host would not take it for a failure.
enum class Reason : std::uint8_t {
  failed = 1,
  protocol_unusable,
  concatenation_mismatch,
  hash_unusable,
  group_unusable,
  incorrect_payload,
  incorrect_message,
};

struct Header {
  Kind kind = {};
  std::uint16_t reserved = 0;
  std::uint16_t transaction = 0;
};
static_assert(sizeof(Header) == 6 && offsetof(Header, transaction) == 4);

// `protocol_count` descriptors follow. Linux: struct nvmf_auth_dhchap_negotiate_data.
struct Negotiate {
  Header header = {};
  std::uint8_t secure_channel = 0;  // asks to derive a TLS key, which RDMA has no use for
  std::uint8_t protocol_count = 1;
};
static_assert(sizeof(Negotiate) == 8 && offsetof(Negotiate, protocol_count) == 7);

// Linux: struct nvmf_auth_dhchap_protocol_descriptor.
struct Protocol {
  static constexpr std::uint8_t kDhHmacChap = 1;

  std::uint8_t id = kDhHmacChap;
  std::uint8_t reserved = 0;
  std::uint8_t hash_count = 0;
  std::uint8_t group_count = 0;
  std::array<Hash, 30> hashes = {};
  std::array<Group, 30> groups = {};
};
static_assert(sizeof(Protocol) == 64 && offsetof(Protocol, hashes) == 4 &&
              offsetof(Protocol, groups) == 34);

// The challenge and the DH value follow. Linux: struct nvmf_auth_dhchap_challenge_data.
struct Challenge {
  Header header = {};
  std::uint8_t hash_bytes = 0;
  std::uint8_t reserved = 0;
  Hash hash = {};
  Group group = {};
  std::uint16_t dh_bytes = 0;
  std::uint32_t sequence = 0;
};
static_assert(sizeof(Challenge) == 16 && offsetof(Challenge, hash) == 8 &&
              offsetof(Challenge, dh_bytes) == 10 && offsetof(Challenge, sequence) == 12);

// The response, the host's challenge or as many zeros, and the DH value follow.
// Linux: struct nvmf_auth_dhchap_reply_data.
struct Reply {
  Header header = {};
  std::uint8_t hash_bytes = 0;
  std::uint8_t reserved = 0;
  std::uint8_t has_challenge = 0;
  std::uint8_t reserved_too = 0;
  std::uint16_t dh_bytes = 0;
  std::uint32_t sequence = 0;
};
static_assert(sizeof(Reply) == 16 && offsetof(Reply, has_challenge) == 8 &&
              offsetof(Reply, dh_bytes) == 10 && offsetof(Reply, sequence) == 12);

// The response follows, if there is one. Linux: struct nvmf_auth_dhchap_success1_data.
struct Success1 {
  Header header = {};
  std::uint8_t hash_bytes = 0;
  std::uint8_t reserved = 0;
  std::uint8_t has_response = 0;
  std::array<std::uint8_t, 7> reserved_too = {};
};
static_assert(sizeof(Success1) == 16 && offsetof(Success1, has_response) == 8);

// Linux: struct nvmf_auth_dhchap_success2_data.
struct Success2 {
  Header header = {};
  std::array<std::uint8_t, 10> reserved = {};
};
static_assert(sizeof(Success2) == 16);

// Failure1 and Failure2. Linux: struct nvmf_auth_dhchap_failure_data.
struct FailureMessage {
  Header header = {};
  std::uint8_t code = 1;  // the only one
  Reason reason = Reason::failed;
};
static_assert(sizeof(FailureMessage) == 8 && offsetof(FailureMessage, reason) == 7);

}  // namespace manaq::nvmf::auth
