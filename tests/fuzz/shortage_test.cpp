// Each command and each allocation fails in turn, in bring-up and in making each kind of object.
#include "fuzz/shortage.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include "async/reactor_pool.hpp"
#include "base/log.hpp"
#include "driver/objects/device.hpp"
#include "driver/objects/slot.hpp"
#include "hw/ethernet_commands.hpp"
#include "hw/rnic_commands.hpp"
#include "manaq/gsi.hpp"
#include "net/service.hpp"

namespace manaq::test {
namespace {

using Made = std::shared_ptr<const void>;
using Maker = std::function<Made()>;

template <class Object, class... Arguments>
Made make(Arguments&&... arguments) {
  return std::make_shared<Object>(std::forward<Arguments>(arguments)...);
}

// Returns whether anything went wrong. What is made is destroyed when there is plenty again.
bool fails_clearly(const Maker& maker, Resource resource, unsigned nth) {
  // The adapter's own allocation fails the command that it was for.
  constexpr std::array kCauses{"status 0x1|memory", "memory", "thread", "open files"};
  try {
    Made made;
    const Shortage shortage(resource, nth);
    made = maker();
    return Shortage::was_met();
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::StartsWith("cannot "));
    EXPECT_THAT(error.what(), testing::ContainsRegex(kCauses.at(raw(resource))));
  } catch (const std::bad_alloc&) {
    EXPECT_EQ(resource, Resource::heap);
  }
  return true;
}

// Returns how many requests `maker` makes.
unsigned fail_each_request(const Maker& maker, Resource resource,
                           const std::function<void()>& check = {}) {
  // For what is made once and kept, by the product and by the test.
  maker();
  fails_clearly(maker, resource, 0);
  for (unsigned nth = 0; !testing::Test::HasFailure(); ++nth) {
    const Holdings before = Holdings::now();
    const bool failed = fails_clearly(maker, resource, nth);
    const Holdings after = Holdings::now();
    EXPECT_EQ(after, before) << "request " << nth;
    if (check) check();
    if (!failed) return nth;
  }
  return 0;
}

struct Workshop {
  Workshop() { log::set_level(LogLevel::off); }

  [[nodiscard]] std::map<std::string, Maker> makers() const {
    const auto queue_pair = [this](QueuePairOptions options) -> Maker {
      return [this, options] { return make<QueuePair>(domain, cq, cq, options); };
    };
    const auto connected = [this](QueuePairOptions options) -> Maker {
      return [this, options] {
        const auto qp = std::make_shared<QueuePair>(domain, cq, cq, options);
        qp->connect({address, qp->number()});
        return qp;
      };
    };
    return {
        {"context", [this] { return make<Context>(device); }},
        {"domain", [this] { return make<ProtectionDomain>(device); }},
        {"CQ", [this] { return make<CompletionQueue>(context, 64U); }},
        {"region",
         [this] { return make<MemoryRegion>(MemoryRegion::allocate(domain, 4 << 20, 0)); }},
        {"fast region", [this] { return make<FastRegion>(domain, 4U); }},
        {"window", [this] { return make<MemoryWindow>(domain); }},
        {"address handle", [this] { return make<AddressHandle>(device, address); }},
        {"UD", queue_pair({.type = IBV_QPT_UD})},
        {"RC", connected({})},
        {"RC with a memory queue", connected({.memory_queue = Want::required})},
        {"out of order", connected({.out_of_order = Want::required})},
        {"GSI", [this] { return make<GsiQueuePair>(domain, context); }},
    };
  }

  Slot slot;
  Device device = slot.open();
  IpAddress address = device.addresses()[0];
  Context context{device};
  ProtectionDomain domain{device};
  CompletionQueue cq{context, 1024};
};

constexpr std::array kResources{"heap", "pages", "threads", "descriptors"};

class Shortages : public testing::TestWithParam<Resource> {
#ifdef __SANITIZE_ADDRESS__
  void SetUp() override {
    if (GetParam() == Resource::descriptors)
      GTEST_SKIP() << "UBSan opens a pipe to check an object's type, so it needs descriptors too";
  }
#endif
};

TEST_P(Shortages, FailARuntimeClearlyAndLeakNothing) {
  Config config;
  config.port.socket = "manaq-shortage-" + std::to_string(getpid());
  config.port.ring = 64;
  config.workers = {.count = 2, .buffer_memory = 4096};
  config.log.level = LogLevel::off;
  EXPECT_GE(fail_each_request([&] { return make<Runtime>(config); }, GetParam()), 3U);
}

TEST_P(Shortages, FailEachKindOfObjectClearlyAndLeakNothing) {
  Workshop shop;
  for (const auto& [name, maker] : shop.makers()) {
    SCOPED_TRACE(name);
    maker();
    const Usage before = shop.slot.usage();
    const unsigned requests =
        fail_each_request(maker, GetParam(), [&] { EXPECT_EQ(shop.slot.usage(), before); });
    if (GetParam() == Resource::heap) {
      EXPECT_GT(requests, 1U);
    }
  }
  Loop loop(shop.device);
  loop.connect();
  EXPECT_TRUE(carries_a_message(shop.slot, loop));
}

INSTANTIATE_TEST_SUITE_P(Of, Shortages,
                         testing::Values(Resource::heap, Resource::pages, Resource::threads,
                                         Resource::descriptors),
                         [](const auto& resource) { return kResources.at(resource.index); });

// Returns how many commands `maker` sends.
unsigned refuse_each_command(Slot& slot, const Maker& maker) {
  maker();
  const Usage before = slot.usage();
  std::vector<std::uint32_t> codes;
  slot.on_response = [&](std::uint32_t code, std::byte*) { codes.push_back(code); };
  Made made = maker();
  slot.on_response = {};
  const auto commands = static_cast<unsigned>(codes.size());
  made.reset();
  for (unsigned nth = 0; nth < commands; ++nth) {
    SCOPED_TRACE(nth);
    if (codes[nth] == hw::QueryLink::kCommand.code) continue;  // the driver does without
    const std::errc code = codes[nth] == hw::CreateAdapter::kCommand.code
                               ? std::errc::resource_unavailable_try_again
                               : std::errc::protocol_error;
    slot.doom(nth, Fate::refused);
    EXPECT_TRUE(fails(maker, code, "with status 0x1"));
    EXPECT_EQ(slot.usage(), before);
  }
  slot.on_command = {};
  return commands;
}

TEST(Refusals, FailEachKindOfObjectClearlyAndLeakNothing) {
  Workshop shop;
  for (const auto& [name, maker] : shop.makers()) {
    SCOPED_TRACE(name);
    EXPECT_EQ(refuse_each_command(shop.slot, maker) == 0, name == "address handle");
  }
  EXPECT_EQ(shop.slot.resets, 0U);
}

TEST(Refusals, FailARuntimeClearlyAndLeakNothing) {
  Slot slot;
  const unsigned commands = refuse_each_command(slot, [&] {
    Device device = slot.open();
    driver_of(device)->attach(std::make_unique<net::Service>(*driver_of(device)));
    const WorkersConfig workers{.count = 2, .buffer_memory = 4096};
    return make<Runtime>(std::make_unique<async::ReactorPool>(std::move(device), workers));
  });
  EXPECT_GE(commands, 30U);
  EXPECT_EQ(slot.usage(), Usage{});
}

}  // namespace
}  // namespace manaq::test
