#include "nvmf/auth/controller.hpp"

#include <utility>

namespace manaq::nvmf::auth {
namespace {

Protocol dh_hmac_chap_in(Reader& message, unsigned protocol_count) {
  for (; protocol_count != 0; --protocol_count) {
    const auto protocol = message.take<Protocol>();
    if (protocol.id != Protocol::kDhHmacChap) continue;
    if (protocol.hash_count > protocol.hashes.size() ||
        protocol.group_count > protocol.groups.size())
      throw Failure(Reason::incorrect_payload, "the host's lists are longer than their fields");
    return protocol;
  }
  throw Failure(Reason::protocol_unusable, "the host does not offer DH-HMAC-CHAP");
}

template <class Id>
Id first_offered(const std::vector<Id>& own, std::span<const Id> offered,
                 const Failure& otherwise) {
  const auto found = std::ranges::find_first_of(own, offered);
  if (found == own.end()) throw Failure(otherwise);
  return *found;
}

}  // namespace

Controller::Controller(Credentials credentials, Random random)
    : credentials_(std::move(credentials)), random_(std::move(random)) {
  require_usable(credentials_);
}

void Controller::replace(Credentials credentials) {
  require_usable(credentials);
  next_credentials_ = std::move(credentials);
}

void Controller::on_send(ByteView message) {
  if (failure_) return;
  try {
    on_message(message);
  } catch (const Failure& failure) {
    fail(failure, /*tells_host=*/true);
  } catch (const std::exception& error) {
    fail({Reason::failed, error.what()}, /*tells_host=*/true);
  }
}

void Controller::on_message(ByteView message) {
  const auto header = Reader(message).take<Header>();
  if (header.kind == Kind::failure2) return fail(failure_in(message, "host"), /*tells_host=*/false);
  if (header.kind == Kind::negotiate) {
    transaction_ = {.id = header.transaction};
    return on_negotiate(Reader(message));
  }
  if (step_ == Step::idle || !answer_.empty())
    throw Failure(Reason::incorrect_message, "the host sends a message out of turn");
  if (step_ == Step::challenged) {
    transaction_.require(header, Kind::reply);
    return on_reply(Reader(message));
  }
  // As Linux does, this also takes one from a host that has not challenged it.
  transaction_.require(header, Kind::success2);
  step_ = Step::idle;
  is_authenticated_ = true;
}

void Controller::on_negotiate(Reader message) {
  if (next_credentials_) credentials_ = *std::exchange(next_credentials_, std::nullopt);
  const auto negotiate = message.take<Negotiate>();
  if (negotiate.secure_channel != 0)
    throw Failure(Reason::concatenation_mismatch,
                  "the host asks for TLS, which RDMA does not have");
  const Protocol offer = dh_hmac_chap_in(message, negotiate.protocol_count);
  const Hash hash = transaction_.hash =
      first_offered<Hash>(credentials_.hashes, std::span(offer.hashes).first(offer.hash_count),
                          {Reason::hash_unusable, "the host offers no hash that is allowed"});
  const Group group = transaction_.group =
      first_offered<Group>(credentials_.groups, std::span(offer.groups).first(offer.group_count),
                           {Reason::group_unusable, "the host offers no DH group that is allowed"});

  exchange_.reset();
  if (group != Group::null) exchange_.emplace(group, random_);
  nonce_ = Nonce::draw(hash, random_);
  const Challenge challenge{.header = transaction_.header(Kind::challenge),
                            .hash_bytes = transaction_.hash_bytes(),
                            .hash = hash,
                            .group = group,
                            .dh_bytes = static_cast<std::uint16_t>(bytes_in(group)),
                            .sequence = nonce_.sequence};
  answer_ = joined(
      {bytes_of(challenge), nonce_.challenge, exchange_ ? exchange_->public_value() : Bytes()});
  step_ = Step::challenged;
}

void Controller::on_reply(Reader message) {
  const auto reply = message.take<Reply>();
  transaction_.require_hash_bytes(reply.hash_bytes);
  const ByteView response = message.take(reply.hash_bytes);
  const Nonce theirs{reply.sequence, joined({message.take(reply.hash_bytes)})};
  transaction_.agree_on_key(std::exchange(exchange_, std::nullopt), message.take(reply.dh_bytes));
  const Key expected = transaction_.response(Prover::host, credentials_, nonce_);
  if (!same_bytes(response, expected.bytes()))
    throw Failure(Reason::failed, "the host has another secret than the one given for it");

  // Neither field tells by itself. With no challenge, Linux 6.1 sends the sequence number 0 and
  // 6.12 a true one. A challenge with the number 0 is only for deriving a key.
  const bool is_challenged = reply.has_challenge != 0 && reply.sequence != 0;
  Key proof(reply.hash_bytes);
  if (is_challenged) {
    if (!credentials_.controller_secret)
      throw Failure(Reason::failed,
                    "the host wants proof of a controller secret, and there is none");
    if (theirs.challenge == nonce_.challenge)
      throw Failure(Reason::failed, "the host sends the controller's own challenge back");
    proof = transaction_.response(Prover::controller, credentials_, theirs);
  }
  const Success1 success{.header = transaction_.header(Kind::success1),
                         .hash_bytes = reply.hash_bytes,
                         .has_response = is_challenged};
  answer_ = joined({bytes_of(success), proof.bytes().first(is_challenged ? reply.hash_bytes : 0)});
  step_ = is_challenged ? Step::must_confirm : Step::succeeded;
  transaction_.session_key.reset();
}

Code Controller::on_receive(std::span<std::byte> data) noexcept {
  if (answer_.empty()) return Code::command_sequence;
  if (data.size() < answer_.size()) return Code::invalid_field;
  std::fill(std::ranges::copy(answer_, data.begin()).out, data.end(), std::byte{0});
  answer_.clear();
  if (step_ == Step::succeeded) is_authenticated_ = true;
  return Code::success;
}

void Controller::fail(const Failure& failure, bool tells_host) {
  is_authenticated_ = false;
  step_ = Step::idle;
  failure_ = failure;
  answer_.clear();
  if (!tells_host) return;
  answer_ = joined({bytes_of(
      FailureMessage{.header = transaction_.header(Kind::failure1), .reason = failure.reason()})});
}

}  // namespace manaq::nvmf::auth
