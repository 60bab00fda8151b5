// manaq-nvmf as its users run it.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "nvmf/program.hpp"

namespace manaq::test {
namespace {

TEST_F(NvmfProgram, CopiesAFileInAndOut) {
  const std::string before = noise(10 << 20, 1);
  const std::string data = noise((8 << 20) + 1001, 2);
  std::ofstream(path("disk.img")) << before;
  std::ofstream(path("in")) << data;
  serve("--file @/disk.img --workers 2");
  EXPECT_THAT(ask("write @/in --offset 1M"), fails(0, "8.001 MiB of 8.001 MiB"));
  EXPECT_THAT(ask("write @/in --offset 2M"), fails(2, "namespace 1 has 10485760 bytes"));
  EXPECT_TRUE(file_text(path("disk.img")) ==
              std::string(before).replace(1 << 20, data.size(), data));

  EXPECT_EQ(ask(fmt::format("read @/out --offset 1M --length {}", data.size())).status, 0);
  EXPECT_THAT(ask("read @/out"), fails(2, "give --force"));
  EXPECT_THAT(ask("read @/out --force --offset 100"), fails(2, "no multiple of 512"));
  EXPECT_THAT(ask("read @/disk.img --force"), fails(2, "a target or another program has it"));
  EXPECT_TRUE(file_text(path("out")) == data);
  EXPECT_EQ(ask("read - --length 10").out, before.substr(0, 10));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
  kill(target->pid(), SIGTERM);
  EXPECT_EQ(target->finish().status, 0);
}

TEST_F(NvmfProgram, ACopyIsPrivateAndAReplacedFileKeepsAllButItsContents) {
  serve("--ram 1M");
  const auto copy_to = [&](const std::string& name, std::size_t bytes) {
    EXPECT_EQ(ask(fmt::format("read @/{} --force --length {}", name, bytes)).status, 0);
    EXPECT_EQ(file_text(path("copy")), std::string(bytes, '\0'));
    struct stat found = {};
    stat(path("copy").c_str(), &found);
    std::string note(4, '?');
    getxattr(path("copy").c_str(), "user.note", note.data(), note.size());
    return std::tuple(found.st_mode & ALLPERMS, found.st_uid, found.st_gid, note);
  };
  std::filesystem::create_symlink("copy", path("link"));
  EXPECT_EQ(std::get<0>(copy_to("link", 100)), 0600);

  const uid_t owner = getuid() == 0 ? 1234 : getuid();
  const gid_t group = getuid() == 0 ? 5678 : getgid();
  ASSERT_EQ(chown(path("copy").c_str(), owner, group) | chmod(path("copy").c_str(), 02750), 0);
  const bool noted = setxattr(path("copy").c_str(), "user.note", "kept", 4, 0) == 0;
  const auto all_kept = testing::FieldsAre(02750, owner, group, noted ? "kept" : "????");
  EXPECT_THAT(copy_to("link", 200), all_kept);
  std::filesystem::create_hard_link(path("copy"), path("twin"));
  EXPECT_THAT(copy_to("twin", 50), all_kept);
  EXPECT_TRUE(std::filesystem::is_symlink(path("link")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 3);
}

TEST_F(NvmfProgram, TheExampleCopiesABlock) {
  const std::string block = noise(4096, 3);
  std::ofstream(path("disk.img")) << block << noise(4096, 4);
  serve("--file @/disk.img --nqn nqn.2026-01.com.example:scratch");
  const std::string line =
      built("examples/storage") + " --set device.addresses=192.0.2.2 --set port.socket=" + link;
  const Outcome outcome = Process({.words = words_of(line), .unprivileged = false}).finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "copied a block of nqn.2026-01.com.example:scratch\n");
  EXPECT_TRUE(file_text(path("disk.img")) == block + block);
}

TEST_F(NvmfProgram, TheExampleOfAStoreKeepsWhatIsWrittenUntilItIsFull) {
  const std::string line = built("examples/own_store") + " --set port.socket=" + link;
  Process store({.words = words_of(line), .unprivileged = false});
  ASSERT_EQ(store.await_out(), "serving on port 4420\n");
  std::ofstream(path("in")) << noise(9000, 5);
  EXPECT_EQ(ask("write @/in --offset 512G").status, 0);
  EXPECT_TRUE(ask("read - --offset 512G --length 20000").out ==
              noise(9000, 5) + std::string(11000, '\0'));
  EXPECT_THAT(ask("write /dev/zero"), fails(1, "the target's disk is full"));
  kill(store.pid(), SIGTERM);
  EXPECT_EQ(store.finish().status, 0);
}

TEST_F(NvmfProgram, InputThatTurnsOutTooLongIsAFailureThatSaysWhatWasWritten) {
  serve("--ram 10M");
  EXPECT_THAT(ask("write /dev/zero"), fails(1, "first 8388608 bytes are written and flushed"));
  EXPECT_THAT(ask("write /dev/zero --offset 2M"), fails(1, "first 8388608 bytes are written"));
  EXPECT_THAT(ask("write /dev/zero --offset 3M"), fails(1, "first 0 bytes are written"));
}

TEST_F(NvmfProgram, OneSignalEndsACopyThatIsBlockedOnAPipe) {
  serve("--ram 10M");
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  const Descriptor ends(open(path("pipe").c_str(), O_RDWR | O_CLOEXEC));
  const auto is_empty = [&] {
    int bytes = 0;
    return ioctl(ends.get(), FIONREAD, &bytes) == 0 && bytes == 0;
  };
  // `write` takes this byte and waits for more, and then `read` fills the pipe.
  ASSERT_EQ(::write(ends.get(), "x", 1), 1);
  for (const char* command : {"write", "read"}) {
    const bool was_empty = is_empty();
    Process copy(launch(fmt::format("{} @/pipe --connect 192.0.2.1", command)));
    for (int tries = 0; tries < 9000 && is_empty() == was_empty; ++tries)
      std::this_thread::sleep_for(10ms);
    kill(copy.pid(), SIGTERM);
    ASSERT_THAT(copy.finish(), fails(1, "interrupted")) << command;
  }
}

TEST_F(NvmfProgram, ServesAnExportsFileAsWindowsSavesIt) {
  std::ofstream(path("exports.toml")) << "\xEF\xBB\xBF[[subsystem]]\r\nnqn = "
                                         "'one'\r\n\r\n[[subsystem.namespace]]\r\nram = '1 mib'\r\n"
                                         "[[subsystem.namespace]]\r\nid = 9\r\nram = "
                                         "8192\r\nblock_size = '4k'\r\nread_only = true\r\n"
                                         "[[subsystem]]\r\nNQN = 'two\"'\r\nHosts = ['friend']\r\n";
  serve("--exports @/exports.toml");
  EXPECT_EQ(ask("discover").out, "192.0.2.1:4420  one\n");
  EXPECT_THAT(ask("discover --json --host-nqn friend").out, HasSubstr(R"({"nqn":"two\"",)"));
  EXPECT_THAT(ask("identify --host-nqn friend"), fails(2, "name one with --nqn"));
  EXPECT_THAT(ask("identify").out,
              HasSubstr("namespace 9       8 KiB in blocks of 4096, read-only"));
  EXPECT_THAT(ask("read -"), fails(2, "name one with --namespace"));
}

TEST_F(NvmfProgram, AHostHasOneNameWhicheverAddressIsFree) {
  serve("--ram 1M --allow " + default_host_nqn(MacAddress::parse("02:00:c0:00:02:02")));
  EXPECT_EQ(ask("identify").status, 0);
  const Device other({.device = {.addresses = {}}, .port = {.socket = link}});
  EXPECT_EQ(other.addresses().front().to_string(), "192.0.2.2");
  EXPECT_EQ(ask("identify").status, 0);
  // The host finds no listener if it opens before the target has answered.
  Outcome by_loopback = run("identify --connect 127.0.0.1");
  for (int left = 20; left != 0 && by_loopback.err.find("no listener") != std::string::npos; --left)
    by_loopback = run("identify --connect 127.0.0.1");
  EXPECT_EQ(by_loopback.status, 0) << by_loopback.err;
}

TEST_F(NvmfProgram, ATargetListensOnlyOnceItsAddressIsFree) {
  serve("--ram 1M");
  Process second(launch("target --ram 2M"));
  EXPECT_THAT(second.await_err(), HasSubstr("has the address 192.0.2.1"));
  EXPECT_EQ(ask("identify").status, 0);
  EXPECT_THAT(second.await_err(), Not(HasSubstr("listening")));
  target.reset();
  for (int left = 6000; left != 0 && second.await_err().find("listening") == std::string::npos;
       --left)
    std::this_thread::sleep_for(10ms);
  EXPECT_THAT(second.await_err(), HasSubstr("listening on 192.0.2.1:4420"));
  EXPECT_EQ(nlohmann::json::parse(ask("identify --json").out)["namespaces"][0]["bytes"], 2 << 20);
}

TEST_F(NvmfProgram, RepeatedOptionsAllCount) {
  serve("--ram 1M --ram 2M --allow first --allow second --nqn mine");
  const auto info = nlohmann::json::parse(ask("identify --json --host-nqn first").out);
  EXPECT_EQ(info["namespaces"][0]["bytes"], 1 << 20);
  EXPECT_EQ(info["namespaces"][1]["bytes"], 2 << 20);
  EXPECT_THAT(ask("identify --nqn mine --host-nqn third"), fails(1, "this host is not allowed"));
}

TEST_F(NvmfProgram, NamesWhatIsWrongWithItsInput) {
  EXPECT_THAT(run("format"), fails(2, "there is no command format"));
  EXPECT_THAT(run("target"), fails(2, "there is nothing to serve"));
  EXPECT_THAT(run("target --ram 1X"), fails(2, "not a size"));
  EXPECT_THAT(run("target --ram 99999999P"), fails(2, "not a size"));
  EXPECT_THAT(run("discover"), fails(2, "give --connect"));
  EXPECT_THAT(ask("perf --verify"), fails(2, "nothing to compare with"));
  EXPECT_THAT(ask("perf --rw randrw"), fails(2, "give --force"));
  EXPECT_THAT(run("perf --rw write --file @/disk.img"), fails(2, "would destroy the data"));
  EXPECT_THAT(run("target --exports /dev/zero"), fails(2, "at most 4 MiB"));
  const auto with_exports = [&](const std::string& text) {
    std::ofstream(path("exports.toml")) << "[[subsystem]]\nnqn = 'one'\n" << text;
    return run("target --exports @/exports.toml");
  };
  EXPECT_THAT(with_exports("hots = ['a']"), fails(2, "exports.toml:3: there is no key \"hots\""));
  EXPECT_THAT(with_exports("host = ['a']"), fails(2, "exports.toml:3: a host needs a heading"));
  EXPECT_THAT(with_exports("hosts = 'a'"), fails(2, "hosts is a list"));
  EXPECT_THAT(with_exports("[subsystem.namespace]"), fails(2, "double brackets"));
  EXPECT_THAT(with_exports("[[subsystem.namespace]]\nram = -1"),
              fails(2, ":4: ram: it is not a size"));
  EXPECT_THAT(with_exports("NQN = 'two'"), fails(2, "in another letter case"));
  EXPECT_THAT(with_exports(std::string(5000, '.')), fails(2, "line 3 has more than 4096 dots"));
  EXPECT_THAT(with_exports("oops"), fails(2, "exports.toml:3"));
}

TEST_F(NvmfProgram, PerfStartsItsOwnTargetAndVerifies) {
  for (const char* options : {"", "--rw randrw --bs 24k --profile azure --loss 0.01",
                              "--rw randrw --ooo required --reorder 0.05"}) {
    const Outcome outcome = run(fmt::format("perf --json --verify -D 0.2 --size 2M {}", options));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const auto line = nlohmann::json::parse(outcome.out);
    EXPECT_EQ(line["errors"], 0);
    EXPECT_EQ(line["verified"], true);
    EXPECT_NEAR(line["iops"].get<double>() * line["bs"].get<double>() * 8e-9, line["gbit_s"], 1e-6);
    EXPECT_GT(line["latency_ns"]["p50"], 0);
  }
}

TEST_F(NvmfProgram, PerfSharesNoAddressWithItsOwnTarget) {
  const Outcome outcome = run("perf -D 0.1 --size 2M --set device.addresses=192.0.2.1,192.0.2.2");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(NvmfProgram, PerfNoticesDataThatChanges) {
  std::ofstream(path("disk.img")) << std::string(64 << 10, 'x');
  serve("--file @/disk.img --buffered");
  const std::jthread vandal([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms))
      std::fstream(path("disk.img")) << std::string(64 << 10, 'x');
  });
  const Outcome outcome = ask("perf --rw randrw --verify --iodepth 4 -D 60 --force");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("is not the one that was written last"));
}

// Writes pieces of a namespace over and over, and knows what each must hold.
struct Scribe {
  static constexpr std::size_t kLanes = 8;
  static constexpr std::size_t kPieces = 128;
  static constexpr std::size_t kPieceBytes = 16 << 10;

