// Discovery, access, identity and a controller's registers.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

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
      fabric.target->add(config.subsystems.emplace_back(SubsystemConfig{.nqn = nqns.front()}));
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
              testing::ElementsAre(testing::FieldsAre(1, 512, 512, false, testing::_),
                                   testing::FieldsAre(7, 8192, 4096, false, testing::_),
                                   testing::FieldsAre(8, 1024, 512, true, given)));
  const Buffer block = fabric.exposed(noise(512, 1));
  EXPECT_EQ(fabric.status_of(host.write(8, 0, block)), 0x020);
  EXPECT_EQ(fabric.status_of(host.write_zeroes(8, 0, 512)), 0x020);
  EXPECT_EQ(fabric.status_of(host.deallocate(8, 0, 512)), 0x020);
  EXPECT_EQ(fabric.status_of(host.read(8, 0, block)), 0);
}

// Hosts know their disks by these, so no release may change them. Python's uuid5 gives the same.
TEST(NvmfIdentity, IsTheSameInEveryRelease) {
  MANAQ_SKIP_WITHOUT_IO_URING();
  Fabric fabric;
  fabric.serve({.subsystems = {{.nqn = kNqn, .namespaces = {fabric.image(), {.bytes = 512}}}}});
  const Initiator host = fabric.host();
  std::string expected = "e05117f7-7d64-5156-a5c5-e05f573091c1";
  struct statx file = {};
  ASSERT_EQ(statx(AT_FDCWD, fabric.image().path.c_str(), 0, STATX_BTIME, &file), 0);
  if ((file.stx_mask & STATX_BTIME) != 0) {
    expected = uuid_for(fmt::format("{} {}.{:09}", expected, file.stx_btime.tv_sec,
                                    file.stx_btime.tv_nsec))
                   .to_string();
  }
  EXPECT_EQ(host.find(1).uuid->to_string(), expected);
  EXPECT_EQ(host.find(2).uuid->to_string(), "91eb00cb-f642-5c28-a8f9-883c0453c4d3");
  EXPECT_EQ(host.subsystem().serial, "397ef392e3e355b2b767");
  EXPECT_EQ(default_host_nqn(fabric.a().device()),
            "nqn.2014-08.org.nvmexpress:uuid:856277d3-6f09-557d-afc7-e02c89456ccb");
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
