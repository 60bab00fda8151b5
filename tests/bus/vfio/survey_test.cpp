#include "bus/vfio/survey.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "runtime/scratch_folder.hpp"
#include "support/errors.hpp"

namespace manaq::bus::vfio {
namespace {

namespace fs = std::filesystem;

constexpr PciIds kMana{0x1414, 0x00BA};
constexpr const char* kAddress = "7870:00:0a.0";
constexpr const char* kSwitch = "sys/module/vfio/parameters/enable_unsafe_noiommu_mode";

testing::AssertionResult has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << part << "\" is not in: " << text;
}

// A made-up /sys, /proc and /dev.
class VfioSurvey : public testing::Test {
 protected:
  void SetUp() override {
    write("proc/self/status", "Name:\ttest\nCapEff:\t000001ffffffffff");
    write("dev/vfio/vfio", "");
  }

  [[nodiscard]] fs::path root() const { return folder_.path(); }
  [[nodiscard]] fs::path device(const std::string& address) const {
    return root() / "sys/bus/pci/devices" / address;
  }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((root() / file).parent_path());
    std::ofstream(root() / file) << text << '\n';
  }

  void add(const std::string& address, const std::string& driver, PciIds ids = kMana) const {
    write(device(address) / "vendor", fmt::format("{:#06x}", ids.vendor));
    write(device(address) / "device", fmt::format("{:#06x}", ids.device));
    if (!driver.empty()) fs::create_symlink("../../drivers/" + driver, device(address) / "driver");
  }

  void join(const std::string& address, const IommuGroup& group) const {
    const fs::path folder = root() / "sys/kernel/iommu_groups" / std::to_string(group.number);
    fs::create_directories(folder / "devices");
    fs::create_symlink(folder, device(address) / "iommu_group");
    fs::create_symlink(device(address), folder / "devices" / address);
    if (!group.has_iommu) write(folder / "name", "vfio-noiommu");
    write(group.node().substr(1), "");
  }

  void add_ready(bool has_iommu) const {
    add(kAddress, "vfio-pci");
    join(kAddress, {.number = 12, .has_iommu = has_iommu});
  }

  [[nodiscard]] Survey survey(bool can_pin = true) const {
    return {kMana, can_pin, root(), [this](std::uint32_t leaf) {
              return cpuid_.contains(leaf) ? cpuid_.at(leaf) : CpuidLeaf{};
            }};
  }
  [[nodiscard]] std::string refusal(std::errc code, bool can_pin = true) const {
    return test::error_text([&] { return survey(can_pin).require(kAddress); }, code);
  }

  std::map<std::uint32_t, CpuidLeaf> cpuid_;

 private:
  test::ScratchFolder folder_;
};

TEST(PciAddress, MayBeShortOrInUpperCase) {
  EXPECT_EQ(canonical_address("0A:1F.7"), "0000:0a:1f.7");
  EXPECT_EQ(canonical_address("1:2:3.4"), "0001:02:03.4");
  EXPECT_EQ(canonical_address("F00D:00:02.0"), "f00d:00:02.0");
  EXPECT_EQ(canonical_address("10000:00:02.0"), "10000:00:02.0");
}

TEST(PciAddress, IsRefusedIfMalformed) {
  for (const char* text : {"", "eth0", "00:04", "00:04.", ":00:04.0", "0:100:04.0", "00:04.0/..",
                           " 00:04.0", "-1:00:04.0", "0:0:0:4.0", "100000000:00:04.0"}) {
    EXPECT_TRUE(has(test::error_text([&] { return canonical_address(text); }), "no PCI address"))
        << text;
  }
}

TEST_F(VfioSurvey, FindsNothingWithoutPci) { EXPECT_TRUE(survey().functions().empty()); }

TEST_F(VfioSurvey, ListsOnlyManaByAddress) {
  add_ready(true);
  add("0000:00:03.0", "virtio-pci", {0x1AF4, 0x1000});
  add("0000:00:04.0", "mana");
  const auto functions = survey().functions();
  ASSERT_EQ(functions.size(), 2U);
  EXPECT_EQ(functions[0].address, "0000:00:04.0");
  EXPECT_EQ(functions[0].driver, "mana");
  EXPECT_EQ(functions[1].address, kAddress);
  EXPECT_TRUE(functions[1].obstacles.empty());
}

TEST_F(VfioSurvey, NeedsNoPrivilegeOrIoUringWithAnIommu) {
  add_ready(true);
  write("proc/self/status", "CapEff:\t0000000000000000");
  const Survey::Ready ready = survey(false).require("7870:0:A.0");
  EXPECT_EQ(ready.address, kAddress);
  EXPECT_EQ(ready.group.node(), "/dev/vfio/12");
}

