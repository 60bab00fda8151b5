// What the host and the controller have in common.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "nvmf/auth/secret.hpp"

namespace manaq::nvmf::auth {

// How one host and one subsystem know each other.
struct Credentials {
  std::string host_nqn;
  std::string subsystem_nqn;
  Secret host_secret;
  // A host that has it insists on the controller's proof. A controller gives that only if asked.
  std::optional<Secret> controller_secret = {};
  // A host offers these. A controller takes the first of its own that is offered.
  std::vector<Hash> hashes = {Hash::sha256, Hash::sha384, Hash::sha512};
  std::vector<Group> groups = {Group::ffdhe2048, Group::ffdhe3072, Group::ffdhe4096,
                               Group::ffdhe6144, Group::ffdhe8192, Group::null};
};

// Throws Error if a list is empty, too long for a message, or names what does not exist.
void require_usable(const Credentials& credentials);

// Why a transaction has failed. The text may be logged: it has no secret, and no text of the
// peer's.
class Failure : public std::runtime_error {
 public:
  Failure(Reason reason, const std::string& cause) : std::runtime_error(cause), reason_(reason) {}
  [[nodiscard]] Reason reason() const noexcept { return reason_; }

 private:
  Reason reason_;
};

// Takes a peer's message apart. Each call throws Failure if it ends too soon; it may go on longer.
class Reader {
 public:
  explicit Reader(ByteView message) noexcept : rest_(message) {}

  [[nodiscard]] ByteView take(std::size_t bytes);
  template <class Part>
  [[nodiscard]] Part take() {
    return load<Part>(take(sizeof(Part)).data());
  }

 private:
  ByteView rest_;
};

[[nodiscard]] Bytes joined(std::initializer_list<ByteView> parts);

// What a Failure1 or a Failure2 says. `peer` is "host" or "controller".
[[nodiscard]] Failure failure_in(ByteView message, std::string_view peer);

template <class Id>
[[nodiscard]] bool has(std::span<const Id> list, Id id) noexcept {
  return std::ranges::find(list, id) != list.end();
}

// One end's question to the other.
struct Nonce {
  [[nodiscard]] static Nonce draw(Hash hash, const Random& random);

  std::uint32_t sequence = 0;
  Bytes challenge = {};
};

enum class Prover : std::uint8_t { host, controller };

// What the two ends have agreed on.
struct Transaction {
  [[nodiscard]] Header header(Kind kind) const noexcept {
    return {.kind = kind, .transaction = id};
  }
  [[nodiscard]] std::uint8_t hash_bytes() const noexcept {
    return static_cast<std::uint8_t>(bytes_in(hash));
  }

  // These throw Failure.
  void require(const Header& given, Kind expected) const;
  void require_hash_bytes(std::size_t given) const;
  // `own` is nothing in the null group.
  void agree_on_key(const std::optional<DiffieHellman>& own, ByteView peer_value);

  // Linux: nvme_auth_dhchap_setup_host_response and _ctrl_response.
  [[nodiscard]] Key response(Prover prover, const Credentials& credentials,
                             const Nonce& nonce) const;

  std::uint16_t id = 0;
  Hash hash = Hash::sha256;
  Group group = Group::null;
  std::optional<Key> session_key = {};
};

}  // namespace manaq::nvmf::auth
