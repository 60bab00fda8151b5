#include "softnic/device/channel.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/log.hpp"

namespace manaq::softnic {
namespace {

constexpr hw::QueueId kCq{2};
constexpr hw::QueueId kRq{4};
constexpr hw::QueueId kSq{8};

RingMemory ring_at(std::uint64_t address, DmaSpace& space) {
  auto region = std::make_shared<DmaRegion>(space, DmaRegion::Layout{kPageBytes, 0, kPageBytes});
  region->add_page(address);
  return {std::move(region), kPageBytes, DmaAccess::read_write};
}

// The one SGE of the oldest WQE, which this takes off the queue. A bad one has no length.
hw::Sge take_buffer(WorkQueue& queue) noexcept {
  WqeExtent extent;
  const bool whole =
      queue.measure(queue.head(), queue.read<hw::WqeHeader>(queue.head()), 1, extent);
  const hw::Sge buffer = whole ? extent.list[0] : hw::kDummySge;
  queue.release_up_to(whole ? extent.end : queue.tail());
  return buffer.key == kBusAddressKey ? buffer : hw::kDummySge;
}

}  // namespace

Channel::Channel(const hw::Establish& request, Adapter& adapter, DoorbellPages& pages,
                 const Interrupt& interrupt)
    : adapter_(adapter),
      events_(std::make_shared<EventQueue>(ring_at(request.address(hw::channel_eq), adapter.dma),
                                           DoorbellPages::kChannelPage, request.eq_vector,
                                           interrupt)),
      completions_(ring_at(request.address(hw::channel_cq), adapter.dma),
                   {kCq, DoorbellPages::kChannelPage, events_}, true),
      requests_(ring_at(request.address(hw::channel_sq), adapter.dma), hw::from_send_queue(kSq)),
      responses_(ring_at(request.address(hw::channel_rq), adapter.dma),
                 hw::from_receive_queue(kRq)),
      gdma_(adapter, pages, interrupt, events_),
      ethernet_(adapter, pages, gdma_),
      rnic_(adapter, pages, gdma_) {
  require(request.eq_vector < kVectors, "no such interrupt vector");
  announce();
}

void Channel::announce() const noexcept {
  using enum hw::ChannelItem;
  raise(hw::EqeType::channel_eq,
        raw(kChannelEq) | hw::eqe::DoorbellPage::with(raw(DoorbellPages::kChannelPage)));
  const auto item = [this](hw::ChannelItem which, std::uint32_t value) {
    raise(hw::EqeType::channel_item, hw::eqe::Item::with(raw(which)) | value);
  };
  item(cq_id, raw(kCq));
  item(rq_id, raw(kRq));
  item(sq_id, raw(kSq));
  item(depth, 1);
  item(max_request_bytes, hw::kMaxMessage);
  item(max_response_bytes, hw::kMaxMessage);
  item(cq_id_bound, QueueTable<CompletionQueue>::kSize);
  item(pd_id, 0);
  item(memory_key, kBusAddressKey);
  raise(hw::EqeType::channel_ready, 0);
}

void Channel::report_link() noexcept {
  const bool up = adapter_.port.link().is_up();
  if (!driver_has(hw::VerifyVersion::kTakesLinkEvents) ||
      std::exchange(link_reported_up_, up) == up)
    return;
  raise(hw::EqeType::setting,
        hw::eqe::Item::with(raw(up ? hw::Setting::link_up : hw::Setting::link_down)) |
            adapter_.traits.linked_vport);
}

void Channel::ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
  if (offset == hw::kEqDoorbell) return gdma_.ring_event_queue(page, value);
  if (page != DoorbellPages::kChannelPage) return ethernet_.ring(page, offset, value);
  const hw::QueueId id{static_cast<std::uint32_t>(hw::doorbell::Queue::of(value))};
  if (offset == hw::kCqDoorbell && id == kCq) return completions_.ring(value);
  const bool posted = (offset == hw::kSqDoorbell && id == kSq && requests_.ring(value)) ||
                      (offset == hw::kRqDoorbell && id == kRq && responses_.ring(value));
  // A request waits for a buffer to be answered in.
  while (posted && answers_ && !requests_.empty() && !responses_.empty()) serve_one();
}

void Channel::serve_one() noexcept {
  const std::uint32_t position = responses_.head();
  const hw::Sge request = take_buffer(requests_);
  const std::uint32_t length = answer(request, take_buffer(responses_));
  report_link();
  completions_.push_whole(requests_.source(), hw::ChannelCqe{});
  completions_.push_whole(responses_.source(),
                          hw::ChannelCqe{.wqe_offset = position, .response_bytes = length});
}

// Returns the length of the response: 0 if there can be none.
std::uint32_t Channel::answer(const hw::Sge& request, const hw::Sge& response) noexcept {
  std::array<std::byte, hw::kMaxMessage> in{};
  std::array<std::byte, hw::kMaxMessage> out{};
  if (request.length < sizeof(hw::RequestHeader) || request.length > in.size() ||
      !adapter_.dma.read(request.address, std::span(in).first(request.length))) {
    return 0;
  }
  Message message(in, request.length, out);
  const hw::RequestHeader header = message.header();
  // Linux checks that it gets exactly the size that it wants, whatever the version.
  const std::uint32_t length = header.wanted_response.bytes;
  if (length < sizeof(hw::ResponseHeader) || length > out.size() || length > response.length)
    return 0;

  const hw::Status status = execute(message);
  const std::uint16_t known = adapter_.traits.oldest_versions ? 1 : message.response_version();
  store(out.data(),
        hw::ResponseHeader{.response = {.code = header.request.code,
                                        .version = std::min(known, header.wanted_response.version),
                                        .id = header.request.id,
                                        .bytes = length},
                           .device = header.device,
                           .activity = header.activity,
                           .status = status});
  log::debug("the software adapter is asked {:02x} and answers {:02x}",
             fmt::join(std::span(in).first(request.length), ""),
             fmt::join(std::span(out).first(length), ""));
  return adapter_.dma.write(response.address, std::span(out).first(length)) ? length : 0;
}

hw::Status Channel::execute(Message& message) noexcept {
  const hw::RequestHeader header = message.header();
  try {
    switch (header.request.code >> 16) {
      case 0:
        ethernet_.notice(header);
        gdma_.execute(message);
        break;
      case raw(hw::DeviceType::ethernet): ethernet_.execute(message); break;
      case raw(hw::DeviceType::rnic):
        require(header.device == kRnicDevice, "the command is for another device");
        gdma_.require_registered(kRnicDevice);
        rnic_.execute(message);
        break;
      default: break;
    }
    return message.status();
  } catch (const std::exception& error) {
    log::warning("the software adapter refuses command {:#x}: {}", header.request.code,
                 error.what());
    return hw::Status::failed;
  }
}

}  // namespace manaq::softnic
