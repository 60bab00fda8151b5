#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sched.h>

#include <fstream>
#include <regex>
#include <set>

#include "support/paths.hpp"
#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

using testing::HasSubstr;

class Launcher : public Programs {
 protected:
  [[nodiscard]] Outcome outcome_of(const std::string& line,
                                   const std::vector<std::string>& more = {}) const {
    return Process(under_manaq(line, more)).finish();
  }

  // The functions of a library, but for those that are private to rdma-core or of an old ABI.
  static std::set<std::string> functions_of(const std::string& library) {
    Process nm(
        {.words = {"/usr/bin/nm", "--dynamic", "--defined-only", library}, .unprivileged = false});
    std::set<std::string> names;
    const std::vector<std::string> words = words_of(output_of(nm));
    for (std::size_t i = 2; i < words.size(); i += 3) {
      const std::string& name = words[i];
      const std::size_t at = name.find('@');
      const bool is_current = at == std::string::npos || name[at + 1] == '@';
      if (words[i - 1] != "A" && is_current && name.find("PRIVATE") == std::string::npos)
        names.insert(name.substr(0, at));
    }
    return names;
  }
};

TEST_F(Launcher, EveryPublicFunctionIsOursOrTouchesNoObject) {
  MANAQ_NEEDS("nm");
  const std::regex falls_through(
      ".*_str|.*ibv_rate.*|ibv_(read_sysfs_file|get_sysfs_path)|ibv_copy_.*_kern"
      "|r(?!dma_|socket).*"                  // rsockets, of which none can be made
      "|ibv_.*(comp_cntr|dmah|dmabuf_fd)");  // the same
  const std::set<std::string> ours = functions_of(built("src/verbs/libmanaq-verbs.so"));
  for (const std::string& name : ours)
    EXPECT_THAT(
        name, testing::MatchesRegex(
                  "_?ibv_.*|rdma_.*|rsocket|dlopen|dlvsym|getifaddrs|__[at]san_default_options|"
                  "(f|fre)?open(at)?(64)?|__open(at)?(64)?_2|opendir|scandir(at)?(64)?|chdir|"
                  "(l?stat|fstatat|statfs|__l?xstat|__fxstatat)(64)?|statx|(e|euid)?access|"
                  "faccessat|l?(get|list)xattr|"
                  "(__)?(readlink(at)?|realpath)(_chk)?|canonicalize_file_name|free|realloc|m(map|"
                  "map64|unmap|remap|advise|protect)|s?brk|shm(at|dt)|syscall|"
                  "f?truncate(64)?|pthread_create"));
  for (const char* library : {"libibverbs.so.1", "librdmacm.so.1"}) {
    const std::set<std::string> theirs =
        functions_of(fmt::format("{}/{}", MANAQ_RDMA_CORE_LIBDIR, library));
    EXPECT_GT(theirs.size(), 50);
    for (const std::string& name : theirs)
      EXPECT_TRUE(ours.contains(name) || std::regex_match(name, falls_through)) << name;
  }
}

TEST_F(Launcher, TheProgramKeepsItsCpusAndSignalsAndMayEndWithObjectsOpen) {
  MANAQ_NEEDS("python3");
  EXPECT_EQ(run(fmt::format("--set eal.cpu={} /usr/bin/python3", sched_getcpu()),
                {source_file("tests/verbs/programs/bystander.py")}),
            "threads before: 1\nopened: True\nunchanged: True\nthreads that take signals: 1\n"
            "child opened: True\nchild's status: 0\n");
  using std::filesystem::perms;
  EXPECT_EQ(status(folder_ / "counters").permissions(), perms::owner_read | perms::owner_write);
  EXPECT_EQ(take_counters().size(), 2);
}

TEST_F(Launcher, TheProgramGetsItsWordsAndGivesItsStatus) {
  const Outcome outcome =
      outcome_of("-- sh -c", {R"(echo "$@"; exit 7)", "sh", "--help", "--", "a  b"});
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "--help -- a  b\n");
}

