#include <gmock/gmock.h>
#include <sys/stat.h>

#include <fstream>

#include "nvmf/auth/ends.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/errors.hpp"

namespace manaq::nvmf::auth {
namespace {

using testing::HasSubstr;
using testing::Not;

class SecretFile : public testing::Test {
 protected:
  [[nodiscard]] Secret read(const std::string& contents, mode_t mode = 0600) const {
    std::ofstream(path, std::ios::binary) << contents;
    chmod(path.c_str(), mode);
    return Secret::read_file(path);
  }

  test::ScratchFolder folder;
  std::string path = folder.path() + "/key";
};

std::string in_utf16(const std::string& text, bool is_big_endian) {
  std::string wide = is_big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char each : text) wide += is_big_endian ? std::string{0, each} : std::string{each, 0};
  return wide;
}

TEST(Secrets, HoldTheKeyThatNvmeCliWasGiven) {
  const Key key = Secret::parse(kCounting).key_for("any");
  ASSERT_EQ(key.bytes().size(), 32);
  for (std::size_t i = 0; i < 32; ++i) EXPECT_EQ(key.bytes()[i], static_cast<std::byte>(i));
}

TEST(Secrets, DifferByKeyAndByTransformation) {
  std::string transformed = kCounting;
  transformed[8] = '1';
  EXPECT_TRUE(Secret::parse(kCounting) == Secret::parse(kCounting));
  EXPECT_FALSE(Secret::parse(kCounting) == Secret::parse(transformed));
  EXPECT_FALSE(Secret::parse(kSecond) == Secret::parse(transformed));
}

TEST(Secrets, LeaveNoKeyWhereTheyStood) {
  alignas(Secret) std::array<std::byte, sizeof(Secret)> place{};
  const Key counting = Secret::parse(kCounting).key_for("");
  const auto holds_key = [&] {
    return !std::ranges::search(place, counting.bytes().last(8)).empty();
  };
  const Secret* secret = new (place.data()) Secret(Secret::parse(kCounting));
  EXPECT_TRUE(holds_key());
  secret->~Secret();
  EXPECT_FALSE(holds_key());
}

TEST(Secrets, NoticeAnyChangedCharacter) {
  for (std::size_t at = 0; kCounting[at] != '\0'; ++at) {
    std::string changed = kCounting;
    changed[at] = changed[at] == 'z' ? 'y' : 'z';
    EXPECT_THAT(test::error_text([&] { std::ignore = Secret::parse(changed); }),
                testing::StartsWith("cannot read a secret: "));
  }
}

TEST_F(SecretFile, MayHaveABomCrlfBlankLinesAndNoLastColon) {
  const std::string line = kThird;
  for (const std::string& contents :
       {line, line + "\n", "\xEF\xBB\xBF" + line + "\r\n", "\n\r\n \t" + line + " \r\n\r\n",
        line.substr(0, line.size() - 1), in_utf16(line + "\r\n", false), in_utf16(line, true)}) {
    EXPECT_TRUE(read(contents) == Secret::parse(kThird));
  }
}

TEST_F(SecretFile, ThatIsWrongIsNamedWithTheCauseAndNeverQuoted) {
  const std::string line = kThird;
  const std::string key = line.substr(10, 72);
  for (const auto& [contents, cause] : std::initializer_list<std::pair<std::string, const char*>>{
           {"", "it is empty"},
           {"\xEF\xBB\xBF\r\n", "it is empty"},
           {key, "does not start as a secret does"},
           {"NVMeTLSkey-1:01:" + key + ":", "does not start as a secret does"},
           {line + "\n" + line, "more than one line"},
           {"DHHC-1:", "its hash is not"},
           {"DHHC-1:04:" + key + ":", "its hash is not"},
           {"DHHC-1:" + key, "its hash is not"},
           {"DHHC-1:00::", "has 0 characters"},
           {line.substr(0, 50), "has 40 characters"},
           {line.substr(0, 80), "has 70 characters"},
           {"DHHC-1:02:" + key + "====:", "has 76 characters"},
           {"DHHC-1:02:" + key + key + ":", "not base64"},
           {line + std::string(1, '\0'), "not base64"},
           {"DHHC-1:02:A" + key.substr(1) + ":", "its CRC is wrong"},
           {line + std::string(5000, '\n'), "too long"}}) {
    const std::string& given = contents;
    const std::string said = test::error_text([&] { std::ignore = read(given); });
    EXPECT_THAT(said, testing::AllOf(HasSubstr(path), HasSubstr(cause), HasSubstr("remedy")));
    for (std::size_t at = 0; at + 6 < key.size(); ++at)
      EXPECT_THAT(said, Not(HasSubstr(key.substr(at, 6))));
  }
}

TEST_F(SecretFile, ThatCannotBeReadSaysWhy) {
  const auto reading = [](const std::string& name, std::errc code) {
    return test::error_text([&] { std::ignore = Secret::read_file(name); }, code);
  };
  EXPECT_THAT(reading(path, std::errc::no_such_file_or_directory), HasSubstr(path));
  EXPECT_THAT(reading(folder.path(), std::errc::is_a_directory), HasSubstr(folder.path()));
  EXPECT_THAT(reading(kSecond, std::errc::invalid_argument),
              testing::AllOf(HasSubstr("in place of its file's name"), Not(HasSubstr("SkGc"))));
}

TEST_F(SecretFile, ThatEveryUserMayReadWorksWithAWarning) {
  testing::internal::CaptureStderr();
  std::ignore = read(kSecond, 0640);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  testing::internal::CaptureStderr();
  EXPECT_TRUE(read(kSecond, 0644) == Secret::parse(kSecond));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("every user may read the secret in " + path));
}

}  // namespace
}  // namespace manaq::nvmf::auth
