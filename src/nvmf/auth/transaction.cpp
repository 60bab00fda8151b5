#include "nvmf/auth/transaction.hpp"

#include "base/fail.hpp"

namespace manaq::nvmf::auth {
namespace {

ByteView bytes_of_text(std::string_view text) noexcept { return std::as_bytes(std::span(text)); }

std::string_view words_for(Reason reason) noexcept {
  switch (reason) {
    case Reason::failed: return "the secrets differ, or it lacks one";
    case Reason::protocol_unusable: return "it cannot use DH-HMAC-CHAP";
    case Reason::concatenation_mismatch: return "it wants a secure channel, such as TLS";
    case Reason::hash_unusable: return "the two ends have no hash in common";
    case Reason::group_unusable: return "the two ends have no DH group in common";
    case Reason::incorrect_payload: return "it found a message malformed";
    case Reason::incorrect_message: return "it expected another message";
  }
  return "that reason is unknown";
}

}  // namespace

void require_usable(const Credentials& credentials) {
  const auto check = [](const auto& list, std::string_view name, auto exists) {
    if (!list.empty() && list.size() <= Protocol{}.hashes.size() &&
        std::ranges::all_of(list, exists))
      return;
    fail_invalid({.action = "set up authentication",
                  .cause = fmt::format("it needs 1 to 30 {}, each of them known", name)});
  };
  check(credentials.hashes, "hashes", [](Hash hash) { return bytes_in(hash) != 0; });
  check(credentials.groups, "DH groups", [](Group group) { return group <= Group::ffdhe8192; });
}

ByteView Reader::take(std::size_t bytes) {
  if (bytes > rest_.size()) throw Failure(Reason::incorrect_payload, "a message ends too soon");
  const ByteView taken = rest_.first(bytes);
  rest_ = rest_.subspan(bytes);
  return taken;
}

Bytes joined(std::initializer_list<ByteView> parts) {
  Bytes whole;
  for (const ByteView part : parts) whole.insert(whole.end(), part.begin(), part.end());
  return whole;
}

Failure failure_in(ByteView message, std::string_view peer) {
  const Reason reason = Reader(message).take<FailureMessage>().reason;
  return {reason,
          fmt::format("the {} refuses, with reason {}: {}", peer, raw(reason), words_for(reason))};
}

Nonce Nonce::draw(Hash hash, const Random& random) {
  Nonce nonce{.challenge = Bytes(bytes_in(hash))};
  random(writable_bytes_of(nonce.sequence));
  nonce.sequence = std::max(nonce.sequence, 1U);  // 0 would say that no response is wanted
  random(nonce.challenge);
  return nonce;
}

void Transaction::require(const Header& given, Kind expected) const {
  if (given.kind != expected) {
    throw Failure(Reason::incorrect_message,
                  fmt::format("the message {:#06x} has come in place of {:#06x}", raw(given.kind),
                              raw(expected)));
  }
  if (given.transaction != id)
    throw Failure(Reason::incorrect_payload, "a message belongs to another transaction");
}

void Transaction::require_hash_bytes(std::size_t given) const {
  if (given == hash_bytes()) return;
  throw Failure(Reason::incorrect_payload,
                fmt::format("a message gives its hash {} bytes, not {}", given, hash_bytes()));
}

void Transaction::agree_on_key(const std::optional<DiffieHellman>& own, ByteView peer_value) {
  if (peer_value.size() != bytes_in(group)) {
    throw Failure(Reason::incorrect_payload, fmt::format("the DH value has {} bytes, not {}",
                                                         peer_value.size(), bytes_in(group)));
  }
  if (!own) return;
  session_key = own->session_key(hash, peer_value);
  if (!session_key) throw Failure(Reason::incorrect_payload, "the DH value is not of its group");
}

Key Transaction::response(Prover prover, const Credentials& credentials, const Nonce& nonce) const {
  const bool is_host = prover == Prover::host;
  const std::string& own = is_host ? credentials.host_nqn : credentials.subsystem_nqn;
  const std::string& other = is_host ? credentials.subsystem_nqn : credentials.host_nqn;
  const Secret& secret = is_host ? credentials.host_secret : credentials.controller_secret.value();
  std::optional<Key> augmented;
  if (session_key) augmented = hmac(hash, session_key->bytes(), nonce.challenge);

  constexpr std::uint8_t kNoSecureChannel = 0;
  constexpr char kSeparator = '\0';
  const Bytes message = joined({augmented ? ByteView(augmented->bytes()) : nonce.challenge,
                                bytes_of(nonce.sequence), bytes_of(id), bytes_of(kNoSecureChannel),
                                bytes_of_text(is_host ? "HostHost" : "Controller"),
                                bytes_of_text(own), bytes_of(kSeparator), bytes_of_text(other)});
  return hmac(hash, secret.key_for(own).bytes(), message);
}

}  // namespace manaq::nvmf::auth
