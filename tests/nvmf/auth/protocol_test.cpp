#include <gmock/gmock.h>

#include "nvmf/auth/ends.hpp"
#include "support/errors.hpp"

namespace manaq::nvmf::auth {
namespace {

Kind kind_of(const Bytes& message) { return load<Header>(message.data()).kind; }

// Changes the messages of one kind.
Meddler in_each(Kind kind, const Meddler& change) {
  return [=](Bytes& message) {
    if (kind_of(message) == kind) change(message);
  };
}

Meddler setting(Kind kind, std::size_t offset, auto value) {
  return in_each(kind, [=](Bytes& message) { store(&message.at(offset), value); });
}

std::optional<Reason> reason_of(const std::optional<Failure>& failure) {
  return failure ? std::optional(failure->reason()) : std::nullopt;
}

struct Ends {
  explicit Ends(const Credentials& of_both = credentials_with(kSecond, kThird))
      : Ends(of_both, of_both) {}
  Ends(const Credentials& of_host, const Credentials& of_controller)
      : host(of_host), controller(of_controller) {}

  // Both ends must come to the same verdict. Returns the reason of a failure.
  std::optional<Reason> run(const Meddler& meddle = [](Bytes&) {}) {
    EXPECT_TRUE(authenticate(host, controller, meddle));
    EXPECT_EQ(reason_of(host.failure()), reason_of(controller.failure()));
    EXPECT_EQ(controller.is_authenticated(), !host.failure());
    return reason_of(host.failure());
  }

