#include <gtest/gtest.h>
#include <linux/capability.h>
#include <linux/vfio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <deque>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/kernel_files.hpp"
#include "bus/vfio/iommu_dma.hpp"
#include "bus/vfio/physical_dma.hpp"
#include "support/errors.hpp"

namespace manaq::bus::vfio {
namespace {

using Runs = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

constexpr std::uint64_t kPresent = std::uint64_t{1} << 63;
constexpr std::uint64_t k4GiB = std::uint64_t{1} << 32;

Runs runs_of(std::span<const Extent> extents) {
  Runs runs;
  for (const Extent& extent : extents) runs.emplace_back(extent.address, extent.bytes);
  return runs;
}

// From an answer to VFIO_IOMMU_GET_INFO in which another capability comes first.
Runs usable_among(const std::vector<vfio_iova_range>& ranges) {
  constexpr std::uint32_t kFirst = sizeof(vfio_iommu_type1_info);
  constexpr std::uint32_t kSecond = kFirst + sizeof(vfio_iommu_type1_info_dma_avail);
  constexpr std::size_t kRanges = kSecond + sizeof(vfio_iommu_type1_info_cap_iova_range);
  std::vector<std::byte> info(kRanges + ranges.size() * sizeof ranges[0]);
  vfio_iommu_type1_info head{};
  head.flags = ranges.empty() ? 0 : VFIO_IOMMU_INFO_CAPS;
  head.cap_offset = kFirst;
  store(info.data(), head);
  store(&info[kFirst], vfio_info_cap_header{VFIO_IOMMU_TYPE1_INFO_DMA_AVAIL, 1, kSecond});
  store(&info[kSecond], vfio_info_cap_header{VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, 1, 0});
  store(&info[kSecond + sizeof(vfio_info_cap_header)], static_cast<std::uint32_t>(ranges.size()));
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    store(&info[kRanges + i * sizeof ranges[i]], ranges[i]);
  }
  const Extent usable = usable_addresses(info);
  return runs_of({&usable, 1});
}

std::uint64_t pinned_kib() { return status_field("/proc/self/status", "VmPin", 10); }

TEST(IommuAddresses, AvoidTheReservedRanges) {
  const Runs intel{{k4GiB, (std::uint64_t{1} << 39) - k4GiB}};
  EXPECT_EQ(usable_among({{0, 0xFEDF'FFFF}, {0xFEF0'0000, 0x7F'FFFF'FFFF}}), intel);
  EXPECT_EQ(usable_among({}), intel);
  EXPECT_EQ(usable_among({{0, 0xFEDF'FFFF}, {0xFEF0'0000, 0xFC'FFFF'FFFF}, {k4GiB << 8, ~0ULL}}),
            (Runs{{k4GiB << 8, (k4GiB << 16) - (k4GiB << 8)}}));
}

TEST(IommuAddresses, LieLowOnlyIfTheyMust) {
  EXPECT_EQ(usable_among({{0, 0xFEDF'FFFF}, {0xFEF0'0000, 0xFFFF'FFFF}}),
            (Runs{{kHugePageBytes, 0xFEE0'0000 - kHugePageBytes}}));
  EXPECT_EQ(test::error_text([] { usable_among({{0, 0xFFF}}); }, std::errc::not_enough_memory),
            "cannot use the IOMMU: it leaves the device no addresses");
}

TEST(PagemapEntries, MergeOnlyWhereFramesAscend) {
  constexpr std::uint64_t kSoftDirty = std::uint64_t{1} << 55;
  const std::vector entries{kPresent | 5, kPresent | kSoftDirty | 6, kPresent | 4, kPresent | 9};
  EXPECT_EQ(runs_of(extents_of(entries).value_or(std::vector<Extent>{})),
            (Runs{{0x5000, 0x2000}, {0x4000, 0x1000}, {0x9000, 0x1000}}));
}

TEST(PagemapEntries, GiveNoAddressForAnAbsentOrHiddenPage) {
  constexpr std::uint64_t kSwapped = std::uint64_t{1} << 62;
  EXPECT_FALSE(extents_of(std::vector{kPresent | 5, kSwapped | 6}));
  EXPECT_TRUE(test::error_text([] { return extents_of(std::vector{kPresent}); },
                               std::errc::permission_denied)
                  .ends_with("run it as root"));
}

TEST(LockedMemory, IsReportedWithLimitAndNeed) {
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &usual), 0);
  const rlimit low{.rlim_cur = 8192, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  const std::uint64_t need = 12 + pinned_kib();
  const std::string text =
      test::error_text([] { fail_to_lock("map", 3 * kPageBytes); }, std::errc::not_enough_memory);
  setrlimit(RLIMIT_MEMLOCK, &usual);
  EXPECT_TRUE(
      text.starts_with(fmt::format("cannot map: {} KiB must be locked; the limit is 8 KiB\n"
                                   "  remedy: raise it with `ulimit -l {}`",
                                   need, need)))
      << text;
}

// Takes CAP_IPC_LOCK from this thread for a while. Newer kernels count no pins of a ring that was
// made with it.
class WithoutIpcLock : Immovable {
 public:
  WithoutIpcLock() {
    EXPECT_EQ(syscall(SYS_capget, &header_, usual_.data()), 0);
    auto fewer = usual_;
    fewer[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    EXPECT_EQ(syscall(SYS_capset, &header_, fewer.data()), 0);
  }
  ~WithoutIpcLock() { syscall(SYS_capset, &header_, usual_.data()); }

 private:
  __user_cap_header_struct header_{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> usual_{};
};

class Pinning : public testing::Test {
 protected:
  void SetUp() override {
    if (!Pins::available()) GTEST_SKIP() << "io_uring is not available";
  }
};

TEST_F(Pinning, HoldsOverlappingPagesUntilEachPinEnds) {
  constexpr std::size_t kPins = 1100;  // more than one ring holds
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur < 8U << 20) GTEST_SKIP() << "the locked-memory limit is below 8 MiB";
  const Pages pages = Pages::anonymous(kPageBytes);
  madvise(pages.bytes().data(), kPageBytes, MADV_NOHUGEPAGE);  // those are counted whole
  const WithoutIpcLock counted;
  const std::uint64_t before = pinned_kib();
  Pins pins;
  std::deque<Pins::Pin> held;
  for (std::size_t i = 0; i < kPins; ++i) held.emplace_back(pins, pages.bytes());
  EXPECT_EQ(pinned_kib(), before + 4 * kPins);
  held.clear();
  // Before Linux 6.5, a worker of the kernel lets go.
  for (int looks = 0; pinned_kib() > before && looks < 10'000; ++looks) usleep(1000);
  EXPECT_EQ(pinned_kib(), before);
}

TEST_F(Pinning, RefusesMemoryThatCannotBeWritten) {
  const Pages pages = Pages::anonymous(kPageBytes);
  ASSERT_EQ(mprotect(pages.bytes().data(), kPageBytes, PROT_READ), 0);
  Pins pins;
  EXPECT_TRUE(
      test::error_text([&] { const Pins::Pin pin(pins, pages.bytes()); }, std::errc::bad_address)
          .ends_with("MemoryRegion::allocate"));
}

TEST_F(Pinning, KeepsPhysicalAddressesAcrossAFork) {
  const Pages pages = Pages::anonymous(16 * kPageBytes);
  PhysicalDma dma;
  std::unique_ptr<DmaMapping> mapping;
  try {
    mapping = dma.map(pages.bytes(), DmaAccess::read);
  } catch (const Error& error) {
    if (error.code() != std::errc::permission_denied) throw;
    GTEST_SKIP() << "physical addresses need CAP_SYS_ADMIN";
  }
  const EventFd written;
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) _exit(written.wait(std::chrono::minutes(1)) ? 0 : 1);
  std::ranges::fill(pages.bytes(), std::byte{1});  // unpinned, this would move to copies
  EXPECT_EQ(runs_of(Pagemap().physical_extents(pages.bytes())), runs_of(mapping->extents()));
  written.signal();
  waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace manaq::bus::vfio
