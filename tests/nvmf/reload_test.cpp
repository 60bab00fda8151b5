// Changing what a target serves, while it does.
#include <fcntl.h>
#include <sys/file.h>

#include "base/descriptor.hpp"
#include "nvmf/raw_host.hpp"
#include "nvmf/test_store.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;

Task<> finish(Task<Reloaded> task) { co_await task; }

class NvmfReload : public testing::Test {
 public:
  using List = std::vector<SubsystemConfig>;

  static List with(const std::vector<NamespaceConfig>& namespaces, const std::string& nqn = kNqn) {
    return {{.nqn = nqn, .namespaces = namespaces}};
  }
  void serve(const List& list) { fabric.serve({.subsystems = list}); }
  Task<Reloaded> reloading(const List& list) {
    return fabric.target->reload(opened({.subsystems = list}).subsystems);
  }
  Reloaded reload(const List& list) { return fabric.run(fabric.b(), reloading(list)); }
  Background begin_reload(const List& list) { return {fabric.b(), finish(reloading(list))}; }
  std::string refusal(const List& list, std::errc code = std::errc::invalid_argument) {
    return error_text([&] { reload(list); }, code);
  }
  [[nodiscard]] NamespaceConfig file(const std::string& name, std::uint32_t id) const {
    return {.id = id, .path = fabric.folder.path() + "/" + name, .bytes = kVolumeBytes};
  }
  static bool is_locked(const NamespaceConfig& one) {
    const Descriptor other(open(one.path.c_str(), O_RDONLY | O_CLOEXEC));
    return flock(other.get(), LOCK_EX | LOCK_NB) != 0;
  }
  static Code write_block(RawHost& raw, std::uint32_t id) {
    Command write = io_command(Opcode::write, 0, 1);
    write.namespace_id = id;
    return raw.io.code_of(write, Sgl::in_capsule(512), std::string(512, 'w'));
  }
  Initiator host_of(const std::string& nqn) {
    return fabric.run(fabric.a(), Initiator::connect(fabric.a(), fabric.address, nqn));
  }

  std::shared_ptr<TestStore> store = std::make_shared<TestStore>();
  Fabric fabric{Config{.workers = {2}}};
};

TEST_F(NvmfReload, WhatStaysKeepsItsDataItsNamesAndItsHosts) {
  const NamespaceConfig ram{.bytes = kVolumeBytes};
  serve(with({ram, file("kept", 2)}, ""));
  const std::string nqn = fabric.target->nqns().at(0);
  Initiator host = host_of(nqn);
  const std::vector<NamespaceInfo> names = host.subsystem().namespaces;
  EXPECT_THAT(reload(with({ram, file("kept", 2)}, "")).changes, ElementsAre());

  const std::string data = noise(kVolumeBytes, 1);
  const Background write(fabric.a(), host.write(1, 0, fabric.exposed(data)));
  std::filesystem::rename(file("kept", 2).path, file("renamed", 2).path);
  List next = with({ram, file("renamed", 2), file("new", 3)}, "");
  next.insert(next.begin(), {.namespaces = {ram}});
  EXPECT_THAT(reload(next).changes, testing::SizeIs(3));
  EXPECT_EQ(fabric.target->nqns().at(1), nqn);
  ASSERT_TRUE(fabric.run_until([&] { return write.ended(); }));
  EXPECT_TRUE(fabric.read(host, 0, data.size()) == data);
  EXPECT_EQ(host.reconnects(), 0);
  const Initiator later = host_of(nqn);
  for (const NamespaceInfo& one : names) {
    EXPECT_EQ(later.find(one.id).uuid, one.uuid);
    EXPECT_EQ(later.find(one.id).nguid, one.nguid);
  }
  EXPECT_EQ(later.find(3).bytes, kVolumeBytes);
}

TEST_F(NvmfReload, ABadListChangesNothing) {
  serve(with({file("old", 1)}));
  RawHost raw(fabric);
  List next = with({file("new", 2)});
  next[0].hosts = {{"another"}};
  next.push_back({.nqn = "late", .namespaces = {{.path = file("missing", 1).path}}});
  EXPECT_THAT(refusal(next), HasSubstr("missing: there is no such file"));
  EXPECT_THAT(refusal(with({file("old", 1), file("old", 2)}), std::errc::device_or_resource_busy),
              HasSubstr("another namespace has it"));
  EXPECT_THAT(refusal(with({file("new", 1)})), HasSubstr("it would have another disk"));
  EXPECT_FALSE(std::filesystem::exists(file("new", 2).path));
  EXPECT_THAT(fabric.target->nqns(), ElementsAre(kNqn));
  EXPECT_EQ(write_block(raw, 1), Code::success);
  EXPECT_EQ(write_block(raw, 2), Code::invalid_namespace);
  EXPECT_TRUE(is_locked(file("old", 1)));
}

