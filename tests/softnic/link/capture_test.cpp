#include "softnic/link/capture.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "softnic/link/frames.hpp"

namespace manaq::softnic {
namespace {

struct Record {
  Bytes frame;
  std::chrono::system_clock::time_point time;
  bool inbound;
};

// Throws if the file is not a sequence of whole blocks.
std::vector<Record> read_pcapng(const std::string& path) {
  std::ifstream stream(path, std::ios::binary);
  const Bytes file(std::istreambuf_iterator<char>(stream), {});
  const auto word = [&](std::size_t at) {
    std::uint32_t value = 0;
    std::memcpy(&value, &file.at(at + 3) - 3, sizeof value);
    return value;
  };
  EXPECT_EQ(word(0), 0x0A0D0D0A);
  std::vector<Record> records;
  std::uint32_t interfaces = 0;
  for (std::size_t at = 0; at < file.size(); at += word(at + 4)) {
    EXPECT_EQ(word(at + word(at + 4) - 4), word(at + 4));
    if (word(at) == 1) ++interfaces;
    if (word(at) != 6) continue;
    EXPECT_LT(word(at + 8), interfaces);
    const std::chrono::nanoseconds time(std::uint64_t{word(at + 12)} << 32 | word(at + 16));
    const std::size_t size = word(at + 20);
    const std::size_t flags = at + 28 + (size + 3) / 4 * 4 + 4;
    records.push_back({.frame = Bytes(&file[at + 28], &file[at + 28 + size]),
                       .time = std::chrono::system_clock::time_point(time),
                       .inbound = word(flags) == 1});
  }
  return records;
}

class CaptureFile : public testing::Test {
 protected:
  static void record(Capture& capture, const std::vector<Bytes>& contents,
                     Capture::Direction direction = Capture::Direction::out) {
    for (const Bytes& bytes : contents)
      capture.record({std::as_bytes(std::span(bytes))}, direction);
  }

  TemporaryPath file_;
};

TEST_F(CaptureFile, IsCompleteWithoutBeingClosed) {
  Capture capture(file_.path, 4200);
  record(capture, {numbered(1, 4218)}, Capture::Direction::in);
  record(capture, std::vector(100, numbered(2, 61)));

  const auto records = read_pcapng(file_.path);
  ASSERT_EQ(records.size(), 101);
  EXPECT_EQ(records.front().frame, numbered(1, 4218));
  EXPECT_TRUE(records.front().inbound);
  EXPECT_EQ(records.back().frame, numbered(2, 61));
  EXPECT_FALSE(records.back().inbound);
  for (const Record& each : records) {
    ASSERT_LT(std::chrono::abs(std::chrono::system_clock::now() - each.time),
              std::chrono::hours(1));
  }
}

TEST_F(CaptureFile, ShowsTheTagOfTheLink) {
  Capture capture(file_.path, 4200, 7);
  Bytes frame = numbered(1, 4214);
  record(capture, std::vector(40, frame));

  frame.insert(frame.begin() + 12, {0x81, 0x00, 0x00, 7});
  const auto records = read_pcapng(file_.path);
  ASSERT_EQ(records.size(), 40);
  for (const Record& each : records) ASSERT_EQ(each.frame, frame);
}

TEST_F(CaptureFile, TakesFramesFromSeveralThreads) {
  Capture capture(file_.path, 4200);
  const auto writer = [&] {
    for (std::uint32_t i = 0; i < 200; ++i) record(capture, std::vector(20, numbered(i)));
  };
  std::thread other(writer);
  writer();
  other.join();
  EXPECT_EQ(read_pcapng(file_.path).size(), 8000);
}

TEST_F(CaptureFile, EndsAtAWholeFrameWhenRoomRunsOut) {
  Capture capture(file_.path, 4200);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{.rlim_cur = 10'000, .rlim_max = before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);  // the log may be a longer file
  setrlimit(RLIMIT_FSIZE, &small);
  for (std::uint32_t i = 0; i < 5; ++i) record(capture, {numbered(i, 4000)});
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  record(capture, {numbered(5)});
  EXPECT_EQ(read_pcapng(file_.path).size(), 2);
}

TEST_F(CaptureFile, IsItsOwnersAlone) {
  const mode_t mask = umask(0);
  const Capture capture(file_.path, 4200);
  umask(mask);
  EXPECT_EQ(std::filesystem::status(file_.path).permissions(), std::filesystem::perms{0600});
}

TEST_F(CaptureFile, ThatExistsKeepsAllButItsContents) {
  namespace fs = std::filesystem;
  const TemporaryPath hard_link;
  const TemporaryPath symbolic_link;
  std::ofstream(file_.path) << std::string(100'000, 'x');
  fs::permissions(file_.path, fs::perms{0640});
  fs::create_hard_link(file_.path, hard_link.path);
  fs::create_symlink(file_.path, symbolic_link.path);
  Capture capture(symbolic_link.path, 4200);
  record(capture, {numbered(1)});
  EXPECT_TRUE(fs::is_symlink(symbolic_link.path));
  EXPECT_EQ(fs::status(file_.path).permissions(), fs::perms{0640});
  EXPECT_EQ(read_pcapng(hard_link.path).size(), 1);
}

TEST_F(CaptureFile, IsNotReplacedWhileItIsWritten) {
  Capture capture(file_.path, 4200);
  record(capture, {numbered(1)});
  EXPECT_THROW(Capture(file_.path, 4200), Error);
  EXPECT_EQ(read_pcapng(file_.path).size(), 1);
}

TEST_F(CaptureFile, ThatCannotBeWrittenIsAnError) {
  const auto descriptors = open_descriptors();
  EXPECT_THROW(Capture(file_.path + "/file", 4200), Error);
  EXPECT_THROW(Capture("/dev/full", 4200), Error);
  EXPECT_EQ(open_descriptors(), descriptors);
}

}  // namespace
}  // namespace manaq::softnic
