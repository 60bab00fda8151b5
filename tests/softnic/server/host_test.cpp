// What a host does to a served function, and how the driver gets it back.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "base/bytes.hpp"
#include "bus/vfio_user/vfio_user_bus.hpp"
#include "hw/registers.hpp"
#include "softnic/server/served.hpp"
#include "support/errors.hpp"
#include "support/paths.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;

class HostActions : public testing::Test {
 protected:
  void tell(const std::string& lines) const { std::ofstream(fifo_) << lines; }

  [[nodiscard]] std::string why_it_does_not_open(std::errc code) const {
    return error_text([&] { Device{served_.config()}; }, code);
  }

  [[nodiscard]] std::unique_ptr<bus::Bus> open_bus() const {
    return bus::vfio_user::open_bus({served_.socket(), hw::kPciVendor, hw::kPciDevice, 1min});
  }

  ScratchFolder folder_;
  std::string fifo_ = folder_.path() + "/control";
  Served served_{"--control " + fifo_};
};

std::string await_loss(Device& device) {
  EXPECT_TRUE(eventually([&] {
    const std::optional<Event> event = device.next_event();
    return event && event->type == IBV_EVENT_DEVICE_FATAL;
  }));
  return failure_of([&] { std::ignore = device.counters(); });
}

TEST_F(HostActions, ASuspendLastsUntilTheResume) {
  Loop old(served_.config());
  tell("suspend\n");
  EXPECT_HAS(await_loss(old.device), "the device is lost: the host has suspended RDMA");
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_HAS(why_it_does_not_open(std::errc::resource_unavailable_try_again), "suspended RDMA");
  tell("resume\n");
  expect_to_work(served_);
}

TEST_F(HostActions, ARemovalLastsUntilTheFunctionIsAdded) {
  Loop old(served_.config());
  tell("remove\n");
  EXPECT_HAS(await_loss(old.device), "the device is lost: it is gone");
  EXPECT_HAS(why_it_does_not_open(std::errc::no_such_device), "the host has removed the function");
  tell("add\n");
  expect_to_work(served_);
}

TEST_F(HostActions, AfterAResetTheOldObjectsDoNoHarmToTheNewDevice) {
  constexpr std::uint32_t kBytes = 10'000;
  std::optional<Loop> old(std::in_place, served_.config());
  const auto memory = MemoryRegion::allocate(old->domain, 2 * kBytes, kAnyAccess);
  tell("reset\n");
  EXPECT_HAS(await_loss(old->device), "it asked to be reset");

  Loop fresh(served_.config());
  const MemoryRegion again(fresh.domain, memory.bytes(), kAnyAccess);
  // The new queue pairs have the old ones' numbers and doorbell page.
  EXPECT_EQ(old->run(IBV_WR_RDMA_WRITE, memory.sge(0, 1), memory.remote()), IBV_WC_WR_FLUSH_ERR);
  old.reset();
  fill(again.bytes().first(kBytes), 1);
  EXPECT_EQ(fresh.run(IBV_WR_RDMA_WRITE, again.sge(0, kBytes), again.remote(kBytes)),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(std::ranges::equal(again.bytes().first(kBytes), again.bytes().last(kBytes)));
  EXPECT_EQ(fresh.device.counters().at("drop_bad_doorbell"), 0U);
}

TEST_F(HostActions, ALaterBusSharesThePagesOfAnEarlierOne) {
  std::unique_ptr<bus::Bus> first = open_bus();
  const bus::Pages pages = first->allocate(2 * kPageBytes);
  auto old_mapping = first->map(pages.bytes(), bus::DmaAccess::read_write);
  first->reset();
  EXPECT_EQ(first->read32(0), hw::kAllOnes);

  // The server maps a file for what is shared, and nothing for what it reaches by messages.
  const auto expect_them_shared = [&] {
    const std::unique_ptr<bus::Bus> later = open_bus();
    EXPECT_EQ(served_.mappings_of("manaq-dma"), 0U);
    const auto mapping = later->map(pages.bytes().last(kPageBytes), bus::DmaAccess::read_write);
    old_mapping.reset();
    first.reset();
    EXPECT_NE(later->read32(0), hw::kAllOnes);
    EXPECT_EQ(served_.mappings_of("manaq-dma"), 1U);
  };
  expect_them_shared();
  expect_them_shared();
}

TEST_F(HostActions, ALineThatNamesNoneIsReportedAndSkipped) {
  tell("\nremov\n" + std::string(1000, 'x') + "\n REM");
  expect_to_work(served_);
  tell("OVE\r\n");
  EXPECT_HAS(why_it_does_not_open(std::errc::no_such_device), "removed");
  EXPECT_HAS(served_.end(SIGTERM).err, "ignored \"remov\" in " + fifo_ + ": write one of suspend,");
}

TEST_F(HostActions, TheFifoIsItsOwnersAndReplacesOnlyAStaleOne) {
  struct stat file{};
  ASSERT_EQ(stat(fifo_.c_str(), &file), 0);
  EXPECT_EQ(file.st_mode, S_IFIFO | 0600U);
  const auto refusal = [&] {
    const std::string words =
        fmt::format("--socket {}/second --set port.kind=none --control {}", folder_.path(), fifo_);
    return Process(launch_of(built("manaq-softnic"), words)).finish().err;
  };
  EXPECT_HAS(refusal(), "another program reads it");
  served_.end(SIGKILL);
  served_.start("--control " + fifo_);
  EXPECT_EQ(served_.end(SIGTERM).status, 0);
  EXPECT_FALSE(std::filesystem::exists(fifo_));
  std::ofstream(fifo_) << "text";
  EXPECT_HAS(refusal(), "is not a FIFO");
}

TEST(AdapterServer, CausesWhatAnotherThreadAsksFor) {
  const ScratchFolder folder;
  const std::string socket = folder.path() + "/socket";
  Config config{.port = {.kind = PortKind::none}, .log = {LogLevel::off}};
  AdapterServer server(config, socket);
  const std::jthread serving([&](const std::stop_token& token) {
    const std::stop_callback stopper(token, [&] { server.stop(); });
    server.run();
  });
  config.device.name = "vfio-user:" + socket;
  Device old(config);
  server.cause(HostAction::suspend);
  EXPECT_HAS(await_loss(old), "suspended RDMA");
  server.cause(HostAction::resume);
  EXPECT_FALSE(Device(config).counters().empty());
}

}  // namespace
}  // namespace manaq::test
