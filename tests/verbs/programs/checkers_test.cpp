// Runs tests/verbs/sought/checked_test.cpp under ASan, TSan and valgrind.
#include <gmock/gmock.h>

#include "support/paths.hpp"
#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

using testing::HasSubstr;

// ThreadSanitizer's shadow memory, and at times ASan's, does not fit the most random of layouts.
const std::string kFixedLayout = "setarch --addr-no-randomize";
const std::string kValgrind = "valgrind -q --leak-check=full --error-exitcode=9 --fair-sched=try";

class Checkers : public Programs {
 protected:
  [[nodiscard]] Outcome check(const std::string& launcher, const std::string& build,
                              const std::string& tests) const {
    return Process(under_manaq(launcher, {built("tests/verbs/sought/checked_" + build),
                                          "--gtest_filter=" + tests}))
        .finish();
  }

  static void expect_no_report(const Outcome& outcome) {
    EXPECT_EQ(outcome.status, 0) << outcome.out;
    EXPECT_THAT(outcome.out, testing::ContainsRegex("PASSED  \\] [1-9]"));
    EXPECT_EQ(outcome.err, "");
  }
};

TEST_F(Checkers, AsanReportsNothingOfOurs) {
  expect_no_report(check(kFixedLayout, "asan", "Sound.*"));
  // LeakSanitizer remarks on each thread that a child lacks.
  const Outcome forking = check(kFixedLayout, "asan", "Forking.*");
  EXPECT_EQ(forking.status, 0) << forking.out << forking.err;
}

TEST_F(Checkers, TsanReportsNothingOfOurs) {
  expect_no_report(check(kFixedLayout, "tsan", "Sound.*:Forking.*"));
}

TEST_F(Checkers, ATsanThatIsLinkedInReportsNothingOfOurs) {
  expect_no_report(check(kFixedLayout, "static_tsan", "Sound.*"));
}

TEST_F(Checkers, ValgrindReportsNothingOfOurs) {
  MANAQ_NEEDS("valgrind");
  expect_no_report(check(kValgrind, "plain", "Sound.*:Forking.*"));
}

TEST_F(Checkers, AsanStartsThoughATestRunnerReplacesItsOptions) {
  expect_no_report(
      check(kFixedLayout + " env ASAN_OPTIONS=halt_on_error=1", "asan", "Sound.APost*"));
}

TEST_F(Checkers, TheUsersOptionsComeLast) {
  EXPECT_EQ(run("env TSAN_OPTIONS=verbosity=1 " + built("manaq-run") + " printenv TSAN_OPTIONS"),
            "die_after_fork=0:verbosity=1\n");
}

TEST_F(Checkers, TsanReportsTheProgramsRaces) {
  for (const std::string race : {"RaceAfterAPost", "RaceAcrossEmptyPolls"}) {
    EXPECT_THAT(check(kFixedLayout, "tsan", "Faulty." + race).err,
                testing::ContainsRegex("SUMMARY: ThreadSanitizer: data race"))
        << race;
  }
}

TEST_F(Checkers, AsanReportsARequestOnFreedMemory) {
  EXPECT_THAT(check(kFixedLayout, "asan", "Faulty.LongSendOfFreedMemory").err,
              HasSubstr("heap-use-after-free"));
}

TEST_F(Checkers, AsanReportsTheProgramsLeak) {
  EXPECT_THAT(check(kFixedLayout, "asan", "Faulty.Leak").err,
              HasSubstr("4321 byte(s) leaked in 1 allocation(s)"));
}

TEST_F(Checkers, ValgrindReportsTheProgramsLeak) {
  MANAQ_NEEDS("valgrind");
  EXPECT_THAT(check(kValgrind, "plain", "Faulty.Leak").err,
              HasSubstr("4,321 bytes in 1 blocks are definitely lost"));
}

}  // namespace
}  // namespace manaq::test