  Host host;
  Controller controller;
};

constexpr std::optional<Reason> kSuccess;

TEST(Authentication, NeedsTheHostsSecretAndBothNames) {
  const Credentials right = credentials_with(kCounting);
  EXPECT_EQ(Ends(right).run(), kSuccess);
  std::array wrong{credentials_with(kSecond), right, right};
  wrong[1].host_nqn += "2";
  wrong[2].subsystem_nqn += "2";
  for (const Credentials& of_host : wrong) {
    Ends ends(of_host, right);
    EXPECT_EQ(ends.run(), Reason::failed);
    EXPECT_STREQ(ends.host.failure()->what(),
                 "the controller refuses, with reason 1: the secrets differ, or it lacks one");
    EXPECT_THAT(ends.controller.failure()->what(),
                testing::HasSubstr("the host has another secret"));
  }
}

TEST(Authentication, IsBothWaysIfTheHostHasTheControllersSecret) {
  const Credentials both_ways = credentials_with(kSecond, kThird);
  EXPECT_EQ(Ends(credentials_with(kSecond), both_ways).run(), kSuccess);
  EXPECT_EQ(Ends(both_ways, credentials_with(kSecond)).run(), Reason::failed);
  EXPECT_EQ(Ends(both_ways, credentials_with(kSecond, kCounting)).run(), Reason::failed);
  EXPECT_EQ(Ends().run(setting(Kind::success1, offsetof(Success1, has_response), std::uint8_t{0})),
            Reason::failed);
}

TEST(Authentication, LetsCommandsRunOnlyAfterItsLastMessage) {
  for (const char* controller_secret : {"", kThird}) {
    Ends ends(credentials_with(kSecond, controller_secret));
    const bool is_one_way = *controller_secret == '\0';
    EXPECT_EQ(ends.run([&](const Bytes& message) {
      EXPECT_EQ(ends.controller.is_authenticated(),
                is_one_way && kind_of(message) == Kind::success1);
    }),
              kSuccess);
  }
}

TEST(Authentication, TakesTheControllersFirstChoiceAmongTheOffers) {
  Credentials of_host = credentials_with(kSecond);
  Credentials of_controller = of_host;
  of_host.hashes = {Hash::sha256, Hash::sha384};
  of_host.groups = {Group::null, Group::ffdhe3072};
  of_controller.hashes = {Hash::sha512, Hash::sha384, Hash::sha256};
  Challenge seen;
  Ends(of_host, of_controller).run(in_each(Kind::challenge, [&](const Bytes& message) {
    seen = load<Challenge>(message.data());
  }));
  EXPECT_EQ(std::pair(seen.hash, seen.group), std::pair(Hash::sha384, Group::ffdhe3072));

  of_controller.groups = {Group::ffdhe2048};
  EXPECT_EQ(Ends(of_host, of_controller).run(), Reason::group_unusable);
  of_controller.hashes = {Hash::sha512};
  EXPECT_EQ(Ends(of_host, of_controller).run(), Reason::hash_unusable);
}

TEST(Authentication, RefusesListsThatNoMessageCanHold) {
  std::array<Credentials, 3> bad{credentials_with(kSecond), credentials_with(kSecond),
                                 credentials_with(kSecond)};
  bad[0].hashes.clear();
  bad[1].groups.assign(31, Group::null);
  bad[2].hashes = {Hash{4}};
  for (const Credentials& each : bad) {
    EXPECT_THAT(test::error_text([&] { Host{each}; }), testing::HasSubstr("1 to 30"));
    EXPECT_THAT(test::error_text([&] { Controller{each}; }), testing::HasSubstr("1 to 30"));
  }
}

TEST(Authentication, AnswersEachWrongFieldWithItsReason) {
  constexpr std::size_t kOffer = sizeof(Negotiate);
  constexpr auto kByte = [](int value) { return static_cast<std::uint8_t>(value); };
  const auto other_transaction = [](Bytes& message) { message[4] ^= std::byte{1}; };
  using enum Kind;
  using enum Reason;
  int row = 0;
  for (const auto& [meddle, reason] : std::initializer_list<std::pair<Meddler, Reason>>{
           {setting(negotiate, offsetof(Negotiate, secure_channel), kByte(2)),
            concatenation_mismatch},
           {setting(negotiate, offsetof(Negotiate, protocol_count), kByte(0)), protocol_unusable},
           {setting(negotiate, kOffer + offsetof(Protocol, id), kByte(2)), protocol_unusable},
           {setting(negotiate, kOffer + offsetof(Protocol, hash_count), kByte(31)),
            incorrect_payload},
           {setting(negotiate, kOffer + offsetof(Protocol, group_count), kByte(0)), group_unusable},
           {setting(negotiate, 0, reply), incorrect_message},
           {setting(challenge, 0, success1), incorrect_message},
           {setting(challenge, offsetof(Challenge, hash), kByte(0)), hash_unusable},
           {setting(challenge, offsetof(Challenge, group), kByte(6)), group_unusable},
           {setting(challenge, offsetof(Challenge, group), Group::null), incorrect_payload},
           {setting(challenge, offsetof(Challenge, hash_bytes), kByte(48)), incorrect_payload},
           {setting(challenge, offsetof(Challenge, dh_bytes), std::uint16_t{0}), incorrect_payload},
           {setting(challenge, offsetof(Challenge, sequence), 0U), failed},
           {setting(reply, 0, success2), incorrect_message},
           {setting(reply, offsetof(Reply, hash_bytes), kByte(0)), incorrect_payload},
           {setting(reply, offsetof(Reply, dh_bytes), std::uint16_t{0}), incorrect_payload},
           {setting(reply, offsetof(Reply, dh_bytes), std::uint16_t{0xFFFF}), incorrect_payload},
           {setting(success1, offsetof(Success1, hash_bytes), kByte(0)), incorrect_payload},
           {in_each(challenge, other_transaction), incorrect_payload},
           {in_each(reply, other_transaction), incorrect_payload},
           {in_each(success1, other_transaction), incorrect_payload}}) {
    SCOPED_TRACE(++row);
    EXPECT_EQ(Ends().run(meddle), reason);
  }
}

TEST(Authentication, RefusesEveryMessageThatIsCutShort) {
  Credentials credentials = credentials_with(kSecond, kThird);
  credentials.groups = {Group::null};
  for (const auto& [kind, bytes] : {std::pair(Kind::negotiate, 72), std::pair(Kind::challenge, 48),
                                    std::pair(Kind::reply, 80), std::pair(Kind::success1, 48)}) {
    for (int kept = 0; kept <= bytes; ++kept) {
      EXPECT_EQ(Ends(credentials).run(in_each(kind, [&](Bytes& message) { message.resize(kept); })),
                kept < bytes ? Reason::incorrect_payload : kSuccess);
    }
  }
}

TEST(Authentication, RefusesADhValueThatWouldFixTheKey) {
  for (const auto& [kind, start] : {std::pair(Kind::challenge, 48), std::pair(Kind::reply, 80)}) {
    for (const auto& [fill, last] : {std::pair(0, 0), std::pair(0, 1), std::pair(255, 255)}) {
      Bytes value(256, static_cast<std::byte>(fill));
      value.back() = static_cast<std::byte>(last);
      const int offset = start;
      EXPECT_EQ(
          Ends().run(in_each(kind, [&](Bytes& to) { std::ranges::copy(value, &to[offset]); })),
          Reason::incorrect_payload);
    }
  }
}

TEST(Authentication, RefusesTheControllersOwnChallenge) {
  std::array<std::byte, 32> challenge{};
  Ends ends;
  ends.run([&](Bytes& message) {
    if (kind_of(message) == Kind::challenge) challenge = load<decltype(challenge)>(&message[16]);
    if (kind_of(message) == Kind::reply) store(&message[48], challenge);
  });
  EXPECT_THAT(ends.controller.failure().value().what(), testing::HasSubstr("own challenge"));
}

TEST(Authentication, DrawsAnewEachTimeSoThatAnOldReplyFails) {
  Credentials credentials = credentials_with(kSecond);
  credentials.groups = {Group::null};
  std::vector<Bytes> sent;
  Ends(credentials).run([&](const Bytes& message) { sent.push_back(message); });
  Controller controller(credentials);
  Bytes room(kMessageRoom);
  controller.on_send(sent[0]);
  ASSERT_EQ(controller.on_receive(room), Code::success);
  EXPECT_NE(room, sent[1]);
  controller.on_send(sent[2]);
  EXPECT_EQ(reason_of(controller.failure()), Reason::failed);
}

TEST(Authentication, FailsIfNothingRandomCanBeHad) {
  Host host(credentials_with(kSecond));
  Controller controller(credentials_with(kSecond),
                        [](std::span<std::byte>) { throw std::runtime_error("no entropy"); });
  ASSERT_TRUE(authenticate(host, controller));
  EXPECT_STREQ(controller.failure().value().what(), "no entropy");
  EXPECT_EQ(reason_of(host.failure()), Reason::failed);
}

TEST(Controllers, TakeEachWayThatAHostMayAskForNoProof) {
  const Credentials one_way = credentials_with(kSecond);
  const auto no_sequence = setting(Kind::reply, offsetof(Reply, sequence), 0U);
  EXPECT_EQ(Ends(one_way).run(no_sequence), kSuccess);
  Ends ends(one_way);
  Success2 needless;
  EXPECT_EQ(ends.run(in_each(Kind::reply,
                             [&](Bytes& message) {
                               no_sequence(message);
                               message[offsetof(Reply, has_challenge)] = std::byte{1};
                               needless.header = load<Header>(message.data());
                             })),
            kSuccess);
  needless.header.kind = Kind::success2;
  ends.controller.on_send(bytes_of(needless));
  EXPECT_TRUE(ends.controller.is_authenticated());
}

TEST(Controllers, FindTheirProtocolAmongOthers) {
  EXPECT_EQ(Ends().run(in_each(Kind::negotiate,
                               [](Bytes& message) {
                                 message[offsetof(Negotiate, protocol_count)] = std::byte{3};
                                 message.insert(message.begin() + sizeof(Negotiate),
                                                2 * sizeof(Protocol), std::byte{0x7F});
                               })),
            kSuccess);
}

TEST(Controllers, FailAReceiveThatIsEarlyOrSmallAndGoOn) {
  Ends ends;
  Bytes room(16 + 32 + 256 - 1);
  EXPECT_EQ(ends.controller.on_receive(room), Code::command_sequence);
  ends.controller.on_send(ends.host.take_message());
  EXPECT_EQ(ends.controller.on_receive(room), Code::invalid_field);
  EXPECT_EQ(ends.run(), kSuccess);
}

TEST(Controllers, TakeNoSuccessThatWasNotEarned) {
  for (const int steps : {0, 1, 2}) {
    Ends ends;
    const Bytes negotiate = ends.host.take_message();
    Bytes room(kMessageRoom);
    if (steps > 0) ends.controller.on_send(negotiate);
    if (steps > 1) std::ignore = ends.controller.on_receive(room);
    const std::uint16_t id = steps > 0 ? load<Header>(negotiate.data()).transaction : 0;
    ends.controller.on_send(bytes_of(Success2{{.kind = Kind::success2, .transaction = id}}));
    EXPECT_FALSE(ends.controller.is_authenticated());
    EXPECT_EQ(reason_of(ends.controller.failure()), Reason::incorrect_message);
    EXPECT_EQ(ends.controller.on_receive(room), Code::success);
    EXPECT_EQ(load<Header>(room.data()).kind, Kind::failure1);
  }
}

TEST(Controllers, ServeDuringANewTransactionWithNewSecretsAndNeverAfterAFailure) {
  Ends ends;
  ASSERT_EQ(ends.run(), kSuccess);
  for (const char* secret : {kCounting, kThird, kSecond}) {
    ends.controller.replace(credentials_with(secret));
    ends.host = Host(credentials_with(secret));
    EXPECT_EQ(ends.run([&](Bytes&) { EXPECT_TRUE(ends.controller.is_authenticated()); }), kSuccess);
  }
  ends.host = Host(credentials_with(kThird));
  EXPECT_EQ(ends.run(), Reason::failed);
  Host right(credentials_with(kSecond));
  EXPECT_FALSE(authenticate(right, ends.controller));
  EXPECT_FALSE(ends.controller.is_authenticated());
}

TEST(Controllers, FinishATransactionWithTheSecretsThatItBeganWith) {
  Ends ends;
  EXPECT_EQ(
      ends.run(in_each(Kind::challenge,
                       [&](Bytes&) { ends.controller.replace(credentials_with(kCounting)); })),
      kSuccess);
}

}  // namespace
}  // namespace manaq::nvmf::auth
