#include "driver/gdma/bar.hpp"

#include <array>
#include <bit>
#include <tuple>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::driver {
namespace {

[[noreturn]] void fail_gone() {
  throw Error(std::errc::no_such_device,
              {.action = "reach the device",
               .cause = "it is gone or being reset: its registers read as all ones",
               .remedy = "wait, then open it again"});
}

[[noreturn]] void fail_layout(const std::string& cause) {
  throw Error(std::errc::protocol_error, {.action = "use the device's BAR0", .cause = cause});
}

}  // namespace

Bar::Bar(bus::Bus& bus, std::chrono::milliseconds limit) : bus_(bus) {
  require_inside("the registers", 0, sizeof registers_);
  for (const Backoff backoff(kWaitForDevice); device_gone();) {
    if (is_being_removed() || !backoff.sleep_within(limit)) break;
  }
  std::array<std::uint32_t, sizeof registers_ / sizeof(std::uint32_t)> words{};
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = bus.read32(sizeof words[i] * i);
  if (words[0] == hw::kAllOnes) fail_gone();
  registers_ = std::bit_cast<hw::Registers>(words);
  log::debug(
      "registers: version {}.{}.{}, window of {} bytes at {:#x}, doorbell pages of {} bytes at "
      "{:#x}",
      registers_.major_version, registers_.minor_version, registers_.micro_version,
      registers_.window_bytes, registers_.window_offset, registers_.doorbell_page_bytes,
      registers_.doorbells_offset);

  require_inside("the shared-memory window", registers_.window_offset, sizeof(hw::Window));
  if (registers_.window_offset % sizeof(std::uint32_t) != 0) {
    fail_layout(fmt::format("the window's offset {:#x} is not aligned", registers_.window_offset));
  }
  require_inside("the doorbell pages", registers_.doorbells_offset, kPageBytes);
  if (registers_.doorbell_page_bytes == 0 ||
      (registers_.doorbell_page_bytes | registers_.doorbells_offset) % kPageBytes != 0) {
    fail_layout(fmt::format("doorbell pages of {} bytes from {:#x} on are not whole pages",
                            registers_.doorbell_page_bytes, registers_.doorbells_offset));
  }
}

void Bar::require_inside(std::string_view what, std::uint64_t offset, std::uint64_t bytes) const {
  const std::uint64_t size = bus_.bar_bytes();
  if (offset <= size && bytes <= size - offset) return;
  fail_layout(fmt::format("it has {} bytes, too few for {}: {} bytes at offset {}", size, what,
                          bytes, offset));
}

std::uint64_t Bar::offset_of(hw::DoorbellPageId id) const {
  const std::uint64_t offset =
      registers_.doorbells_offset + std::uint64_t{raw(id)} * registers_.doorbell_page_bytes;
  require_inside(fmt::format("doorbell page {}", raw(id)), offset, kPageBytes);
  return offset;
}

bus::DoorbellPage Bar::doorbell_page(hw::DoorbellPageId id) const {
  return bus_.doorbell_page(offset_of(id));
}

int Bar::poll_request(hw::DoorbellPageId id) const { return bus_.poll_request(offset_of(id)); }

bool Bar::device_gone() const noexcept { return bus_.read32(0) == hw::kAllOnes; }

bool Bar::is_being_removed() const noexcept {
  const EventFd* removal = bus_.removal();
  return removal != nullptr && removal->wait({});
}

std::uint32_t Bar::await_window(std::string_view otherwise, std::chrono::milliseconds limit) const {
  for (const Backoff backoff(kWaitForDevice);;) {
    const bool last_look = !backoff.sleep_within(limit);
    const std::uint32_t control = bus_.read32(window_word(hw::kControlWord));
    if (control == hw::kAllOnes && (last_look || is_being_removed())) fail_gone();
    if (hw::control::DeviceOwns::of(control) == 0) return control;
    if (last_look) break;
  }
  throw Error(std::errc::timed_out,
              {.action = "use the shared-memory channel",
               .cause = fmt::format("{} within {} ms", otherwise, limit.count()),
               .remedy = "reset the device, or raise device.command_timeout"});
}

std::uint32_t Bar::exchange(hw::WindowMessage message, const hw::Window* body,
                            std::chrono::milliseconds limit) const {
  namespace control = hw::control;
  std::ignore = await_window("the request was not sent: the device did not hand it over", limit);
  for (std::size_t i = 0; body != nullptr && i < hw::kControlWord; ++i) {
    bus_.write32(window_word(i), (*body)[i]);
  }
  bus_.write32(window_word(hw::kControlWord), control::Type::with(raw(message)));

  const std::uint32_t reply = await_window("the device gave no reply", limit);
  log::debug("shared-memory message {}: reply {:#010x}, status {:#x}", raw(message), reply,
             control::Status::of(reply));
  if (control::Type::of(reply) != raw(message) || control::Version::of(reply) != 0 ||
      control::IsResponse::of(reply) == 0) {
    throw Error(std::errc::protocol_error,
                {.action = "use the shared-memory channel",
                 .cause = fmt::format("{:#x} is no reply to message {}", reply, raw(message))});
  }
  return control::Status::of(reply);
}

}  // namespace manaq::driver
