#include "nvmf/auth/host.hpp"

namespace manaq::nvmf::auth {

Host::Host(Credentials credentials, Random random)
    : credentials_(std::move(credentials)), random_(std::move(random)) {
  require_usable(credentials_);
  random_(writable_bytes_of(transaction_.id));
  Protocol offer{.hash_count = static_cast<std::uint8_t>(credentials_.hashes.size()),
                 .group_count = static_cast<std::uint8_t>(credentials_.groups.size())};
  std::ranges::copy(credentials_.hashes, offer.hashes.begin());
  std::ranges::copy(credentials_.groups, offer.groups.begin());
  message_ = joined({bytes_of(Negotiate{transaction_.header(Kind::negotiate)}), bytes_of(offer)});
}

void Host::receive(ByteView message) {
  const std::optional<Kind> awaited = std::exchange(awaited_, std::nullopt);
  if (!awaited) return;
  try {
    const auto header = Reader(message).take<Header>();
    if (header.kind == Kind::failure1) {
      failure_ = failure_in(message, "controller");
      return;
    }
    transaction_.require(header, *awaited);
    *awaited == Kind::challenge ? on_challenge(Reader(message)) : on_success1(Reader(message));
  } catch (const Failure& failure) {
    fail(failure);
  } catch (const std::exception& error) {
    fail({Reason::failed, error.what()});
  }
}

void Host::on_challenge(Reader message) {
  const auto challenge = message.take<Challenge>();
  // Linux's controller takes the group that it is set to, even if that was not offered.
  if (!has<Hash>(credentials_.hashes, challenge.hash))
    throw Failure(Reason::hash_unusable, "the controller picks a hash that was not offered");
  if (!has<Group>(credentials_.groups, challenge.group))
    throw Failure(Reason::group_unusable, "the controller picks a DH group that was not offered");
  transaction_.hash = challenge.hash;
  transaction_.group = challenge.group;
  transaction_.require_hash_bytes(challenge.hash_bytes);
  const Nonce theirs{challenge.sequence, joined({message.take(challenge.hash_bytes)})};

  std::optional<DiffieHellman> exchange;
  if (challenge.group != Group::null) exchange.emplace(challenge.group, random_);
  transaction_.agree_on_key(exchange, message.take(challenge.dh_bytes));

  const bool challenges = credentials_.controller_secret.has_value();
  nonce_ = Nonce::draw(challenge.hash, random_);
  if (!challenges) std::ranges::fill(nonce_.challenge, std::byte{0});
  const Reply reply{.header = transaction_.header(Kind::reply),
                    .hash_bytes = challenge.hash_bytes,
                    .has_challenge = challenges,
                    .dh_bytes = challenge.dh_bytes,
                    .sequence = nonce_.sequence};
  const Key response = transaction_.response(Prover::host, credentials_, theirs);
  message_ = joined({bytes_of(reply), response.bytes(), nonce_.challenge,
                     exchange ? exchange->public_value() : Bytes()});
  awaited_ = Kind::success1;
}

void Host::on_success1(Reader message) {
  const auto success = message.take<Success1>();
  transaction_.require_hash_bytes(success.hash_bytes);
  if (!credentials_.controller_secret) return;
  if (success.has_response == 0)
    throw Failure(Reason::failed, "the controller gives no proof that it has its secret");
  const Key expected = transaction_.response(Prover::controller, credentials_, nonce_);
  if (!same_bytes(message.take(success.hash_bytes), expected.bytes()))
    throw Failure(Reason::failed, "the controller has another secret than the one given for it");
  message_ = joined({bytes_of(Success2{transaction_.header(Kind::success2)})});
}

void Host::fail(const Failure& failure) {
  failure_ = failure;
  message_ = joined({bytes_of(
      FailureMessage{.header = transaction_.header(Kind::failure2), .reason = failure.reason()})});
}

}  // namespace manaq::nvmf::auth
