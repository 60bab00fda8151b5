#include "softnic/device/function.hpp"

#include <bit>
#include <tuple>
#include <utility>

#include "base/log.hpp"
#include "base/uncancellable.hpp"
#include "softnic/device/open_link.hpp"

namespace manaq::softnic {
namespace {

constexpr hw::Registers kRegisters{.micro_version = 1,
                                   .major_version = 1,
                                   .doorbells_offset = Function::kDoorbellsOffset,
                                   .doorbell_page_bytes = kPageBytes,
                                   .window_offset = Function::kWindowOffset,
                                   .window_bytes = sizeof(hw::Window)};

std::optional<std::size_t> window_word(std::uint64_t offset) noexcept {
  const std::uint64_t at = offset - Function::kWindowOffset;
  if (at >= sizeof(hw::Window) || at % sizeof(std::uint32_t) != 0) return std::nullopt;
  return at / sizeof(std::uint32_t);
}

}  // namespace

Function::Function(const Config& config, Options options)
    : interrupt_(std::move(options.interrupt)),
      serve_soon_(std::move(options.serve_soon)),
      adapter_(
          config, options.traits, options.clock, options.seed, std::move(options.random),
          options.link != nullptr ? std::move(options.link) : open_link(config, options.traits)),
      pages_(adapter_, options.threading, std::move(options.watch_engines)) {}

Function::~Function() { reset(); }

std::uint32_t Function::read32(std::uint64_t offset) noexcept {
  if (offset <= sizeof kRegisters - sizeof(std::uint32_t))
    return load<std::uint32_t>(&bytes_of(kRegisters)[offset]);
  const std::scoped_lock lock(mutex_);
  const std::optional<std::size_t> word = window_word(offset);
  return word ? window_[*word] : 0;
}

void Function::write32(std::uint64_t offset, std::uint32_t value) noexcept {
  namespace control = hw::control;
  const std::optional<std::size_t> word = window_word(offset);
  if (!word) return;
  const std::scoped_lock lock(mutex_);
  window_[*word] = value;
  if (*word != hw::kControlWord) return;
  const bool served = serve_window(static_cast<hw::WindowMessage>(control::Type::of(value)));
  window_[*word] = (value & (control::Type::kMask | control::Version::kMask)) |
                   control::IsResponse::kMask | control::Status::with(served ? 0 : 1);
}

bool Function::serve_window(hw::WindowMessage message) noexcept {
  if (message == hw::WindowMessage::destroy) drop_channel();
  if (message != hw::WindowMessage::establish) {
    return message == hw::WindowMessage::destroy || message == hw::WindowMessage::report_slow;
  }
  try {
    require(!channel_, "there is one");
    channel_.emplace(std::bit_cast<hw::Establish>(window_), adapter_, pages_, interrupt_);
    return true;
  } catch (const std::exception& error) {
    log::warning("the software adapter refuses a hardware channel: {}", error.what());
    return false;
  }
}

void Function::ring_slowly(hw::DoorbellPageId page, std::uint32_t offset,
                           std::uint64_t value) noexcept {
  const std::scoped_lock lock(mutex_);
  if (offset != hw::kEqDoorbell) {
    if (offset == hw::kPsnDoorbell && pages_.ring_offered(page, offset, value)) return;
    pages_.resume(page);
    if (pages_.ring(page, offset, value)) return;
  }
  if (channel_) channel_->ring(page, offset, value);
  if (serve_soon_ && !pages_.host_writer().idle()) serve_soon_();
}

// A poll does not wait for another thread's command: the next one tries again.
void Function::take_back(hw::DoorbellPageId page) noexcept {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) pages_.resume(page);
  std::ignore = pages_.poll(page);
}

void Function::poll_and_offer(hw::DoorbellPageId page) noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    std::ignore = pages_.poll(page);
  } else if (!pages_.poll_and_offer(page) && serve_soon_) {
    serve_soon_();
  }
}

