#include "nvmf/auth/ends.hpp"
#include "nvmf/fixture.hpp"
#include "nvmf/raw_host.hpp"

namespace manaq::test {
namespace {

nvmf::Secret secret_of(const char* text) {
  return text != nullptr ? nvmf::Secret::parse(text) : nvmf::Secret();
}

TargetConfig guarded(const char* host, const char* controller = nullptr) {
  TargetConfig config = exporting();
  config.subsystems[0].secrets[kHostNqn] = {secret_of(host), secret_of(controller)};
  return config;
}

InitiatorOptions knowing(const char* host, const char* controller = nullptr) {
  return {
      .host_nqn = kHostNqn, .secret = secret_of(host), .controller_secret = secret_of(controller)};
}

std::string refusal_of(Fabric& fabric, const InitiatorOptions& options) {
  return error_text([&] { fabric.host(options); }, std::errc::permission_denied);
}

// One transaction. Returns whether it has succeeded.
bool authenticate(RawQueue& queue, const char* secret) {
  auth::Credentials credentials = auth::credentials_with(secret);
  credentials.groups = {auth::Group::null};
  auth::Host host(credentials);
  while (!host.has_ended()) {
    const bool sends = host.has_message();
    const Buffer data =
        sends ? queue.memory.assign(host.take_message()) : queue.memory.first(auth::kMessageRoom);
    const auto bytes = static_cast<std::uint32_t>(data.size());
    const Command command{
        .opcode = Opcode::fabrics,
        .namespace_id = raw(sends ? Fabrics::authentication_send : Fabrics::authentication_receive),
        .dword10 = auth::kCommandDword10,
        .dword11 = bytes};
    EXPECT_EQ(queue.code_of(command, queue.keyed(bytes)), Code::success);
    if (!sends) host.receive(data.bytes());
  }
  return !host.failure();
}

TEST(NvmfAuthentication, LetsInOneWayAndBothWaysOnEveryQueueAndAfterALoss) {
  for (const char* controller : {static_cast<const char*>(nullptr), auth::kThird}) {
    Fabric fabric(guarded(auth::kSecond, auth::kThird), {.workers = {.count = 3}});
    Initiator host = fabric.host(knowing(auth::kSecond, controller));
    fabric.write(host, 0, noise(8192, 1), {.fua = true});
    fabric.cut_wire();
    fabric.pass(20s);
    fabric.mend_wire();
    EXPECT_EQ(fabric.read(host, 0, 8192), noise(8192, 1));
    EXPECT_EQ(host.reconnects(), 1);
  }
}

TEST(NvmfAuthentication, EachMismatchIsNamedAndQuotesNoSecret) {
  Fabric fabric(guarded(auth::kSecond, auth::kThird));
  testing::internal::CaptureStderr();
  std::string said;
  for (const auto& [options, cause] :
       {std::pair(knowing(nullptr), "this host has no secret"),
        {knowing(auth::kCounting), "authentication has failed"},
        {knowing(auth::kSecond, auth::kCounting), "authentication has failed"},
        {{.host_nqn = "nqn.2026-01.com.example:other", .secret = secret_of(auth::kSecond)},
         "not allowed"}}) {
    const std::string refusal = refusal_of(fabric, options);
    EXPECT_THAT(refusal, HasSubstr(cause));
    said += refusal;
  }
  fabric.pass(2s);
  said += testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, HasSubstr("has failed to authenticate"));
  for (const std::string secret : {auth::kCounting, auth::kSecond, auth::kThird})
    EXPECT_THAT(said, testing::Not(HasSubstr(secret.substr(10, 12))));
  EXPECT_EQ(fabric.count("controllers"), 0);
}

TEST(NvmfAuthentication, AHostThatWantsProofRefusesATargetThatGivesNone) {
  Fabric open(exporting());
  EXPECT_THAT(refusal_of(open, knowing(auth::kSecond, auth::kThird)),
              HasSubstr("does not authenticate"));
  open.host(knowing(auth::kSecond));
  open.serve(guarded(auth::kSecond));
  EXPECT_THAT(refusal_of(open, knowing(auth::kSecond, auth::kThird)), HasSubstr("has failed"));
}

TEST(NvmfAuthentication, NothingRunsBeforeItAndTheTrueHostIsNotDisturbed) {
  Fabric fabric(guarded(auth::kSecond));
  InitiatorOptions options = knowing(auth::kSecond);
  options.queues = 2;
  Initiator host = fabric.host(options);
  const std::uint16_t controller = fabric.target->hosts().at(0).controller_id;

  RawQueue admin(fabric, 0);
  EXPECT_NE(admin.connect(RawQueue::greeting()).result & auth::kConnectRequiresAuthentication, 0);
  EXPECT_EQ(admin.call(set_configuration(kEnable)).code(), Code::authentication_required);
  RawQueue io(fabric, 2);
  EXPECT_EQ(io.connect(RawQueue::greeting(controller)).code(), Code::success);
  EXPECT_EQ(io.code_of(io_command(Opcode::read, 0, 1), io.keyed(512)),
            Code::authentication_required);
  EXPECT_EQ(fabric.target->hosts().size(), 1);

  Initiator second = fabric.run(fabric.a(), Initiator::join(fabric.a(), host.group()));
  fabric.write(second, 0, noise(512, 1));
  EXPECT_FALSE(authenticate(io, auth::kCounting));
  EXPECT_EQ(io.code_of(io_command(Opcode::read, 0, 1), io.keyed(512)),
            Code::authentication_required);
  fabric.pass(2s);
  EXPECT_FALSE(io.connection.is_open());
  fabric.pass(60s);
  EXPECT_FALSE(admin.connection.is_open());
  EXPECT_EQ(host.reconnects() + second.reconnects(), 0);
}

TEST(NvmfAuthentication, ANewSecretHoldsFromTheNextTransactionAndAFirstOneCutsTheHostOff) {
  Fabric fabric(exporting());
  const auto reload = [&](const TargetConfig& config) {
    return fabric.run(fabric.b(), fabric.target->reload(config.subsystems)).changes.at(0);
  };
  const RawHost unproven(fabric);
  EXPECT_THAT(reload(guarded(auth::kSecond)), HasSubstr("with a secret"));
  fabric.pass(1s);
  EXPECT_FALSE(unproven.admin.connection.is_open() || unproven.io.connection.is_open());

  RawQueue admin(fabric, 0);
  admin.connect(RawQueue::greeting());
  ASSERT_TRUE(authenticate(admin, auth::kSecond));
  EXPECT_THAT(reload(guarded(auth::kThird)), HasSubstr("new secrets"));
  EXPECT_EQ(admin.call(get_property(Property::version)).code(), Code::success);
  EXPECT_TRUE(authenticate(admin, auth::kThird));
  EXPECT_FALSE(authenticate(admin, auth::kSecond));
  EXPECT_EQ(admin.call(get_property(Property::version)).code(), Code::authentication_required);
}

TEST(NvmfAuthentication, RemovingAHostEndsAProofThatIsUnderWay) {
  Fabric fabric(guarded(auth::kSecond));
  RawQueue admin(fabric, 0);
  admin.connect(RawQueue::greeting());
  std::vector<SubsystemConfig> list = exporting().subsystems;
  list[0].hosts.emplace();
  list[0].allow_any_host = false;
  fabric.run(fabric.b(), fabric.target->reload(list));
  fabric.pass(1s);
  EXPECT_FALSE(admin.connection.is_open());
}

TEST(NvmfAuthentication, SecretsThatCannotProtectAreRefused) {
  Fabric fabric;
  const auto refusal = [&](const TargetConfig& config) {
    return error_text([&] { const Target target(*fabric.runtime_b, config); });
  };
  EXPECT_THAT(refusal(guarded(auth::kSecond, auth::kSecond)), HasSubstr("the same secret"));
  EXPECT_THAT(refusal(guarded(nullptr, auth::kSecond)), HasSubstr("lack its own"));
  TargetConfig open = guarded(auth::kSecond);
  open.subsystems[0].allow_any_host = true;
  EXPECT_THAT(refusal(open), HasSubstr("also allows any host"));
}

}  // namespace
}  // namespace manaq::test
