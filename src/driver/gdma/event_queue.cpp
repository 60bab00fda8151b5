#include "driver/gdma/event_queue.hpp"

#include "base/fail.hpp"
#include "driver/gdma/queue_id.hpp"
#include "driver/gdma/region.hpp"

namespace manaq::driver {
namespace {

constexpr std::uint32_t kRingBytes = 32U << 10;

}  // namespace

EventQueue::EventQueue(const Registration& device, hw::DoorbellPageId page, std::uint32_t vector)
    : device_(device),
      memory_(device.function().bus(), kRingBytes),
      held_(device.hold(hw::DisableQueue{.id = create(page, vector)})),
      reader_({memory_.bytes(), id()}, device.function().bar().doorbell_page(page)) {
  require_id_fits(id(), hw::eqe::EqId::kMax, hw::CreateQueue::kCommand.action);
  test();
}

hw::QueueId EventQueue::create(hw::DoorbellPageId page, std::uint32_t vector) {
  Region region(device_.function(), memory_, memory_.bytes(), Region::Use::ring);
  const auto created = device_.call(hw::CreateQueue{.pd_id = device_.grant().pd_id,
                                                    .doorbell_page = page,
                                                    .region = region.handle(),
                                                    .ring_bytes = kRingBytes,
                                                    .vector = vector});
  region.taken_over();
  return created.id;
}

// Shows that the device's DMA reaches the ring.
void EventQueue::test() {
  device_.call(hw::GenerateTestEvent{.eq = id()});
  Function& function = device_.function();
  const auto limit = function.channel().timeout();
  bool came = false;
  for (const Backoff backoff(kWaitForDevice);;) {
    const bool last_look = !backoff.sleep_within(limit);
    read_events(reader_,
                [&](hw::EqeType type, std::uint32_t) { came |= type == hw::EqeType::test; });
    if (came) return;
    function.channel().heed_removal();
    function.health().require_alive(hw::GenerateTestEvent::kCommand.action);
    if (last_look) {
      throw Error(
          std::errc::timed_out,
          {.action = std::string(hw::GenerateTestEvent::kCommand.action),
           .cause = fmt::format("the test event did not come within {} ms", limit.count())});
    }
  }
}

}  // namespace manaq::driver