void Function::serve_groups() noexcept {
  const Uncancellable uncancellable;
  const std::scoped_lock lock(mutex_);
  pages_.serve_groups();
  if (serve_soon_ && !pages_.host_writer().idle()) serve_soon_();
}

int Function::wake_socket_of(hw::DoorbellPageId page) {
  const std::scoped_lock lock(mutex_);
  return adapter_.port.wake_socket_of(static_cast<QueueIndex>(page));
}

Activity Function::serve() noexcept {
  const std::scoped_lock lock(mutex_);
  if (channel_ && !pages_.is_halted()) channel_->report_link();
  adapter_.port.serve_requests();
  return pages_.serve();
}

bool Function::serve_port() noexcept {
  const std::scoped_lock lock(mutex_);
  const bool called = adapter_.port.serve();
  if (channel_ && !pages_.is_halted()) channel_->report_link();
  return called;
}

void Function::serve_requests() noexcept {
  const std::scoped_lock lock(mutex_);
  adapter_.port.serve_requests();
}

void Function::deliver(std::span<const std::byte> frame) noexcept {
  const std::scoped_lock lock(mutex_);
  adapter_.port.deliver(frame);
}

bool Function::borrow_idle_engines(std::uint32_t least_polls) noexcept {
  const std::scoped_lock lock(mutex_);
  return pages_.borrow_idle(least_polls);
}

void Function::borrow(hw::DoorbellPageId page) noexcept {
  const std::scoped_lock lock(mutex_);
  pages_.borrow_own(page);
}

bool Function::let_adapter_sleep() noexcept {
  const std::scoped_lock lock(mutex_);
  return pages_.let_adapter_sleep();
}

bool Function::map(std::uint64_t address, std::span<std::byte> memory, DmaAccess access) {
  const std::scoped_lock lock(mutex_);
  return adapter_.dma.map(address, memory, access);
}

void Function::unmap(std::uint64_t address, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  adapter_.dma.unmap(address, bytes, [this] { DmaRegion::revoke_unmapped(adapter_.dma); });
}

void Function::relocate(std::span<std::byte> pages,
                        const std::function<std::byte*()>& move) noexcept {
  const std::scoped_lock lock(mutex_);
  const DoorbellPages::HoldAll held(pages_);
  std::byte* const to = move();
  if (to == nullptr) return;
  adapter_.dma.relocate(pages, to);
  for (DmaRegion* region : adapter_.dma.pinners) region->relocate(pages, to);
}

void Function::drop_channel() noexcept {
  pages_.stop_all();
  channel_.reset();
  pages_.free_all();
}

void Function::reset() noexcept {
  const std::scoped_lock lock(mutex_);
  drop_channel();
  window_ = {};
}

void Function::raise(hw::EqeType type, std::uint32_t value) noexcept {
  const std::scoped_lock lock(mutex_);
  if (channel_ && !pages_.is_halted()) channel_->raise(type, value);
}

void Function::request_reset() noexcept {
  std::unique_lock lock(mutex_);
  if (!channel_ || !channel_->driver_has(hw::VerifyVersion::kResetsOnRequest))
    return log::info("no driver takes a request to reset the function");
  channel_->stop_answering();
  lock.unlock();
  raise(hw::EqeType::reset_request, 0);
}

void Function::set_rdma_suspended(bool suspended) noexcept {
  std::unique_lock lock(mutex_);
  if (std::exchange(adapter_.rdma_is_suspended, suspended) == suspended) return;
  lock.unlock();
  const hw::Service service = suspended ? hw::Service::rdma_suspend : hw::Service::rdma_resume;
  raise(hw::EqeType::service, hw::eqe::Service::with(raw(service)));
}

void Function::add_stats_to(Stats& total) {
  const std::scoped_lock lock(mutex_);
  pages_.add_stats_to(total);
}

Function::Usage Function::usage() {
  const std::scoped_lock lock(mutex_);
  return {.objects = channel_ ? channel_->objects() : 0,
          .mapped_pages = adapter_.dma.mapped_pages()};
}

}  // namespace manaq::softnic
