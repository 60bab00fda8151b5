#include "driver/gdma/channel.hpp"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/queues/wqe_ring.hpp"
#include "hw/doorbell.hpp"

namespace manaq::driver {
namespace {

constexpr std::size_t kRequestPage = hw::channel_rings;
constexpr std::size_t kResponsePage = kRequestPage + 1;
constexpr std::size_t kPages = kResponsePage + 1;

constexpr std::chrono::seconds kWaitBeforeRemoval{1};

[[noreturn]] void fail_start(std::errc code, const std::string& cause) {
  throw Error(code, {.action = "start the hardware channel", .cause = cause});
}

hw::EqeType type_of(const hw::Eqe& event) noexcept {
  return static_cast<hw::EqeType>(hw::eqe::Type::of(event.tag));
}

}  // namespace

Channel::Channel(bus::Bus& bus, const Bar& bar, Health& health, std::chrono::milliseconds timeout)
    : bar_(bar),
      health_(health),
      least_timeout_(timeout),
      timeout_(timeout),
      memory_(bus, kPages * kPageBytes) {
  try {
    establish();
    read_bootstrap_events();
  } catch (...) {
    bus.reset();  // it may have the rings, and they are about to be freed
    throw;
  }
  post_receive();
}

Channel::~Channel() { destroy(); }

void Channel::establish() {
  hw::Establish message;
  for (const auto ring : {hw::channel_eq, hw::channel_cq, hw::channel_rq, hw::channel_sq}) {
    message.set_address(ring, memory_.bus_address(memory_.page(ring)));
  }
  const auto body = std::bit_cast<hw::Window>(message);
  if (bar_.exchange(hw::WindowMessage::establish, &body, timeout()) == 0) return;

  // A driver that crashed may have left its channel behind.
  std::ignore = bar_.exchange(hw::WindowMessage::destroy, nullptr, timeout());
  if (const auto status = bar_.exchange(hw::WindowMessage::establish, &body, timeout());
      status != 0) {
    fail_start(std::errc::protocol_error,
               fmt::format("the device refuses, with status {:#x}", status));
  }
}

hw::Eqe Channel::await_event(const queues::EqReader& reader) const {
  const std::chrono::milliseconds limit = 2 * timeout();  // as Linux's 60 s are to its 30 s
  for (const Backoff backoff(kWaitForDevice);;) {
    const bool last_look = !backoff.sleep_within(limit);
    if (const hw::Eqe* event = reader.peek()) return *event;
    if (bar_.is_being_removed()) fail_start(std::errc::no_such_device, "the device is gone");
    if (last_look) {
      fail_start(std::errc::timed_out,
                 fmt::format("the device did not describe it within {} ms", limit.count()));
    }
  }
}

void Channel::read_bootstrap_events() {
  // The first event names the queue that it is in, and the doorbell page.
  const std::span<std::byte> eq_ring = memory_.page(hw::channel_eq);
  const hw::Eqe first = await_event({{eq_ring}, bus::DoorbellPage(nullptr)});
  if (type_of(first) != hw::EqeType::channel_eq) {
    fail_start(std::errc::protocol_error,
               fmt::format("its first event has type {}", raw(type_of(first))));
  }
  const auto page = bar_.doorbell_page(hw::DoorbellPageId{hw::eqe::DoorbellPage::of(first.value)});
  queues::EqReader events({eq_ring, hw::QueueId{hw::eqe::EqId::of(first.value)}}, page);

  unsigned seen = 0;
  for (hw::Eqe event = first; type_of(event) != hw::EqeType::channel_ready;
       event = await_event(events)) {
    events.pop();
    log::debug("bootstrap event {}: {:#010x}", raw(type_of(event)), event.value);
    adopt_timeout_of(type_of(event), event.value);
    if (type_of(event) != hw::EqeType::channel_item) continue;
    const std::uint32_t value = hw::eqe::ItemValue::of(event.value);
    const std::uint32_t item = hw::eqe::Item::of(event.value);
    switch (static_cast<hw::ChannelItem>(item)) {
      case hw::ChannelItem::cq_id: items_.cq = hw::QueueId{value}; break;
      case hw::ChannelItem::rq_id: items_.rq = hw::QueueId{value}; break;
      case hw::ChannelItem::sq_id: items_.sq = hw::QueueId{value}; break;
      case hw::ChannelItem::memory_key: items_.memory_key = value; break;
      default: continue;
    }
    seen |= 1U << item;
  }
  if (std::popcount(seen) != 4) {
    fail_start(std::errc::protocol_error, "the device left out a queue id or the memory key");
  }
  events.pop();
  events.arm();
  readers_.emplace(Readers{events, {{memory_.page(hw::channel_cq), items_.cq}, page}});
}

void Channel::destroy() noexcept {
  if (health_.lost()) return;
  if (bar_.device_gone()) return health_.give_up("it is gone");
  try {
    if (bar_.exchange(hw::WindowMessage::destroy, nullptr, timeout()) == 0) return;
    health_.give_up("it refuses to stop the hardware channel");
  } catch (const std::exception& error) {
    health_.give_up(error.what());
  }
}

bool Channel::adopt_timeout_of(hw::EqeType type, std::uint32_t value) noexcept {
  if (type != hw::EqeType::setting ||
      hw::eqe::Item::of(value) != raw(hw::Setting::command_timeout_ms))
    return false;
  adopt_timeout(std::chrono::milliseconds(hw::eqe::ItemValue::of(value)));
  return true;
}

void Channel::heed_removal() noexcept {
  if (!bar_.is_being_removed()) return;
  std::call_once(removed_, [this] {
    if (health_.lost() || bar_.device_gone()) return health_.give_up("it is gone");
    // The kernel resets no function that it is removing, and its next driver needs the channel.
    try {
      std::ignore = bar_.exchange(hw::WindowMessage::destroy, nullptr, kWaitBeforeRemoval);
    } catch (const std::exception& error) {
      log::info("{}", error.what());
    }
    health_.give_up("it is being unplugged, or unbound from its driver");
  });
}

void Channel::post_receive() noexcept {
  const queues::WqeRing ring({memory_.page(hw::channel_rq), items_.rq});
  ring.at<hw::RecvWqe>(receive_tail_) = {{0, hw::wqe_shape(hw::OobSize::small, 1)}, 0, 0};
  ring.at<hw::Sge>(receive_tail_ + sizeof(hw::RecvWqe)) = {
      memory_.bus_address(memory_.page(kResponsePage)), items_.memory_key, hw::kMaxMessage};
  receive_tail_ += hw::wqe_bytes(hw::OobSize::small, 1);
  events().page().ring(hw::kRqDoorbell, hw::rq_doorbell(items_.rq, 0, receive_tail_));
}

void Channel::post_request(std::uint32_t bytes) noexcept {
  const queues::WqeRing ring({memory_.page(hw::channel_sq), items_.sq});
  ring.at<hw::ChannelWqe>(send_tail_) = {
      .header = {0, hw::wqe_shape(hw::OobSize::large, 1)}, .cq = items_.cq, .sq = items_.sq};
  ring.at<hw::Sge>(send_tail_ + sizeof(hw::ChannelWqe)) = {
      memory_.bus_address(memory_.page(kRequestPage)), items_.memory_key, bytes};
  send_tail_ += hw::wqe_bytes(hw::OobSize::large, 1);
  events().page().ring(hw::kSqDoorbell, hw::sq_doorbell(items_.sq, send_tail_));
}

// Returns the length of the response.
std::uint32_t Channel::await_response(const hw::Command& command) {
  queues::CqReader& completions = readers_->completions;
  for (const Backoff backoff(kWaitForDevice);;) {
    if (has_own_events_) {
      events().for_each_unread(
          [this](const hw::Eqe& event) { adopt_timeout_of(type_of(event), event.value); });
    }
    const bool last_look = !backoff.sleep_within(timeout());
    while (const hw::Cqe* entry = completions.peek()) {
      const auto cqe = std::bit_cast<hw::ChannelCqe>(*entry);
      completions.pop();
      if (hw::cqe::IsSendQueue::of(cqe.tag) == 0) return cqe.response_bytes;
    }
    heed_removal();
    health_.require_alive(command.action);
    if (!last_look) continue;
    if (bar_.device_gone()) give_up(std::errc::no_such_device, command, "the device is gone");
    give_up(
        std::errc::timed_out, command,
        fmt::format("command {:#x} got no answer within {} ms", command.code, timeout().count()));
  }
}

void Channel::give_up(std::errc code, const hw::Command& command, const std::string& cause) {
  health_.give_up(cause);
  throw Error(
      code,
      {.action = std::string(command.action),
       .cause = cause,
       .remedy = "the device was reset: destroy all that was made from it, and open it again"});
}

void Channel::transact(const hw::Command& command, std::span<const std::byte> request,
                       std::span<std::byte> response, const Options& options) {
  const std::scoped_lock lock(mutex_);
  health_.require_alive(command.action);

  const auto bytes = static_cast<std::uint32_t>(request.size() + options.trailer.size());
  const std::span<std::byte> buffer = memory_.page(kRequestPage);
  std::ranges::copy(options.trailer, std::ranges::copy(request, buffer.begin()).out);
  store(buffer.data(),
        hw::RequestHeader{
            .request = {.code = command.code, .version = command.request_version, .bytes = bytes},
            .wanted_response = {.code = command.code,
                                .version = command.response_version,
                                .bytes = static_cast<std::uint32_t>(response.size())},
            .device = options.device,
            .activity = ++activity_});
  // Older firmware leaves newer fields unwritten.
  const std::span<std::byte> answer = memory_.page(kResponsePage).first(response.size());
  std::ranges::fill(answer, std::byte{0});
  const auto sent = Backoff::Clock::now();
  post_request(bytes);

  const std::uint32_t length = await_response(command);
  std::ranges::copy(answer, response.begin());
  post_receive();

  const auto header = load<hw::ResponseHeader>(response.data());
  log::debug("command {:#x} v{} ({}): status {:#x}, {} bytes, after {} us", command.code,
             command.request_version, command.action, raw(header.status), length,
             (Backoff::Clock::now() - sent) / std::chrono::microseconds(1));
  if (length < sizeof header || length > response.size() || header.response.id != 0) {
    give_up(std::errc::protocol_error, command,
            fmt::format("command {:#x} got a malformed answer: message {}, of {} bytes",
                        command.code, header.response.id, length));
  }
  if (header.status == options.expected) return;
  if (header.status == hw::Status::not_supported) {
    throw Error(std::errc::operation_not_supported,
                {.action = std::string(command.action),
                 .cause = fmt::format("the device lacks command {:#x}", command.code)});
  }
  throw Error(std::errc::protocol_error,
              {.action = std::string(command.action),
               .cause = fmt::format("the device answers command {:#x} with status {:#x}",
                                    command.code, raw(header.status))});
}

}  // namespace manaq::driver
