// Finding the kernel's device, and what keeps it from being opened.
#include "driver/uverbs/survey.hpp"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include "base/scope_exit.hpp"
#include "driver/uverbs/fake_kernel.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class KernelSurvey : public testing::Test {
 protected:
  [[nodiscard]] std::string refusal(std::errc code, const std::string& name = "kernel",
                                    const Config& config = {}) const {
    return error_text([&] { device_on(kernel_, name, config); }, code);
  }

  std::shared_ptr<FakeKernel> kernel_ = std::make_shared<FakeKernel>();
  std::string function_ = std::string("sys/bus/pci/devices/") + FakeKernel::kPciAddress;
};

TEST_F(KernelSurvey, NamesTheDeviceThatHasGidsByItsInterface) {
  const auto devices = driver::uverbs::survey(kernel_->root());
  ASSERT_EQ(devices.size(), 1);
  EXPECT_EQ(devices[0].name(), "eth0");
  EXPECT_EQ(devices[0].rdma_device, "mana_0");
  EXPECT_TRUE(devices[0].obstacles.empty());
  for (const char* name : {"kernel", "kernel:eth0", "kernel:mana_0", "kernel:7870:00:00.0"})
    EXPECT_EQ(device_on(kernel_, name).mac().to_string(), "7c:1e:52:00:00:01");
  EXPECT_THAT(refusal(std::errc::no_such_device, "kernel:manae_0"), HasSubstr("use kernel:eth0"));
}

TEST_F(KernelSurvey, TheAddressesAreTheInterfacesWithTheLinkLocalOneLast) {
  EXPECT_THAT(device_on(kernel_).addresses(),
              ElementsAre(IpAddress::parse("10.0.0.4"), IpAddress::parse("2001:db8::4"),
                          IpAddress::parse("fe80::7e1e:52ff:fe00:1")));
  const std::vector one{IpAddress::parse("2001:db8::4")};
  EXPECT_EQ(device_on(kernel_, "kernel", {.device = {.addresses = one}}).addresses(), one);
  EXPECT_THAT(refusal(std::errc::invalid_argument, "kernel",
                      {.device = {.addresses = {IpAddress::parse("10.0.0.5")}}}),
              HasSubstr("10.0.0.5 is not one of its addresses"));
}

TEST_F(KernelSurvey, SettingsThatTheKernelDecidesAreRefused) {
  EXPECT_THAT(refusal(std::errc::invalid_argument, "kernel", {.device = {.mtu = 9000}}),
              HasSubstr("the MTU is the interface's, which is 1500"));
  EXPECT_THAT(refusal(std::errc::invalid_argument, "kernel",
                      {.device = {.mac = MacAddress::parse("7c:1e:52:00:00:02")}}),
              HasSubstr("only on its first port"));
}

TEST_F(KernelSurvey, AFileThatHoldsNoNumberCountsAsMissing) {
  const std::string counters = "sys/class/infiniband/mana_0/ports/1/hw_counters/";
  kernel_->write_file(counters + "tx_bytes", "12");
  const Device device = device_on(kernel_);
  for (const char* text : {"", "N/A", "-1", "15x", "99999999999999999999"}) {
    kernel_->write_file(counters + "rx_bytes", text);
    EXPECT_THAT(device.counters(), ElementsAre(testing::Pair(testing::_, 12))) << text;
    kernel_->write_file("sys/class/net/eth0/mtu", text);
    EXPECT_THAT(refusal(std::errc::no_such_device), HasSubstr("has no eth0")) << text;
  }
  kernel_->write_file("proc/self/status", "VmPin:\t9223372036854000000 kB");
  EXPECT_THAT(driver::uverbs::locked_memory_obstacle(kernel_->root(), 1).remedy,
              HasSubstr("`ulimit -l 72057594037927936`"));
}

TEST_F(KernelSurvey, EachObstacleHasItsRemedy) {
  kernel_->remove("sys/class/infiniband/mana_0/ports/1/gid_attrs");
  EXPECT_THAT(refusal(std::errc::address_not_available), HasSubstr("has no IP address"));
  kernel_->remove("dev/infiniband");
  EXPECT_THAT(refusal(std::errc::no_such_file_or_directory), HasSubstr("give the container"));
  kernel_->remove("sys/class/infiniband_verbs");
  EXPECT_THAT(refusal(std::errc::no_such_device), HasSubstr("`modprobe -a ib_uverbs rdma_ucm`"));
  kernel_->remove("sys/class/infiniband/mana_0");
  EXPECT_THAT(refusal(std::errc::operation_not_supported), HasSubstr("set enableGuestRdma"));
  EXPECT_EQ(driver::uverbs::survey(kernel_->root()).at(0).name(), "eth0");
  kernel_->remove("sys/module/mana_ib");
  EXPECT_THAT(refusal(std::errc::no_such_device), HasSubstr("`modprobe mana_ib`"));
  kernel_->remove(function_ + "/mana.rdma.0");
  EXPECT_THAT(refusal(std::errc::operation_not_supported), HasSubstr("set enableGuestRdma"));
  kernel_->remove(function_ + "/driver");
  EXPECT_THAT(refusal(std::errc::no_such_device), HasSubstr("has no MANA function here"));
}

TEST_F(KernelSurvey, TheLockedMemoryLimitIsNamedWithItsFigures) {
  rlimit before{};
  getrlimit(RLIMIT_MEMLOCK, &before);
  const ScopeExit restore([&] { setrlimit(RLIMIT_MEMLOCK, &before); });
  const rlimit small{64 << 10, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &small), 0);

  const ProtectionDomain domain(device_on(kernel_));
  kernel_->refuse([](const Request& request) { return request.code == 9 ? ENOMEM : 0; });
  EXPECT_THAT(
      error_text([&] { MemoryRegion::allocate(domain, 1 << 20, 0); }, std::errc::not_enough_memory),
      AllOf(HasSubstr("1024 KiB must be locked beside the 8000 KiB that are; the limit is 64 KiB"),
            HasSubstr("`ulimit -l 32768`")));
  kernel_->write_file("proc/self/status", "CapEff:\t0");
  EXPECT_THAT(refusal(std::errc::not_enough_memory), HasSubstr("`ulimit -l 2048`"));
}

}  // namespace
}  // namespace manaq::test
