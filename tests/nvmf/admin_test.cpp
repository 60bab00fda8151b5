// Discovery, access, identity and a controller's registers.
#include <fmt/core.h>

#include <deque>

#include "nvmf/names.hpp"
#include "nvmf/raw_host.hpp"

namespace manaq::test {
namespace {

std::vector<std::string> discovered(Fabric& fabric, const std::string& host_nqn = kHostNqn) {
  std::vector<std::string> nqns;
  for (const DiscoveredSubsystem& one :
       fabric.run(fabric.a(), discover(fabric.a(), fabric.address, {.host_nqn = host_nqn}))) {
    EXPECT_EQ(one.endpoint, fabric.address);
    nqns.push_back(one.nqn);
  }
  return nqns;
}

TEST(NvmfDiscovery, ShowsEachHostWhatItMayUse) {
  using Hosts = std::vector<std::string>;
  Fabric fabric({.subsystems = {{.nqn = kNqn, .hosts = Hosts{"other", kHostNqn}},
                                {.nqn = "open"},
                                {.nqn = "shut", .hosts = Hosts{}}}},
                {});
  EXPECT_THAT(discovered(fabric), testing::ElementsAre(kNqn, "open"));
  fabric.address.address = address_of(2, Family::ipv6);
  EXPECT_THAT(discovered(fabric, "stranger"), testing::ElementsAre("open"));
  EXPECT_THAT(
      error_text([&] { fabric.host({.host_nqn = "stranger"}); }, std::errc::permission_denied),
      HasSubstr("add stranger to its allowed hosts"));
  EXPECT_EQ(fabric.host().subsystem().nqn, kNqn);
}

TEST(NvmfDiscovery, ALongLogThatChangesIsReadAgain) {
  TargetConfig config{.max_transfer_bytes = 8 << 10};
  std::vector<std::string> nqns{"a-late-one"};
  for (int i = 10; i < 40; ++i)
    config.subsystems.push_back({.nqn = nqns.emplace_back(fmt::format("nqn.{}", i))});
  Fabric fabric(config);
  fabric.rig.meddler = [&](const Host&, Frame frame) {
    const std::string_view text(reinterpret_cast<const char*>(frame.data()), frame.size());
    if (config.subsystems.size() < nqns.size() && text.find("nqn.25") != std::string_view::npos)
      fabric.target->add(config.subsystems.emplace_back(
          SubsystemConfig{.nqn = nqns.front(), .allow_any_host = true}));
    return std::vector<Frame>{std::move(frame)};
  };
  EXPECT_EQ(discovered(fabric), nqns);
}

TEST(NvmfDiscovery, ServesAnySliceWithZerosPastTheEnd) {
  Fabric fabric(exporting());
  RawQueue admin(fabric, kAdminQueue);
  admin.enable(kDiscoveryNqn);
  const auto slice = [&](std::uint64_t offset, std::uint32_t bytes) {
    admin.memory.assign(std::string(bytes, '?'));
    EXPECT_EQ(admin.code_of(get_log(Log::discovery, offset, bytes), admin.keyed(bytes)),
              Code::success);
    return std::string(admin.memory.first(bytes).text());
  };
  EXPECT_EQ(slice(8, 4), std::string("\2\0\0\0", 4));
  EXPECT_EQ(slice(2048 + 256, 8), "nqn.2026");
  EXPECT_EQ(slice(1020, 2048).substr(1028 + 256, 8), "nqn.2026");
  EXPECT_EQ(slice(3068, 64), std::string(64, '\0'));
  EXPECT_EQ(slice(-4UL, 64), std::string(64, '\0'));
  EXPECT_EQ(admin.code_of(get_log(Log::discovery, 2, 4), admin.keyed(4)), Code::invalid_field);
  EXPECT_EQ(admin.code_of(get_log(Log::health, 0, 4), admin.keyed(4)), Code::invalid_log_page);
}

TEST(NvmfIdentity, ListsNamespacesWithTheirOwnShapes) {
  const Uuid given = Uuid::parse("0B7E2C1A-5d3f-4e89-9a41-6c2f8d7b1e05");
  Fabric fabric({.subsystems = {{.nqn = kNqn,
                                 .namespaces = {{.id = 7, .bytes = 8192, .block_bytes = 4096},
                                                {.bytes = 1024, .read_only = true, .uuid = given},
                                                {.id = 1, .bytes = 512}}}}},
                {});
  Initiator host = fabric.host();
  EXPECT_THAT(host.subsystem().namespaces,
              testing::ElementsAre(testing::FieldsAre(1, 512, 512, false, testing::_, testing::_),
                                   testing::FieldsAre(7, 8192, 4096, false, testing::_, testing::_),
                                   testing::FieldsAre(8, 1024, 512, true, given, testing::_)));
  const Buffer block = fabric.exposed(noise(512, 1));
  EXPECT_EQ(fabric.status_of(host.write(8, 0, block)), 0x020);
  EXPECT_EQ(fabric.status_of(host.write_zeroes(8, 0, 512)), 0x020);
  EXPECT_EQ(fabric.status_of(host.deallocate(8, 0, 512)), 0x020);
  EXPECT_EQ(fabric.status_of(host.read(8, 0, block)), 0);
}

TEST(NvmfAccess, ALinkThatLeavesTheMachineIsClosedUntilItIsOpened) {
  Fabric fabric(exporting());
  const auto says_how = testing::AllOf(HasSubstr("--allow HOST-NQN"), HasSubstr("allow_any_host"));
  EXPECT_THAT(error_text([&] { Target(*fabric.runtime_b, exporting(fabric.image())); }), says_how);
  EXPECT_FALSE(std::filesystem::exists(fabric.image().path));
  EXPECT_THAT(error_text([&] { fabric.target->add({.nqn = "late"}); }), says_how);
  EXPECT_THAT(error_text([&] { fabric.target->add({"both", {}, {{"host"}}, true}); }),
              HasSubstr("and also allows any host"));

  WorkerRig alone({.port = {.kind = PortKind::none}});
  EXPECT_THAT(Target(*alone.runtime_b, exporting()).nqns(), testing::ElementsAre(kNqn));
}

// g++ 12.2 destroys each member of these twice.
Task<std::string> connect_with_options_in_place(Worker& worker, Endpoint target) {
  const std::string host_nqn = kHostNqn;
  const auto found = co_await discover(worker, target, {.host_nqn = kHostNqn});
  co_await discover(worker, target);
  co_await discover(worker, target, {.host_nqn = host_nqn + "-and-a-good-deal-more"});
  Initiator host = co_await Initiator::connect(worker, target, found.at(0).nqn,
                                               {.host_nqn = host_nqn, .queue_depth = 4});
  co_await host.disconnect();
  co_return host.subsystem().nqn;
}

TEST(NvmfInitiator, TakesOptionsThatAreWrittenInsideAnAwait) {
  Fabric fabric(exporting());
  EXPECT_EQ(fabric.run(fabric.a(), connect_with_options_in_place(fabric.a(), fabric.address)),
            kNqn);
  const InitiatorOptions longest{.host_nqn = std::string(223, 'n')};
  EXPECT_EQ(longest.host_nqn, std::string(223, 'n'));
  EXPECT_THAT(error_text([&] { fabric.host({.host_nqn = longest.host_nqn + "n"}); }),
              HasSubstr("1 to 223 bytes"));
}

TEST(NvmfInitiator, TheHostsNqnIsAString) {
  InitiatorOptions options;
  std::string& name = options.host_nqn;
  name = "nqn.2026-01.com.example";
  options.host_nqn.append(":host");
  EXPECT_EQ(options.host_nqn.substr(options.host_nqn.find(':')), ":host");
  EXPECT_EQ(fmt::format("{}", options.host_nqn), kHostNqn);
}

Response set_feature(RawQueue& admin, Feature feature, std::uint32_t value) {
  return admin.call({.opcode = Opcode::set_features, .dword10 = raw(feature), .dword11 = value});
}

TEST(NvmfController, HasTheMandatoryFeatures) {
  Fabric fabric(exporting());
  RawQueue admin(fabric, kAdminQueue);
  admin.enable();
  const auto get = [&](Feature feature, std::uint32_t selector = 0) {
    const Response response =
        admin.call({.opcode = Opcode::get_features, .dword10 = raw(feature), .dword11 = selector});
    EXPECT_EQ(response.code(), Code::success);
    return response.result;
  };
  for (const auto& [feature, value] : {std::pair{Feature::arbitration, 0x0102'0304U},
                                       {Feature::power_management, 0x20},
                                       {Feature::temperature_threshold, 350},
                                       {Feature::error_recovery, 70},
                                       {Feature::write_atomicity, 1},
                                       {Feature::queue_count, 0x0003'0003}}) {
    EXPECT_NE(get(feature), value);
    EXPECT_EQ(set_feature(admin, feature, value).code(), Code::success);
    EXPECT_EQ(get(feature), value);
  }
  EXPECT_EQ(get(Feature::temperature_threshold, 1 << 20), 0);  // the lower one
  EXPECT_EQ(set_feature(admin, Feature::power_management, 1).code(), Code::invalid_field);
  EXPECT_EQ(set_feature(admin, Feature::temperature_threshold, 1 << 16).code(),
            Code::invalid_field);
  EXPECT_EQ(admin.call({.opcode = Opcode::set_features, .dword10 = 0x8000'0001}).code(),
            Code::feature_not_saveable);
}

TEST(NvmfController, EveryQueueThatIsGrantedCanBeOpened) {
  TargetConfig config = exporting();
  config.max_queues = 12;
  Fabric fabric(config);
  std::deque<RawQueue> queues;
  std::vector<std::pair<std::uint16_t, std::uint16_t>> grants;
  for (const std::uint64_t expected : {6, 2, 1}) {
    RawQueue& admin = queues.emplace_back(fabric, kAdminQueue);
    grants.emplace_back(admin.enable(), expected);
    EXPECT_EQ(set_feature(admin, Feature::queue_count, 0x007F'007F).result,
              (expected - 1) * 0x1'0001);
  }
  EXPECT_THAT(error_text([&] { fabric.host(); }, std::errc::connection_refused),
              HasSubstr("no room"));
  for (const auto& [controller, count] : grants) {
    for (std::uint16_t id = 1; id <= count; ++id)
      EXPECT_EQ(queues.emplace_back(fabric, id).connect(RawQueue::greeting(controller)).code(),
                Code::success);
  }
  EXPECT_EQ(fabric.count("queues"), 12);
  EXPECT_THROW(RawQueue(fabric, 7), Rejection);
}

TEST(NvmfController, WhatWasGrantedIsFreeAgainOnceItHasGone) {
  TargetConfig config = exporting();
  config.max_queues = 12;
  Fabric fabric(config);
  // Keeps the address known to the target, and takes two places.
  RawQueue resident(fabric, kAdminQueue);
  std::ignore = resident.enable();
  for (std::uint16_t opened = 0; opened < 4; ++opened) {
    std::deque<RawQueue> queues;
    RawQueue& admin = queues.emplace_back(fabric, kAdminQueue);
    const std::uint16_t controller = admin.enable();
    EXPECT_EQ(set_feature(admin, Feature::queue_count, 0x007F'007F).result, 4 * 0x1'0001);
    for (std::uint16_t id = 1; id <= opened; ++id)
      EXPECT_EQ(queues.emplace_back(fabric, id).connect(RawQueue::greeting(controller)).code(),
                Code::success);
    queues.emplace_back(fabric, 5);  // with no Connect
    queues.clear();
    fabric.pass(10ms);
    EXPECT_EQ(fabric.count("queues"), 1);
  }
}

TEST(NvmfController, AnAdminCapsuleHoldsWhatAnIoCapsuleDoes) {
  Fabric fabric(exporting());
  RawHost host(fabric);
  const Command range_type{.opcode = Opcode::set_features, .dword10 = 0x03};
  EXPECT_EQ(host.admin.code_of(range_type, Sgl::in_capsule(4096), noise(4096, 1)),
            Code::invalid_field);
}

TEST(NvmfController, ResetAndShutdownDropTheIoQueues) {
  Fabric fabric(exporting());
  RawHost raw(fabric);
  const auto status = [&] { return raw.admin.call(get_property(Property::status)).result; };
  EXPECT_EQ(status(), kReady);
  raw.admin.call(set_configuration(kPlainConfiguration));
  EXPECT_EQ(status(), 0);
  EXPECT_EQ(fabric.count("queues"), 1);
  EXPECT_EQ(raw.admin.call({.opcode = Opcode::keep_alive}).code(), Code::command_sequence);

  raw.admin.call(set_configuration(kPlainConfiguration | kEnable));
  RawQueue again(fabric, 1);
  EXPECT_EQ(again.connect(RawQueue::greeting(raw.controller_id)).code(), Code::success);
  raw.admin.call(set_configuration(kPlainConfiguration | kEnable | kShutDown));
  EXPECT_EQ(status(), kReady | kHasShutDown);
  EXPECT_EQ(fabric.count("queues"), 1);

  raw.admin.call(set_configuration(kEnable));  // with entries of one byte
  EXPECT_EQ(status(), kFatal);
}

TEST(NvmfController, HeadAdvancesUnlessFlowControlIsOff) {
  Fabric fabric(exporting());
  RawQueue counted(fabric, kAdminQueue, {}, 4);
  EXPECT_EQ(counted.connect(RawQueue::greeting()).queue_head, 1);
  for (const int head : {2, 3, 0, 1}) {
    Command command = get_property(Property::version);
    command.id = 0xFFFF;
    EXPECT_THAT(counted.call(command), testing::FieldsAre(kVersion13, head, 0, 0xFFFF, 0));
  }
  RawQueue free(fabric, kAdminQueue);
  EXPECT_EQ(free.connect(RawQueue::greeting(), {{.entries = 32, .flow_control = false}}).queue_head,
            0xFFFF);
}

TEST(NvmfController, HoldsFourEventRequests) {
  Fabric fabric(exporting());
  RawHost raw(fabric);
  const Operation first = raw.admin.post({.opcode = Opcode::request_event});
  for (int i = 0; i < 3; ++i) raw.admin.post({.opcode = Opcode::request_event}).detach();
  fabric.pass(1s);
  EXPECT_FALSE(first.done());
  raw.admin.post({.opcode = Opcode::request_event}).detach();
  fabric.run(first);
  EXPECT_EQ(load<Response>(raw.admin.reply.bytes().data()).code(), Code::too_many_event_requests);
}

TEST(NvmfTarget, RefusesABadConfigurationBeforeItCreatesAFile) {
  Fabric fabric;
  const auto refusal = [&](const SubsystemConfig& second) {
    TargetConfig config = exporting(fabric.image());
    config.subsystems.insert(config.subsystems.begin(), second);
    std::string text = error_text([&] { fabric.serve(config); });
    EXPECT_FALSE(std::filesystem::exists(fabric.image().path));
    return text;
  };
  const Uuid uuid = uuid_for("one");
  EXPECT_THAT(refusal({.nqn = kNqn}), HasSubstr("two subsystems have that NQN"));
  EXPECT_THAT(refusal({.nqn = std::string(224, 'n')}), HasSubstr("1 to 223 bytes"));
  EXPECT_THAT(refusal({.nqn = std::string(kDiscoveryNqn)}), HasSubstr("discovery service"));
  EXPECT_THAT(refusal({"n", {}, {{"host\r"}}}), HasSubstr("control character"));
  EXPECT_THAT(refusal({"n", {{}}}), HasSubstr("neither a file nor a size"));
  EXPECT_THAT(refusal({"n", {{.bytes = 1000}}}), HasSubstr("no whole blocks"));
  EXPECT_THAT(refusal({"n", {{.bytes = 520, .block_bytes = 520}}}), HasSubstr("not 520"));
  EXPECT_THAT(refusal({"n", {{.id = 0, .bytes = 512}}}), HasSubstr("not from 1 to 1024"));
  EXPECT_THAT(refusal({"n", {{.bytes = 512}, {.id = 1, .bytes = 512}}}), HasSubstr("have that id"));
  EXPECT_THAT(refusal({"n", {{.bytes = 512, .uuid = uuid}, {.bytes = 512, .uuid = uuid}}}),
              HasSubstr("two namespaces have the UUID"));
  EXPECT_THAT(error_text([&] { fabric.serve({.queue_depth = 1}); }), HasSubstr("2 to 1024"));
}

}  // namespace
}  // namespace manaq::test
