#include <gtest/gtest.h>

#include <cerrno>

#include "base/fail.hpp"
#include "support/errors.hpp"

namespace manaq {
namespace {

using test::error_text;

TEST(Error, GivesActionCauseAndRemedy) {
  EXPECT_EQ(error_text([] {
              fail_invalid({.action = "post", .cause = "the queue is full", .remedy = "poll"});
            }),
            "cannot post: the queue is full\n  remedy: poll");
}

TEST(Error, TakesCodeAndCauseFromErrno) {
  const auto fail = [] {
    errno = ENOENT;
    fail_with_errno("open it");
  };
  EXPECT_EQ(error_text(fail, std::errc::no_such_file_or_directory),
            "cannot open it: No such file or directory");
}

}  // namespace
}  // namespace manaq