TEST_F(NvmfReload, WhatIsRemovedIsDrainedAndFlushedFirst) {
  serve(with({namespace_on(store), file("gone", 2), file("kept", 3)}));
  RawHost raw(fabric);
  RawQueue second(fabric, 2);
  second.connect(RawQueue::greeting(raw.controller_id));
  store->stall_next();
  const Operation slow =
      second.post(io_command(Opcode::write, 0, 1, Sgl::in_capsule(512)), noise(512, 2));
  fabric.pass(10ms);

  const Background change = begin_reload(with({file("kept", 3)}));
  const Background next = begin_reload(with({file("kept", 3), {.bytes = 512}}));
  fabric.pass(100ms);
  EXPECT_FALSE(change.ended());
  EXPECT_EQ(write_block(raw, 1), Code::invalid_namespace);
  EXPECT_EQ(write_block(raw, 3), Code::success);
  store->stalled.clear();
  ASSERT_TRUE(fabric.run_until([&] { return next.ended() && slow.done(); }));
  EXPECT_EQ(change.failure() + next.failure(), "");
  EXPECT_EQ(load<Response>(second.reply.bytes().data()).code(), Code::success);
  EXPECT_THAT(store->calls, ElementsAre("write", "flush"));
  EXPECT_EQ(store.use_count(), 1);
  EXPECT_FALSE(is_locked(file("gone", 2)));
  EXPECT_EQ(write_block(raw, 4), Code::success);
}

TEST_F(NvmfReload, AFlushThatFailsIsReported) {
  serve(with({namespace_on(store)}));
  store->fail = [] { throw std::runtime_error("no"); };
  EXPECT_THAT(reload({}).unflushed, ElementsAre(HasSubstr("namespace 1 of")));
  EXPECT_THAT(fabric.target->nqns(), ElementsAre());
}

TEST_F(NvmfReload, ARevokedHostIsCutOffAndItsWritesLandBeforeThoseOfTheNext) {
  List list = with({namespace_on(store)});
  list[0].hosts = {{kHostNqn, "bystander"}};
  serve(list);
  RawHost revoked(fabric);
  Initiator bystander = fabric.host({.host_nqn = "bystander"});
  store->stall_next();
  revoked.io.post(io_command(Opcode::write, 0, 1, Sgl::in_capsule(512)), noise(512, 3)).detach();
  fabric.pass(10ms);

  list[0].hosts = {{"heir", "bystander"}};
  const Background change = begin_reload(list);
  fabric.pass(10ms);
  EXPECT_FALSE(revoked.admin.connection.is_open() || revoked.io.connection.is_open());
  Initiator heir = fabric.host({.host_nqn = "heir"});
  const Background write(fabric.a(), heir.write(1, 0, fabric.exposed(noise(512, 4))));
  fabric.pass(100ms);
  EXPECT_FALSE(change.ended() || write.ended());
  store->stalled.clear();
  ASSERT_TRUE(fabric.run_until([&] { return change.ended() && write.ended(); }));
  EXPECT_EQ(fabric.read(bystander, 0, 512), noise(512, 4));
  EXPECT_EQ(bystander.reconnects(), 0);
  EXPECT_THAT(error_text([&] { fabric.host(); }, std::errc::permission_denied),
              HasSubstr("not allowed"));
}

TEST_F(NvmfReload, AFileGrowsTurnsReadOnlyAndMovesToAnotherSubsystem) {
  NamespaceConfig one = file("disk", 1);
  serve(with({one}));
  RawHost raw(fabric);
  const Command beyond = io_command(Opcode::write_zeroes, kVolumeBytes / 512, 1);
  EXPECT_EQ(raw.io.call(beyond).code(), Code::lba_out_of_range);
  one.bytes *= 2;
  EXPECT_THAT(refusal(with({one})), HasSubstr("use `truncate` first"));
  std::filesystem::resize_file(one.path, one.bytes);
  EXPECT_THAT(reload(with({one})).changes, ElementsAre(HasSubstr("8388608 bytes")));
  EXPECT_EQ(raw.io.call(beyond).code(), Code::success);
  for (const bool read_only : {true, false}) {
    one.read_only = read_only;
    reload(with({one}));
    EXPECT_EQ(write_block(raw, 1), read_only ? Code::write_protected : Code::success);
  }
  reload(with({one}, "other"));
  EXPECT_TRUE(fabric.run_until([&] { return !raw.admin.connection.is_open(); }));
  Initiator host = host_of("other");
  EXPECT_EQ(fabric.read(host, 0, 512), std::string(512, 'w'));

  one.read_only = true;
  serve(with({one}));
  one.read_only = false;
  EXPECT_THAT(refusal(with({one})), HasSubstr("locked for reading only"));
}

