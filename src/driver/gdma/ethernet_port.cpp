#include "driver/gdma/ethernet_port.hpp"

#include <algorithm>
#include <bit>

#include "driver/gdma/region.hpp"
#include "driver/objects/queue_id.hpp"

namespace manaq::driver {
namespace {

// The large OOB, because every port takes it.
constexpr std::uint32_t kSendWqeBytes = hw::wqe_bytes(hw::OobSize::large, 1);
constexpr std::uint32_t kReceiveWqeBytes = hw::wqe_bytes(hw::OobSize::small, 1);

enum RingPage : std::uint8_t { work_page, completion_page, ring_pages };

hw::FrameStatus status_of(const hw::FrameCqe& cqe) noexcept {
  return static_cast<hw::FrameStatus>(hw::frame::Status::of(cqe.kind));
}

std::string_view words_for(hw::FrameStatus refusal) noexcept {
  switch (refusal) {
    case hw::FrameStatus::bad_source: return "the source MAC address is not the port's";
    case hw::FrameStatus::too_long: return "the frame is too long";
    case hw::FrameStatus::bad_ether_type: return "the EtherType is not allowed";
    case hw::FrameStatus::function_disabled: return "the function is disabled";
    case hw::FrameStatus::vport_disabled: return "the port is disabled";
    case hw::FrameStatus::bad_vlan: return "the VLAN is not allowed";
    case hw::FrameStatus::queue_disabled: return "an error has disabled the queue";
    default: return "it finds fault with the request";
  }
}

}  // namespace

EthernetPort::Queue::Queue(const EthernetPort& port, hw::QueueType type)
    : rings(port.device_.function().bus(), ring_pages * kPageBytes),
      buffers(port.device_.function().bus(), kBuffers * kPageBytes),
      created(create(port, type)),
      held(port.device_.hold(hw::DestroyWq{.type = type, .handle = created.handle})),
      work({rings.page(work_page), created.wq}),
      completions({rings.page(completion_page), created.cq}, port.page_) {
  static_assert(kBuffers * kSendWqeBytes <= kPageBytes && kBuffers * sizeof(hw::Cqe) < kPageBytes);
  for (const hw::QueueId id : {created.wq, created.cq}) {
    require_id_fits(id, hw::doorbell::Queue::kMax, hw::CreateWq::kCommand.action);
  }
}

hw::CreateWq::Response EthernetPort::Queue::create(const EthernetPort& port,
                                                   hw::QueueType type) const {
  Region wq(port.device_.function(), rings, rings.page(work_page));
  Region cq(port.device_.function(), rings, rings.page(completion_page));
  const auto response = port.device_.call(hw::CreateWq{.vport = port.device_.vport(),
                                                       .type = type,
                                                       .wq_region = wq.handle(),
                                                       .cq_region = cq.handle(),
                                                       .wq_bytes = kPageBytes,
                                                       .cq_bytes = kPageBytes,
                                                       .eq = port.events_.id()});
  wq.taken_over();
  cq.taken_over();
  return response;
}

EthernetPort::EthernetPort(const EthernetDevice& device, std::uint32_t vector)
    : device_(device),
      vport_offset_(device
                        .call(hw::ConfigureVportTx{.vport = device.vport(),
                                                   .pd_id = device.grant().pd_id,
                                                   .doorbell_page = device.grant().doorbell_page})
                        .vport_offset),
      page_(device.function().bar().doorbell_page(device.grant().doorbell_page)),
      events_(device, vector),
      sq_(*this, hw::QueueType::sq),
      rq_(*this, hw::QueueType::rq) {
  post_buffers();
  rq_.completions.arm();
  device.call(hw::ConfigureVportRx{.vport = device.vport(),
                                   .receive = hw::Switch::on,
                                   .hashing = hw::Switch::off,
                                   .sets_default = 1,
                                   .default_queue = rq_.created.handle});
}

EthernetPort::~EthernetPort() {
  device_.function().insist([this] {
    device_.call(hw::ConfigureVportRx{.vport = device_.vport(), .receive = hw::Switch::off});
    fence();
  });
}

// With no IOMMU, a frame that is still on its way would land in memory that has been reused.
// Linux: mana_fence_rqs.
void EthernetPort::fence() {
  device_.call(hw::FenceRq{.handle = rq_.created.handle});
  device_.function().await(hw::FenceRq::kCommand.action, "its completion", [this] {
    bool came = false;
    rq_.completions.for_each_unread([&](const hw::Cqe& cqe) {
      came |= status_of(std::bit_cast<hw::FrameCqe>(cqe)) == hw::FrameStatus::fence;
    });
    return came;
  });
}

hw::Sge EthernetPort::sge_of(const Queue& queue, std::span<const std::byte> bytes) const noexcept {
  return {.address = queue.buffers.bus_address(bytes),
          .key = device_.grant().bus_address_key,
          .length = static_cast<std::uint32_t>(bytes.size())};
}

void EthernetPort::send(std::span<const std::byte> frame) noexcept {
  namespace tx = hw::tx;
  read_send_completions();
  if (sq_.posted - sq_.completed == kBuffers || frame.empty() || frame.size() > kMaxFrameBytes)
    return;

  const std::span buffer = sq_.buffer(sq_.posted).first(frame.size());
  std::ranges::copy(frame, buffer.begin());
  const std::uint32_t position = sq_.posted++ * kSendWqeBytes;
  sq_.work.at<hw::TxWqe>(position) = {
      .header = {.padding = 0, .shape = hw::wqe_shape(hw::OobSize::large, 1)},
      .control = tx::Format::with(1) | tx::Cq::with(raw(sq_.created.cq)),
      .route = tx::SqFrame::with(raw(sq_.work.id()) >> tx::kSqFrameShift),
      .long_route = tx::LongVportOffset::with(vport_offset_)};
  sq_.work.at<hw::Sge>(position + sizeof(hw::TxWqe)) = sge_of(sq_, buffer);
  page_.ring(hw::kSqDoorbell, hw::sq_doorbell(sq_.work.id(), position + kSendWqeBytes));
}

void EthernetPort::read_send_completions() noexcept {
  for (; sq_.completed != sq_.posted && sq_.completions.peek() != nullptr; ++sq_.completed) {
    last_send_ = status_of(std::bit_cast<hw::FrameCqe>(*sq_.completions.peek()));
    sq_.completions.pop();
    if (last_send_ != hw::FrameStatus::sent) device_.count_refused_frame();
  }
}

std::optional<std::string> EthernetPort::last_refusal() {
  read_send_completions();
  if (last_send_ == hw::FrameStatus::sent) return std::nullopt;
  return fmt::format("{} (completion type {})", words_for(last_send_), raw(last_send_));
}

void EthernetPort::post_buffers() noexcept {
  const std::uint32_t wqes = kBuffers - (rq_.posted - rq_.completed);
  for (std::uint32_t i = 0; i < wqes; ++i, ++rq_.posted) {
    const std::uint32_t position = rq_.posted * kReceiveWqeBytes;
    rq_.work.at<hw::WqeHeader>(position) = {.padding = 0,
                                            .shape = hw::wqe_shape(hw::OobSize::small, 1)};
    rq_.work.at<hw::Sge>(position + sizeof(hw::RecvWqe)) = sge_of(rq_, rq_.buffer(rq_.posted));
  }
  page_.ring(hw::kRqDoorbell, hw::rq_doorbell(rq_.work.id(), wqes, rq_.posted * kReceiveWqeBytes));
}

void EthernetPort::receive(const Receiver& receiver) {
  // Which CQ an event names does not matter.
  read_events(events_.reader(), [](hw::EqeType, std::uint32_t) {});
  if (rq_.completions.peek() == nullptr) return;
  for (std::uint32_t left = kBuffers; left != 0 && rq_.completions.peek() != nullptr; --left) {
    // Answers bring more frames, which must not find every buffer waiting for the end of this loop.
    if (rq_.posted - rq_.completed <= kBuffers * 3 / 4) post_buffers();
    const auto cqe = std::bit_cast<hw::FrameCqe>(*rq_.completions.peek());
    rq_.completions.pop();
    const std::span buffer = rq_.buffer(rq_.completed++);
    const std::uint32_t length = hw::frame::Length::of(cqe.value);
    const bool of_a_vlan =
        hw::frame::TagRemoved::of(cqe.vlan) != 0 && hw::frame::Vlan::of(cqe.vlan) != 0;
    if (status_of(cqe) == hw::FrameStatus::received && length <= buffer.size() && !of_a_vlan) {
      receiver(buffer.first(length));
    }
  }
  post_buffers();
  rq_.completions.arm();
}

}  // namespace manaq::driver