TEST_F(Launcher, SettingsReachTheProgramInTheOrderOfEveryOtherProgram) {
  MANAQ_NEEDS("ibv_devinfo");
  const std::string file = folder_ / "site.toml";
  std::ofstream(file)
      << "[device]\naddresses = ['198.51.100.7']\n[adapter]\nmtu = 9000\nprofile = 'full'\n";
  const std::string output =
      run("--profile=azure --set adapter.mtu=1500 --config " + file + " ibv_devinfo -v");
  for (const char* line : {"::ffff:198.51.100.7", "active_mtu:\\s+1024", "ATOMIC_NONE"})
    EXPECT_THAT(output, testing::ContainsRegex(line));
}

TEST_F(Launcher, AConfigurationLargerThanAVariableArrivesWhole) {
  MANAQ_NEEDS("ibv_rc_pingpong");
  const std::string file = folder_ / "site.toml";
  std::ofstream stream(file);
  stream << "[neighbours]\n";
  for (unsigned i = 0; i < 5000; ++i)
    stream << fmt::format("'10.1.{}.{}'='02:00:00:00:00:01'\n", i / 256, i % 256);
  // The last of all, and wrong, so that the peer hears nothing.
  stream << "'192.0.2.1'='02:00:00:00:00:01'\n" << std::flush;
  const Process server(under_manaq("--pair-end 0 ibv_rc_pingpong -g 0 -p PORT"));
  await_port();
  const Outcome client =
      outcome_of("--pair-end 1 --config " + file + " ibv_rc_pingpong -g 0 -p PORT 127.0.0.1");
  EXPECT_THAT(client.err, HasSubstr("retry counter exceeded"));
  EXPECT_EQ(run("--config " + file + " " + built("manaq-run") + " sh -c",
                {"echo ${MANAQ_RUN_CONFIG_2-none}"}),
            "none\n");
}

TEST_F(Launcher, ALimitOnFileSizesIsAMessageAndNoSignal) {
  MANAQ_NEEDS("ibv_devinfo");
  const std::string output =
      run("sh -c", {"(ulimit -f 1; ibv_devinfo; echo status $?) 2>&1 | cat"});
  EXPECT_THAT(output, HasSubstr("ulimit -f"));
  EXPECT_THAT(output, testing::Not(HasSubstr("status 153")));
}

TEST_F(Launcher, BadUsageNamesItsCause) {
  for (const auto& [line, cause] :
       {std::pair("", "names no program"),
        {"--pair-end 2 true", "neither 0 nor 1"},
        {"--pair-end 0 --set device.addresses=192.0.2.9 true", "one of the two"},
        {"--set port.rng=1 true", "port.ring"},
        {"--counters /no/such/folder true", "cannot be written"},
        {"--fast true", "--fast"},
        {"no-such-program", "cannot run no-such-program"}}) {
    const Outcome outcome = outcome_of(line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
  EXPECT_THAT(run("--help"), HasSubstr("--pair-end"));
}

TEST_F(Launcher, EachProcessTakesTheFirstFreeAddress) {
  MANAQ_NEEDS("ibv_asyncwatch ibv_devinfo");
  const Process first(under_manaq("ibv_asyncwatch"));
  std::ignore = first.await_out();
  EXPECT_THAT(outcome_of("--pair-end 0 ibv_devinfo").err,
              HasSubstr("another process has 192.0.2.1"));
  EXPECT_THAT(run("ibv_devinfo -v"), HasSubstr("192.0.2.2"));
  const Process second(under_manaq("ibv_asyncwatch"));
  std::ignore = second.await_out();
  const std::string third = run("ibv_devinfo -v");
  for (const char* line : {"::ffff:192.0.2.3", "2001:db8::3", "port_lid:\\s+3"})
    EXPECT_THAT(third, testing::ContainsRegex(line));
}

}  // namespace
}  // namespace manaq::test