TEST_F(NvmfReload, AHostThatMissesAChangeNeverWritesToTheNewDisk) {
  serve(with({file("old", 1)}));
  RawHost raw(fabric);
  reload(with({}));
  reload(with({file("new", 1)}));
  EXPECT_EQ(write_block(raw, 1), Code::invalid_namespace);
  raw.admin.code_of(identify(Subject::a_namespace, 1), raw.admin.keyed(kIdentifyBytes));
  EXPECT_EQ(write_block(raw, 1), Code::success);

  const auto reconnects_and_writes = [&](const std::function<void()>& meanwhile) {
    raw.admin.connection.close();
    fabric.pass(10ms);
    meanwhile();
    RawHost again(fabric);
    return write_block(again, 1);
  };
  EXPECT_EQ(reconnects_and_writes([] {}), Code::success);
  EXPECT_EQ(reconnects_and_writes([&] { reload(with({file("old", 1)})); }),
            Code::invalid_namespace);
  Initiator host = fabric.host();
  EXPECT_EQ(fabric.read(host, 0, 512), std::string(512, '\0'));
}

TEST_F(NvmfReload, NorDoesOneThatWasAwayWhileItsSubsystemOrNamespaceWasGone) {
  serve(with({file("first", 1)}));
  reload({});
  reload(with({file("second", 1)}));
  RawHost raw(fabric);
  EXPECT_EQ(write_block(raw, 1), Code::invalid_namespace);

  raw.admin.connection.close();
  reload(with({}));
  RawHost early(fabric);
  reload(with({file("third", 1)}));
  EXPECT_EQ(write_block(early, 1), Code::invalid_namespace);
}

Task<> write_until(Worker& worker, Initiator& host, Buffer data, const bool& is_enough) {
  while (!is_enough) {
    try {
      co_await host.write(1, 0, data);
      continue;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the disk is gone
    }
    co_await worker.sleep(1us);
  }
}

TEST_F(NvmfReload, NorDoesOurInitiatorWhileItLooksAtTheOtherNamespaces) {
  std::vector<NamespaceConfig> namespaces;
  for (std::uint32_t id = 2; id <= 300; ++id) namespaces.push_back({.id = id, .bytes = 512});
  const auto beside = [&](NamespaceConfig one) {
    std::vector all = namespaces;
    all.push_back(one);
    return with(all);
  };
  serve(beside(file("old", 1)));
  Initiator host = fabric.host();
  bool is_enough = false;
  const Background load(fabric.a(),
                        write_until(fabric.a(), host, fabric.exposed(noise(512, 1)), is_enough));
  reload(with(namespaces));
  fabric.cut_wire();
  reload(beside({.id = 1, .bytes = kVolumeBytes, .store = store}));
  fabric.mend_wire();
  EXPECT_THAT(fabric.run(fabric.a(), host.next_changes()), testing::SizeIs(1));
  is_enough = true;
  ASSERT_TRUE(fabric.run_until([&] { return load.ended(); }));
  EXPECT_THAT(store->calls, ElementsAre());
}

TEST_F(NvmfReload, AHostLeavesQuietlyIfWhatIsGoneWasFlushed) {
  serve(with({file("disk", 1)}));
  Initiator host = fabric.host();
  fabric.write(host, 0, noise(512, 1));
  fabric.run(fabric.a(), host.flush(1));
  reload(with({}));
  fabric.run(fabric.a(), host.next_changes());
  EXPECT_NO_THROW(fabric.run(fabric.a(), host.disconnect()));
}

TEST_F(NvmfReload, AFlushStillCountsOnceANamespaceIsReadOnly) {
  NamespaceConfig one = namespace_on(store);
  serve(with({one}));
  RawHost raw(fabric);
  EXPECT_EQ(write_block(raw, 1), Code::success);
  store->fail = [] { throw std::runtime_error("no"); };
  one.read_only = true;
  reload(with({one}));
  EXPECT_EQ(raw.io.call({.opcode = Opcode::flush, .namespace_id = 1}).code(), Code::write_fault);
  store->fail = {};
}