TEST_F(VfioSurvey, RefusesOnlyAVmThatHyperVIsolates) {
  add_ready(true);
  const decltype(cpuid_) isolated{
      {0x4000'0000, {0x4000'000C, 0x7263'694D, 0x666F'736F, 0x7648'2074}},
      {0x4000'0003, {0, 1U << 22, 0, 0}},
      {0x4000'000C, {0, 2, 0, 0}}};
  cpuid_ = isolated;
  EXPECT_TRUE(has(refusal(std::errc::operation_not_supported), "a confidential VM"));
  for (const auto& [leaf, words] : isolated) {
    cpuid_ = isolated;
    cpuid_[leaf][1] = 0;
    EXPECT_EQ(survey().require(kAddress).address, kAddress) << leaf;
  }
}

TEST_F(VfioSurvey, KnowsAGroupOfNoIommuMode) {
  add_ready(false);
  EXPECT_EQ(survey().require(kAddress).group.node(), "/dev/vfio/noiommu-12");
}

TEST_F(VfioSurvey, OffersTheOtherFunctionsForAMissingOne) {
  EXPECT_TRUE(has(refusal(std::errc::no_such_device), "has no MANA function"));
  add("0000:00:04.0", "mana");
  EXPECT_EQ(refusal(std::errc::no_such_device),
            "cannot open the PCI function 7870:00:0a.0: there is no such device\n"
            "  remedy: use vfio:0000:00:04.0");
}

TEST_F(VfioSurvey, GivesTheIdsOfAnotherDevice) {
  add(kAddress, "vfio-pci", {0x1414, 0x00B9});
  EXPECT_TRUE(has(refusal(std::errc::no_such_device), "it is 1414:00b9, and MANA is 1414:00ba"));
}

TEST_F(VfioSurvey, SaysHowToTakeAFunctionFromMana) {
  add(kAddress, "mana");
  join(kAddress, {.number = 3});
  const std::string text = refusal(std::errc::device_or_resource_busy);
  EXPECT_TRUE(has(text, "still bound to the driver mana"));
  EXPECT_TRUE(has(text, "echo 7870:00:0a.0 > /sys/bus/pci/devices/7870:00:0a.0/driver/unbind"));
  EXPECT_EQ(survey().functions().at(0).obstacles.size(), 1U);
}

TEST_F(VfioSurvey, DoesNotAskToUnbindAFunctionWithNoDriver) {
  add(kAddress, "");
  join(kAddress, {.number = 3});
  const std::string text = refusal(std::errc::no_such_device);
  EXPECT_TRUE(has(text, "bound to no driver"));
  EXPECT_FALSE(has(text, "unbind"));
}

TEST_F(VfioSurvey, NamesTheDeviceThatSpoilsTheGroup) {
  add_ready(true);
  int function = 0;
  for (const char* driver : {"", "pcieport", "pci-stub", "vfio-pci", "nvme"}) {
    const std::string other = fmt::format("7870:00:0b.{}", function++);
    EXPECT_TRUE(survey().functions().at(0).obstacles.empty());
    add(other, driver, {0x8086, 1});
    join(other, {.number = 12});
  }
  EXPECT_TRUE(has(refusal(std::errc::device_or_resource_busy),
                  "not viable: it also holds 7870:00:0b.4, which is bound to nvme"));
}

TEST_F(VfioSurvey, AsksForNoIommuModeBeforeTheBinding) {
  add(kAddress, "mana");
  EXPECT_TRUE(has(refusal(std::errc::operation_not_supported), "modprobe vfio; echo 1 >"));
  write("sys/module/vfio/refcnt", "0");
  EXPECT_TRUE(has(refusal(std::errc::operation_not_supported), "CONFIG_VFIO_NOIOMMU"));
  write(kSwitch, "N");
  EXPECT_TRUE(has(refusal(std::errc::operation_not_supported), "no-IOMMU mode is off"));
  EXPECT_EQ(survey().functions().at(0).obstacles.size(), 2U);
  write(kSwitch, "Y");
  EXPECT_TRUE(has(refusal(std::errc::device_or_resource_busy), "still bound"));
}

TEST_F(VfioSurvey, NeedsPrivilegeAndIoUringWithNoIommu) {
  add_ready(false);
  EXPECT_TRUE(has(refusal(std::errc::operation_not_supported, false), "io_uring_disabled=0"));
  write("proc/self/status", "CapEff:\t0000000000020000");
  EXPECT_TRUE(has(refusal(std::errc::permission_denied), "CAP_SYS_RAWIO and CAP_SYS_ADMIN"));
}

TEST_F(VfioSurvey, NamesAMissingNode) {
  add_ready(true);
  fs::remove(root() / "dev/vfio/12");
  EXPECT_TRUE(has(refusal(std::errc::no_such_file_or_directory), "/dev/vfio/12 does not exist"));
}

TEST_F(VfioSurvey, NamesTheNodeThatTheUserMayNotOpen) {
  constexpr uid_t kNobody = 65534;
  add_ready(true);
  fs::permissions(root(), fs::perms::all);
  for (const auto& entry : fs::recursive_directory_iterator(root())) {
    if (!entry.is_symlink()) fs::permissions(entry, fs::perms::all);
  }
  fs::permissions(root() / "dev/vfio/12", fs::perms::none);
  const uid_t user = geteuid();
  if (user == 0 && seteuid(kNobody) != 0) GTEST_SKIP() << "root cannot become another user here";
  const std::string text = refusal(std::errc::permission_denied);
  ASSERT_EQ(seteuid(user), 0);
  EXPECT_TRUE(has(text, fmt::format("`chown {} /dev/vfio/12`", user == 0 ? kNobody : user)));
}

}  // namespace
}  // namespace manaq::bus::vfio
