// libfabric, Open MPI, and rdma-core's own tests.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/paths.hpp"
#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Middleware : public Programs {
 protected:
  // Returns how many passed.
  [[nodiscard]] std::size_t run_pyverbs(const std::string& options) const {
    const std::string output =
        run(options + " /usr/bin/python3", {source_file("tests/verbs/programs/pyverbs_suite.py")});
    const nlohmann::json outcomes = nlohmann::json::parse(output.substr(output.rfind("{\"tests.")));
    std::size_t passed = 0;
    for (const auto& [name, outcome] : outcomes.items()) {
      EXPECT_THAT(outcome.get<std::string>(), testing::Not(testing::StartsWith("failed"))) << name;
      passed += outcome == "passed" ? 1 : 0;
    }
    return passed;
  }
};

TEST_F(Middleware, LibfabricPingPong) {
  MANAQ_NEEDS("fi_pingpong");
  for (const char* kind : {"msg -S 70000", "rdm -S 70000", "dgram -S 1024"}) {
    const std::string line = fmt::format("fi_pingpong -p verbs -c -I 20 -e {}", kind);
    EXPECT_THAT(meet(line + " -B PORT", line + " -P PORT 127.0.0.1"), ContainsRegex(" 20 +=20 "));
    for (const nlohmann::json& counters : take_counters()) EXPECT_GE(counters.at("rx_packets"), 20);
  }
}

constexpr const char* kMpirun = "mpirun --allow-run-as-root --oversubscribe --mca btl self";

TEST_F(Middleware, MpiRanksGetAnAddressEachAndUseIt) {
  MANAQ_NEEDS("mpirun /usr/lib/python3/dist-packages/mpi4py");
  for (const auto& [profile, ranks] : {std::pair("full", 8), {"azure", 4}}) {
    const std::string output =
        run(fmt::format("--profile {} {} -np {} /usr/bin/python3", profile, kMpirun, ranks),
            {source_file("tests/verbs/programs/mpi_job.py")});
    std::vector<std::string> expected;
    for (int rank = 0; rank < ranks; ++rank) {
      EXPECT_THAT(output, HasSubstr(fmt::format("rank {} of {}: wrong: []", rank, ranks)));
      expected.push_back(fmt::format("192.0.2.{}", rank + 1));
    }
    std::vector<std::string> addresses;
    for (const nlohmann::json& counters : take_counters()) {
      addresses.push_back(counters.at("address"));
      EXPECT_GT(counters.at("tx_bytes"), 1 << 20);
      EXPECT_GT(counters.at("rx_bytes"), 16 << 20);
      EXPECT_GT(counters.at("rx_read_requests"), 0) << "which UD does not have";
    }
    EXPECT_THAT(addresses, testing::UnorderedElementsAreArray(expected));
  }
}

TEST_F(Middleware, MpiRanksReachThoseThatTheySpawn) {
  MANAQ_NEEDS("mpirun /usr/lib/python3/dist-packages/mpi4py");
  const std::string output = run(fmt::format("{} -np 2 /usr/bin/python3", kMpirun),
                                 {source_file("tests/verbs/programs/mpi_job.py"), "2"});
  for (int rank = 0; rank < 4; ++rank)
    EXPECT_THAT(output, HasSubstr(fmt::format("rank {} of 4: wrong: []", rank)));
  for (const nlohmann::json& counters : take_counters())
    EXPECT_GT(counters.at("rx_bytes"), 1 << 20);
}

// The floors are rdma-core 44's counts, so that a feature cannot turn into a skip unnoticed.
TEST_F(Middleware, RdmaCoresOwnTests) {
  MANAQ_NEEDS("/usr/lib/python3/dist-packages/pyverbs /usr/share/doc/rdma-core/tests/run_tests.py");
  EXPECT_GE(run_pyverbs(""), 100);
  EXPECT_GE(run_pyverbs("--profile azure"), 75);
}

}  // namespace
}  // namespace manaq::test
