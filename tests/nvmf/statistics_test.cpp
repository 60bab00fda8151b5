// What a target says of its hosts and its I/O.
#include <future>

#include "manaq/metrics.hpp"
#include "nvmf/raw_host.hpp"
#include "nvmf/test_store.hpp"

namespace manaq::test {
namespace {

using testing::_;
using testing::ElementsAre;
using testing::FieldsAre;

HealthLog health_of(RawQueue& admin, std::uint32_t namespace_id) {
  Command command = get_log(Log::health, 0, sizeof(HealthLog));
  command.namespace_id = namespace_id;
  EXPECT_EQ(admin.code_of(command, admin.keyed(sizeof(HealthLog))), Code::success);
  return load<HealthLog>(admin.memory.bytes().data());
}

TEST(NvmfStatistics, CountEachKindOfCommandOnEveryWorkerAndOutlastAReload) {
  for (const std::uint32_t workers : {1U, 2U}) {
    Fabric fabric(exporting(), {.workers = {workers}});
    Initiator first = fabric.host();
    Initiator second = fabric.host({.host_nqn = "second"});
    fabric.write(first, 0, noise(512, 1));
    fabric.write(second, 0, noise(1 << 20, 2));
    fabric.read(first, 0, 4096);
    fabric.run(fabric.a(), first.write_zeroes(1, 0, 1024));
    fabric.run(fabric.a(), second.deallocate(1, 0, 8192));
    fabric.run(fabric.a(), second.flush(1));
    RawHost raw(fabric);
    raw.io.call(io_command(Opcode::read, kVolumeBytes, 1, raw.io.keyed(512)));
    fabric.run(fabric.b(),
               fabric.target->reload(opened(exporting({.bytes = 2 * kVolumeBytes})).subsystems));
    EXPECT_THAT(
        fabric.target->statistics(),
        ElementsAre(FieldsAre(kNqn, 1, 2 * kVolumeBytes, FieldsAre(2, 1, 4096, _, _),
                              FieldsAre(2, 0, (1 << 20) + 512, _, _), FieldsAre(1, 0, 0, _, _),
                              FieldsAre(1, 0, 1024, _, _), FieldsAre(1, 0, 8192, _, _), 0)));
  }
}

TEST(NvmfStatistics, LatencyAndErrorsShowInTheApiAndInTheHealthLog) {
  const auto store = std::make_shared<TestStore>();
  Fabric fabric(
      {.subsystems = {{.nqn = kNqn, .namespaces = {namespace_on(store), {.bytes = 512}}}}}, {});
  RawHost raw(fabric);
  store->stall_next();
  const Operation slow = raw.io.post(io_command(Opcode::write, 0, 1001, raw.io.keyed(1001 * 512)));
  fabric.pass(100ms);
  store->stalled.clear();
  fabric.run(slow);
  store->fail = [] { throw std::runtime_error("a bad sector"); };
  Command read = io_command(Opcode::read, 0, 1, raw.io.keyed(512));
  raw.io.call(read);
  read.namespace_id = 2;
  raw.io.call(read);

  const CommandStatistics writes = fabric.target->statistics().at(0).writes;
  const auto bucket =
      std::size_t(std::ranges::find(writes.latencies, 1) - writes.latencies.begin());
  EXPECT_GT(writes.total_latency, 90ms);
  EXPECT_GT(writes.total_latency, CommandStatistics::latency_bound(bucket - 1));
  EXPECT_LE(writes.total_latency, CommandStatistics::latency_bound(bucket));
  const auto counts = [&](std::uint32_t id) {
    const HealthLog log = health_of(raw.admin, id);
    return std::array{log.host_reads.low,   log.data_units_read.low,
                      log.host_writes.low,  log.data_units_written.low,
                      log.media_errors.low, log.num_err_log_entries.low};
  };
  EXPECT_THAT(counts(1), ElementsAre(1, 0, 1, 2, 1, 1));
  EXPECT_THAT(counts(2), ElementsAre(1, 1, 0, 0, 0, 0));
  EXPECT_THAT(counts(kAllNamespaces), ElementsAre(2, 1, 1, 2, 1, 1));
  Command absent = get_log(Log::health, 0, 512);
  absent.namespace_id = 3;
  EXPECT_EQ(raw.admin.code_of(absent, raw.admin.keyed(512)), Code::invalid_namespace);
}

TEST(NvmfStatistics, SayWhoIsConnectedAndWhyAHostWent) {
  std::vector<HostEvent> events;
  TargetConfig config = exporting();
  config.on_host = [&](const HostEvent& event) { events.push_back(event); };
  Fabric fabric(config);
  const RawHost silent(fabric, {}, 1000);
  const Initiator stays = fabric.host({.host_nqn = "stays"});
  EXPECT_THAT(fabric.target->hosts(),
              ElementsAre(FieldsAre(1, kHostNqn, kNqn, silent.admin.connection.local(),
                                    fabric.address, 1, _),
                          FieldsAre(2, "stays", kNqn, _, fabric.address, 1, _)));
  fabric.pass(3s);
  EXPECT_THAT(fabric.target->hosts(), testing::SizeIs(1));
  fabric.run(fabric.b(), fabric.target->reload({}));
  using Kind = HostEvent::Kind;
  EXPECT_THAT(events, ElementsAre(FieldsAre(Kind::came, _, ""), FieldsAre(Kind::came, _, ""),
                                  FieldsAre(Kind::went, _, HasSubstr("no Keep Alive")),
                                  FieldsAre(Kind::went, _, "its subsystem has been removed")));
}

TEST(NvmfStatistics, AreOfferedAsMetrics) {
  Fabric fabric(exporting());
  Initiator host = fabric.host({.host_nqn = "a\"b\\"});
  fabric.write(host, 0, noise(4096, 3));
  // A worker that does not answer in time is left out, as it may be on a loaded machine.
  std::string text;
  for (int left = 20; left != 0 && text.find("manaq_nvmf_") == std::string::npos; --left) {
    std::future<MetricSet> asked = std::async(std::launch::async, collect_metrics);
    while (asked.wait_for(100us) != std::future_status::ready) fabric.step();
    text = asked.get().text();
  }
  const std::string labels =
      R"({command="write",namespace="1",subsystem=")" + std::string(kNqn) + R"(",worker="0"} )";
  EXPECT_THAT(text, HasSubstr("manaq_nvmf_bytes_total" + labels + "4096\n"));
  EXPECT_THAT(text, HasSubstr("manaq_nvmf_latency_seconds_count" + labels + "1\n"));
  EXPECT_THAT(
      text,
      HasSubstr(R"(manaq_nvmf_io_queues{controller="1",host="a\"b\\",local="192.0.2.2:4420")"));
}

}  // namespace
}  // namespace manaq::test
