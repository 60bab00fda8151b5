#include "driver/gdma/event_queue.hpp"

#include "driver/gdma/region.hpp"
#include "driver/objects/queue_id.hpp"

namespace manaq::driver {
namespace {

constexpr std::uint32_t kRingBytes = 32U << 10;

}  // namespace

EventQueue::EventQueue(const Registration& device, std::uint32_t vector)
    : device_(device),
      memory_(device.function().bus(), kRingBytes),
      held_(device.hold(hw::DisableQueue{.id = create(vector)})),
      reader_({memory_.bytes(), id()},
              device.function().bar().doorbell_page(device.grant().doorbell_page)) {
  require_id_fits(id(), hw::eqe::EqId::kMax, hw::CreateQueue::kCommand.action);
  test();
}

// With no IOMMU, an event that is still on its way would land in memory that has been reused.
// Linux: mana_gd_destroy_eq.
EventQueue::~EventQueue() {
  device_.function().insist([this] {
    discard();
    test();
  });
}

hw::QueueId EventQueue::create(std::uint32_t vector) {
  Region region(device_.function(), memory_, memory_.bytes());
  const auto created = device_.call(hw::CreateQueue{.pd_id = device_.grant().pd_id,
                                                    .doorbell_page = device_.grant().doorbell_page,
                                                    .region = region.handle(),
                                                    .ring_bytes = kRingBytes,
                                                    .vector = vector});
  region.taken_over();
  return created.id;
}

void EventQueue::discard() noexcept {
  // Bounded, since no lap fits a ring whose owners the device has got wrong.
  for (std::uint32_t lap = 0; lap < hw::kLaps; ++lap) {
    if (read_events(reader_, [](hw::EqeType, std::uint32_t) {})) return;
    reader_.skip_lap();
  }
}

// Shows that the device's DMA reaches the ring, and that all earlier events are in it.
void EventQueue::test() {
  device_.call(hw::GenerateTestEvent{.eq = id()});
  device_.function().await(hw::GenerateTestEvent::kCommand.action, "the test event", [this] {
    bool came = false;
    read_events(reader_,
                [&](hw::EqeType type, std::uint32_t) { came |= type == hw::EqeType::test; });
    return came;
  });
}

}  // namespace manaq::driver