TEST_F(NvmfReload, RamIsNeverLostOrGivenToOthersByMistake) {
  const NamespaceConfig small{.bytes = 4096};
  const NamespaceConfig large{.bytes = 8192};
  serve(with({small, large}));
  EXPECT_THAT(refusal(with({large})), HasSubstr("give it `id = 2`"));
  EXPECT_THAT(refusal(with({small, small})), HasSubstr("its RAM would lose data"));
  EXPECT_THAT(reload(with({large, large})).changes, ElementsAre(HasSubstr("namespace 1")));
  EXPECT_THAT(reload(with({large})).changes, ElementsAre(HasSubstr("removed namespace 2")));

  const auto for_host = [&](const char* host) {
    return SubsystemConfig{.namespaces = {small}, .hosts = {{host}}};
  };
  serve({for_host("a"), for_host("b"), for_host("c"), for_host("c")});
  const std::vector<std::string> nqns = fabric.target->nqns();
  const auto unclear = HasSubstr("several have RAM and no NQN");
  EXPECT_THAT(refusal({for_host("d"), for_host("c"), for_host("c")}), unclear);
  EXPECT_THAT(refusal({for_host("a"), for_host("b"), for_host("c")}), unclear);
  reload({for_host("b"), for_host("c"), for_host("c")});
  EXPECT_THAT(fabric.target->nqns(), ElementsAre(nqns[1], nqns[2], nqns[3]));
}

TEST_F(NvmfReload, StoppingWaitsForOneThatIsUnderWay) {
  serve(with({namespace_on(store)}));
  store->stall_next();
  const Background change = begin_reload({});
  fabric.pass(10ms);
  const Background stop(fabric.b(), fabric.target->stop());
  fabric.pass(10ms);
  EXPECT_FALSE(stop.ended());
  store->stalled.clear();
  ASSERT_TRUE(fabric.run_until([&] { return stop.ended(); }));
  EXPECT_THAT(store->calls, ElementsAre("flush"));
  EXPECT_THAT(refusal({}, std::errc::operation_canceled), HasSubstr("it has been stopped"));
}

TEST(NvmfRam, GrowsAndKeepsItsData) {
  for (const std::uint32_t workers : {1U, 2U}) {
    Fabric fabric(exporting({.bytes = 20'480 + 512}), {.workers = {workers}});
    Initiator first = fabric.host();
    std::string model = noise(20'480 + 512, 5);
    fabric.write(first, 0, model);
    for (const std::uint64_t bytes : {22'016, 100 << 10}) {
      fabric.run(fabric.b(), fabric.target->reload(opened(exporting({.bytes = bytes})).subsystems));
      model.resize(bytes);
    }
    Initiator second = fabric.host({.host_nqn = "second"});
    EXPECT_TRUE(fabric.read(second, 0, model.size()) == model);
    fabric.write(second, 20'480, noise(8192, 6));
    fabric.write(second, 50 << 10, noise(8192, 7));
    model.replace(20'480, 8192, noise(8192, 6)).replace(50 << 10, 8192, noise(8192, 7));
    EXPECT_TRUE(fabric.read(second, 0, model.size()) == model);
    EXPECT_EQ(fabric.read(first, 20'480, 512), noise(512, 6));
  }
}

TEST(NvmfRam, IsNotFreedWhileTheDeviceSendsIt) {
  Fabric fabric(exporting());
  const std::string data = noise(1 << 20, 8);
  RawHost raw(fabric);
  raw.io.memory.assign(data);
  raw.io.call(io_command(Opcode::write, 0, 2048, raw.io.keyed(1 << 20)));
  raw.io.memory.assign(std::string(data.size(), '?'));
  const Operation read = raw.io.post(io_command(Opcode::read, 0, 2048, raw.io.keyed(1 << 20)));
  ASSERT_TRUE(
      fabric.run_until([&] { return raw.io.memory.text().starts_with(data.substr(0, 8)); }));
  fabric.cut_wire();
  const Background change(fabric.b(),
                          finish(fabric.target->reload({{.nqn = kNqn, .allow_any_host = true}})));
  fabric.pass(10ms);
  EXPECT_FALSE(read.done() || change.ended());
  fabric.mend_wire();
  EXPECT_TRUE(fabric.run(read));
  EXPECT_TRUE(raw.io.memory.text().starts_with(data));
  EXPECT_TRUE(fabric.run_until([&] { return change.ended(); }));
}

}  // namespace
}  // namespace manaq::test
