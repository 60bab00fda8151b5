#include "softnic/link/ring.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <thread>
#include <vector>

#include "bus/pages.hpp"

namespace manaq::softnic {
namespace {

using Frame = std::vector<std::byte>;

// The ring beside a queue of what has been published and not yet popped.
class RingModel {
 public:
  explicit RingModel(std::uint32_t seed) : random_(seed) {}

  void step() {
    switch (random_() % 8) {
      case 0: return commit();
      case 1: return abandon_a_frame();
      case 2:
      case 3: return read();
      case 4: return reader_.release();
      default: return write();
    }
  }
  void resize(std::uint32_t bytes) { writer_.resize(bytes); }
  void finish() {
    commit();
    while (!written_.empty() && !testing::Test::HasFailure()) read();
    read();
    reader_.release();
    EXPECT_EQ(writer_.read_position(), writer_.end());
    EXPECT_FALSE(writer_.is_broken() || reader_.is_broken());
  }
  [[nodiscard]] std::uint32_t laps() const { return writer_.end().laps; }

 private:
  // Every word of it looks like a record of this lap or of the next.
  Frame make_frame() {
    Frame frame(random_() % 4 == 0 ? random_() % 9019 : random_() % 200);
    const std::uint32_t lap = ring::lap_after(laps() + random_() % 2);
    const std::uint32_t word = lap << ring::kLapShift | (random_() & 0xFFFF);
    for (std::size_t i = 0; i < frame.size(); ++i)
      frame[i] = bytes_of(word)[(i + ring::kHeaderBytes) % sizeof word];
    return frame;
  }
  std::byte* reserve(const Frame& frame) {
    const auto bytes = static_cast<std::uint32_t>(frame.size());
    const bool was_sure = writer_.has_room(bytes);
    std::byte* place = writer_.reserve(bytes);
    EXPECT_TRUE(place != nullptr || !was_sure);
    if (writer_.unpublished_bytes() == 0) published_ = written_.size();  // as at a wrap
    if (place != nullptr) std::ranges::copy(frame, place);
    return place;
  }
  void write() {
    Frame frame = make_frame();
    if (reserve(frame) == nullptr) return;
    writer_.push(static_cast<std::uint32_t>(frame.size()), frame.size() % 2 == 0);
    written_.push_back(std::move(frame));
  }
  void abandon_a_frame() { reserve(make_frame()); }
  void commit() {
    writer_.commit();
    published_ = written_.size();
  }
  void read() {
    RingReader::Headers headers{};
    RxFrame frame{};
    ASSERT_TRUE(published_ == 0 || reader_.is_ready());
    ASSERT_EQ(reader_.peek(headers, frame), published_ != 0);
    if (published_ == 0) return;
    const Frame& expected = written_.front();
    ASSERT_TRUE(std::ranges::equal(frame.bytes, expected));
    ASSERT_EQ(std::memcmp(frame.headers, frame.bytes.data(), std::min(expected.size(), 120UL)), 0);
    ASSERT_EQ(frame.icrc_omitted, expected.size() % 2 == 0);
    reader_.pop(frame);
    written_.pop_front();
    --published_;
  }

  std::mt19937 random_;
  bus::Pages memory_ = bus::Pages::anonymous(ring::kMappedBytes);
  RingWriter writer_{memory_.bytes().data()};
  RingReader reader_{memory_.bytes().data()};
  std::deque<Frame> written_;
  std::size_t published_ = 0;
};

TEST(Ring, GivesJustWhatIsPublishedInOrder) {
  for (std::uint32_t seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    RingModel model(seed);
    for (int step = 0; step < 6000 && !HasFailure(); ++step) {
      if (step % 2000 == 1000)
        model.resize(step == 3000 ? ring::kSmallBytes : ring::kSmallBytes << seed);
      model.step();
    }
    model.finish();
    EXPECT_GT(model.laps(), 3);
  }
}

class RingEnds : public testing::Test {
 protected:
  bus::Pages memory_ = bus::Pages::anonymous(ring::kMappedBytes);
  RingWriter writer_{memory_.bytes().data()};
  RingReader reader_{memory_.bytes().data()};
  RingReader::Headers headers_{};
  RxFrame frame_{};
};

TEST_F(RingEnds, TwoThreadsPassTheWrapOfTheLap) {
  // Two frames a lap.
  constexpr std::uint32_t kBytes = 12'000;
  constexpr std::uint32_t kCount = 140'000;
  const std::jthread writing([this] {
    for (std::uint32_t number = 0; number < kCount; ++number) {
      std::byte* place = nullptr;
      while ((place = writer_.reserve(kBytes)) == nullptr) std::this_thread::yield();
      store(place + kBytes - sizeof number, number);
      writer_.push(kBytes, false);
      writer_.commit();
    }
  });
  std::uint32_t wrong = 0;
  for (std::uint32_t number = 0; number < kCount; ++number) {
    for (; !reader_.peek(headers_, frame_); std::this_thread::yield()) reader_.release();
    wrong += load<std::uint32_t>(&frame_.bytes[kBytes - sizeof number]) != number ? 1 : 0;
    reader_.pop(frame_);
    reader_.release();
  }
  EXPECT_EQ(wrong, 0);
}

TEST_F(RingEnds, ASmallRingTouchesOnlyItsStart) {
  for (int i = 0; i < 10'000; ++i) {
    std::fill_n(writer_.reserve(100), 100, std::byte{1});
    writer_.push(100, true);
    writer_.commit();
    ASSERT_TRUE(reader_.peek(headers_, frame_));
    reader_.pop(frame_);
    reader_.release();
  }
  const auto rest = memory_.bytes().subspan(kPageBytes + ring::kSmallBytes);
  EXPECT_EQ(std::ranges::count(rest, std::byte{0}), std::ssize(rest));
}

TEST_F(RingEnds, AWriterThatLiesIsReadNoMore) {
  writer_.push(100, true);
  writer_.commit();
  store(&memory_.bytes()[kPageBytes + ring::kLinesOffset], std::uint16_t{1});
  EXPECT_FALSE(reader_.peek(headers_, frame_));
  EXPECT_TRUE(reader_.is_broken());
  EXPECT_FALSE(reader_.is_ready());
}

TEST_F(RingEnds, AReaderThatLiesGetsNoMore) {
  store(memory_.bytes().data(), ring::Position{.offset = 1 << 20});
  while (writer_.reserve(1000) != nullptr) writer_.push(1000, true);
  EXPECT_TRUE(writer_.is_broken());
  EXPECT_LT(writer_.unpublished_bytes(), ring::kSmallBytes);
}

}  // namespace
}  // namespace manaq::softnic