  // In the capsule, or not.
  static std::string text(std::size_t piece, std::uint32_t version) {
    return noise(piece % 3 == 0 ? 4096 : kPieceBytes, piece << 32 | version);
  }
  Task<> write_on(Worker& worker, Initiator& host, std::size_t lane) {
    const Buffer buffer = co_await worker.expose(kPieceBytes);
    for (std::size_t piece = lane; !enough; piece = (piece + kLanes) % kPieces) {
      const Buffer data = buffer.assign(text(piece, ++begun[piece]));
      co_await host.write(1, piece * kPieceBytes, data);
      acknowledged[piece] = begun[piece];
      ++writes;
      if (writes == kill_at) kill(victim, SIGKILL);
    }
  }
  void check(const std::string& image) const {
    for (std::size_t piece = 0; piece < kPieces; ++piece) {
      if (acknowledged[piece] == 0) continue;
      const std::string older = text(piece, acknowledged[piece]);
      const std::string newer = text(piece, begun[piece]);
      for (std::size_t at = 0; at < older.size(); at += 512) {
        const std::string found = image.substr(piece * kPieceBytes + at, 512);
        ASSERT_TRUE(found == older.substr(at, 512) || found == newer.substr(at, 512)) << piece;
      }
    }
  }

  std::array<std::uint32_t, kPieces> begun{};
  std::array<std::uint32_t, kPieces> acknowledged{};
  std::uint64_t writes = 0;
  std::uint64_t kill_at = 0;
  pid_t victim = 0;
  bool enough = false;
};

Task<> connect_into(Worker& worker, std::optional<Initiator>& host) {
  const InitiatorOptions options{.reconnect_for = 60s};
  host = co_await Initiator::connect(worker, {address_of(1), kDefaultPort}, kNqn, options);
}

TEST_F(NvmfProgram, NoAcknowledgedWriteIsLostWhenTheTargetIsKilled) {
  const std::string options =
      fmt::format("--nqn {} --file @/disk.img --create 2M --set faults.loss=0.01", kNqn);
  serve(options);
  Scribe scribe;
  const Runtime runtime({.device = {.addresses = {address_of(2)}},
                         .port = {.socket = link},
                         .faults = {.loss = 0.01, .seed = 2}});
  Worker& worker = runtime.worker();
  const auto poll_until = [&](const std::function<bool()>& done) {
    for (const Instant end = worker.now() + 90s; !done() && worker.now() < end;) {
      if (!worker.poll()) std::this_thread::sleep_for(20us);
    }
    return done();
  };
  std::optional<Initiator> host;
  worker.spawn(connect_into(worker, host));
  ASSERT_TRUE(poll_until([&] { return host.has_value(); }));
  std::vector<Task<>> lanes;
  for (std::size_t lane = 0; lane < Scribe::kLanes; ++lane)
    lanes.push_back(scribe.write_on(worker, *host, lane));
  const Background load(worker, all(std::move(lanes)));

  constexpr std::uint64_t kKills = 4;
  std::mt19937 random(1);
  for (std::uint64_t round = 0; round < kKills; ++round) {
    scribe.victim = target->pid();
    scribe.kill_at = scribe.writes + 50 + random() % 300;
    ASSERT_TRUE(poll_until([&] { return scribe.writes >= scribe.kill_at; }));
    EXPECT_EQ(target->finish().status, -SIGKILL);
    serve(options + (round % 2 == 0 ? " --buffered" : ""));
    scribe.check(file_text(path("disk.img")));
  }
  scribe.enough = true;
  ASSERT_TRUE(poll_until([&] { return load.ended(); }));
  EXPECT_EQ(load.failure(), "");
  EXPECT_GE(host->reconnects(), kKills - 1);
  EXPECT_EQ(scribe.acknowledged, scribe.begun);
  scribe.check(file_text(path("disk.img")));
}

}  // namespace
}  // namespace manaq::test
