#include "softnic/link/faults.hpp"

#include <bit>
#include <map>

#include "softnic/link/frames.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kFrames = 2000;

class FaultyWire : public testing::Test {
 protected:
  FaultyWire() {
    for (std::uint32_t i = 0; i < kFrames; ++i) sent_.push_back(numbered(i));
  }

  std::vector<Bytes> pass(const FaultConfig& config, std::uint32_t stream = 0) {
    Faults faults(config, stream, 1500);
    std::vector<Bytes> arrived;
    const auto take_due = [&] {
      const std::span<const std::byte> due = faults.due();
      if (due.empty()) return;
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(due.data());
      arrived.emplace_back(bytes, bytes + due.size());
      faults.let_go();
    };
    for (Bytes frame : sent_) {
      const Faults::Fate fate = faults.meet(std::as_writable_bytes(std::span(frame)));
      arrived.insert(arrived.end(), int{fate.goes} + int{fate.is_doubled}, frame);
      take_due();
    }
    for (; faults.holds_frame(); take_due()) faults.note_idle_turn();
    return arrived;
  }

  std::vector<Bytes> sent_;
};

TEST_F(FaultyWire, WithoutFaultsChangesNothing) {
  EXPECT_FALSE(Faults::any({.seed = 5}));
  EXPECT_TRUE(Faults::any({.corrupt = 1e-9}));
  EXPECT_EQ(pass({}), sent_);
}

TEST_F(FaultyWire, LosesAndDuplicatesAtTheGivenRates) {
  EXPECT_NEAR(static_cast<double>(pass({.loss = 0.25}).size()), kFrames * 0.75, 80);
  EXPECT_TRUE(pass({.loss = 1}).empty());
  auto doubled = pass({.duplicate = 1});
  EXPECT_EQ(doubled.size(), 2 * kFrames);
  doubled.erase(std::unique(doubled.begin(), doubled.end()), doubled.end());
  EXPECT_EQ(doubled, sent_);
}

TEST_F(FaultyWire, FlipsOneBitAnywhere) {
  const auto arrived = pass({.corrupt = 1});
  ASSERT_EQ(arrived.size(), kFrames);
  std::map<std::size_t, int> hits;
  for (std::size_t i = 0; i < kFrames; ++i) {
    int flips = 0;
    for (std::size_t at = 0; at < sent_[i].size(); ++at) {
      const int here = std::popcount<std::uint8_t>(sent_[i][at] ^ arrived[i][at]);
      if (here != 0) ++hits[at];
      flips += here;
    }
    ASSERT_EQ(flips, 1);
  }
  EXPECT_EQ(hits.size(), sent_[0].size());
}

TEST_F(FaultyWire, DelaysAFrameByAtMostThreeAndLosesNone) {
  const auto arrived = pass({.reorder = 0.3});
  ASSERT_EQ(arrived.size(), kFrames);
  std::map<Bytes, std::ptrdiff_t> places;
  for (const Bytes& frame : arrived) places.emplace(frame, std::ssize(places));
  std::ptrdiff_t longest = 0;
  for (std::ptrdiff_t i = 0; i < kFrames; ++i) longest = std::max(longest, places.at(sent_[i]) - i);
  EXPECT_EQ(longest, 3);
}

TEST_F(FaultyWire, ReleasesAFrameThatNoneFollows) {
  sent_.resize(1);
  EXPECT_EQ(pass({.reorder = 1}), sent_);
}

TEST_F(FaultyWire, ReplaysFromItsSeed) {
  FaultConfig config{.loss = 0.1, .reorder = 0.5, .duplicate = 0.9, .corrupt = 0.1, .seed = 7};
  const auto first = pass(config);
  EXPECT_EQ(pass(config), first);
  EXPECT_NE(pass(config, 1), first);
  config.seed += std::uint64_t{1} << 32;
  EXPECT_NE(pass(config), first);
}

}  // namespace
}  // namespace manaq::softnic
