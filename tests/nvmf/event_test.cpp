// How hosts hear of a change.
#include "nvmf/names.hpp"
#include "nvmf/raw_host.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;

// An admin queue whose responses may come in any order.
class Watcher {
 public:
  Watcher(Fabric& fabric, std::string_view nqn) : admin_(fabric, kAdminQueue) {
    admin_.enable(nqn);
    for (int i = 0; i < 31; ++i) {
      const Buffer reply = fabric.a().buffer(sizeof(Response));
      admin_.connection.receive(reply).then([seen = responses_, reply](const Result& got) {
        if (got) seen->push_back(load<Response>(reply.bytes().data()));
      });
    }
  }

  void send(Command command, std::uint32_t bytes = 0) {
    command.id = raw(command.opcode);
    command.sgl = admin_.keyed(bytes);
    admin_.connection.send(admin_.fabric.a().buffer(sizeof command).assign(bytes_of(command)))
        .detach();
    admin_.fabric.pass(10ms);
  }
  template <class Page>
  Page fetch(const Command& command) {
    send(command, sizeof(Page));
    return load<Page>(admin_.memory.bytes().data());
  }
  // As Linux does.
  void enable() {
    send({.opcode = Opcode::set_features,
          .dword10 = raw(Feature::events),
          .dword11 = fetch<ControllerPage>(identify(Subject::controller)).oaes});
  }
  void ask() { send({.opcode = Opcode::request_event}); }
  std::vector<std::uint32_t> changed_ids(std::uint32_t flags = 0) {
    Command command = get_log(Log::changed_namespaces, 0, sizeof(NamespaceList));
    command.dword10 |= flags;
    const auto list = fetch<NamespaceList>(command);
    return {list.begin(), std::ranges::find(list, 0)};
  }
  // Since the last call.
  std::vector<std::uint64_t> events() {
    admin_.fabric.pass(10ms);
    std::vector<std::uint64_t> results;
    for (const Response& response : std::exchange(*responses_, {})) {
      EXPECT_EQ(response.code(), Code::success);
      if (response.command_id == raw(Opcode::request_event)) results.push_back(response.result);
    }
    return results;
  }

 private:
  RawQueue admin_;
  std::shared_ptr<std::vector<Response>> responses_ = std::make_shared<std::vector<Response>>();
};

class NvmfEvents : public testing::Test {
 public:
  void reload() { fabric.run(fabric.b(), fabric.target->reload(list)); }

  Fabric fabric{exporting()};
  std::vector<SubsystemConfig> list = opened(exporting()).subsystems;
};

TEST_F(NvmfEvents, ANamespaceThatComesGrowsOrGoesIsReportedOnceUntilTheLogIsRead) {
  Watcher host(fabric, kNqn);
  host.enable();
  host.ask();
  host.ask();
  list[0].allow_any_host = false;
  list[0].hosts = {{kHostNqn}};
  reload();
  EXPECT_THAT(host.events(), ElementsAre());

  list[0].namespaces.push_back({.id = 1024, .bytes = 512});
  reload();
  EXPECT_THAT(host.events(), ElementsAre(0x040002));
  EXPECT_EQ(host.fetch<NamespacePage>(identify(Subject::a_namespace, 1024)).nsze, 1);
  list[0].namespaces[0].bytes *= 2;
  reload();
  EXPECT_THAT(host.changed_ids(kRetainEvent), ElementsAre(1, 1024));
  EXPECT_THAT(host.changed_ids(), ElementsAre(1, 1024));
  EXPECT_THAT(host.changed_ids(), ElementsAre());
  EXPECT_THAT(host.events(), ElementsAre());

  list[0].namespaces.pop_back();
  reload();
  EXPECT_THAT(host.events(), ElementsAre(0x040002));
  EXPECT_THAT(host.changed_ids(), ElementsAre(1024));
  EXPECT_EQ(host.fetch<NamespacePage>(identify(Subject::a_namespace, 1024)).ncap, 0);
}

TEST_F(NvmfEvents, OneWaitsUntilTheHostWantsItAndAsks) {
  Watcher unwilling(fabric, kNqn);
  Watcher late(fabric, kNqn);
  unwilling.ask();
  late.enable();
  list[0].namespaces.clear();
  reload();
  EXPECT_THAT(unwilling.events(), ElementsAre());
  unwilling.enable();
  late.ask();
  EXPECT_THAT(unwilling.events(), ElementsAre(0x040002));
  EXPECT_THAT(late.events(), ElementsAre(0x040002));
}

TEST_F(NvmfEvents, AResetForgetsTheRequests) {
  Watcher host(fabric, kNqn);
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 4; ++i) host.ask();
    host.send(set_configuration(kPlainConfiguration));
    host.send(set_configuration(kPlainConfiguration | kEnable));
  }
  host.enable();
  list[0].namespaces.clear();
  reload();
  EXPECT_THAT(host.events(), ElementsAre());
}

TEST_F(NvmfEvents, ADiscoveryControllerHearsOnlyOfWhatItsHostMaySee) {
  Watcher host(fabric, kDiscoveryNqn);
  const auto header = [&] { return host.fetch<DiscoveryHeader>(get_log(Log::discovery, 0, 1024)); };
  const std::uint64_t generation = header().genctr;
  host.enable();
  host.ask();
  host.ask();
  list.push_back({.nqn = "secret", .hosts = {{"another"}}});
  reload();
  EXPECT_THAT(host.events(), ElementsAre());
  list[1].hosts->emplace_back(kHostNqn);
  reload();
  EXPECT_THAT(host.events(), ElementsAre(0x70F002));
  fabric.target->add({.nqn = "added", .allow_any_host = true});
  EXPECT_THAT(host.events(), ElementsAre());
  EXPECT_THAT(header(), testing::FieldsAre(testing::Gt(generation), 4, 0, testing::_));
  EXPECT_THAT(host.events(), ElementsAre(0x70F002));
}

}  // namespace
}  // namespace manaq::test
