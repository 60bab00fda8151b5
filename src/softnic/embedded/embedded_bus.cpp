#include "softnic/embedded/embedded_bus.hpp"

#include <unistd.h>

#include "base/fail.hpp"
#include "softnic/device/function.hpp"

namespace manaq::bus {

class EmbeddedPage {
 public:
  softnic::Function* function;
  softnic::ProgressThread* progress;
  hw::DoorbellPageId id;
};

[[gnu::flatten]] void ring_embedded(EmbeddedPage& page, std::uint32_t offset,
                                    std::uint64_t value) noexcept {
  page.function->ring(page.id, offset, value);
  if (offset == hw::kCqDoorbell && hw::doorbell::Arm::of(value) != 0 && page.progress != nullptr &&
      !page.function->let_owner_sleep(page.id)) {
    page.progress->take_over(page.id);
  }
}

[[gnu::flatten]] void lend_embedded(EmbeddedPage& page) noexcept { page.function->poll(page.id); }

}  // namespace manaq::bus

namespace manaq::softnic {
namespace {

// Address 0 and its neighbours stay unmapped, to catch a driver's slips.
constexpr std::uint64_t kFirstAddress = std::uint64_t{1} << 32;

Traits in_this_process(Traits traits) noexcept {
  traits.in_drivers_process = true;
  return traits;
}

}  // namespace

class EmbeddedBus::Mapping final : public bus::DmaMapping {
 public:
  Mapping(EmbeddedBus& bus, std::span<std::byte> pages, bus::DmaAccess access)
      : bus_(bus), range_(bus.addresses_, pages) {
    if (!bus.function().map(range_.extent().address, pages, access))
      fail_invalid({.action = "map memory for DMA", .cause = "it is not whole pages"});
    ++bus.mappings_;
  }
  ~Mapping() override {
    --bus_.mappings_;
    bus_.function().unmap(range_.extent().address, range_.extent().bytes);
  }

  [[nodiscard]] std::span<const bus::Extent> extents() const noexcept override {
    return {&range_.extent(), 1};
  }

 private:
  EmbeddedBus& bus_;
  bus::AddressAllocator::Range range_;
};

EmbeddedBus::EmbeddedBus(const Config& config, const Traits& traits, EmbeddedOptions options)
    : addresses_({kFirstAddress, DmaSpace::kBytes - kFirstAddress}),
      function_(std::make_unique<Function>(
          config, Function::Options{
                      .traits = in_this_process(traits),
                      .threading = options.threading,
                      .interrupt = [this](std::uint32_t vector) { interrupts_[vector].signal(); },
                      .clock = options.clock,
                      .seed = options.seed,
                      .random = std::move(options.random),
                      .link = std::move(options.link),
                      .watch_engines = [this] { signals_.watch_engines(); },
                      .serve_soon = [this] { signals_.serve_soon(); }})) {
  if (options.progress_thread) progress_.emplace(*function_, signals_);
  for (std::uint32_t id = 0; id < kDoorbellPages; ++id) {
    pages_.push_back({function_.get(), progress_ ? &*progress_ : nullptr, hw::DoorbellPageId{id}});
  }
}

EmbeddedBus::~EmbeddedBus() = default;

std::uint64_t EmbeddedBus::bar_bytes() const noexcept { return Function::kBarBytes; }

std::uint32_t EmbeddedBus::read32(std::uint64_t offset) noexcept {
  return function_->read32(offset);
}

void EmbeddedBus::write32(std::uint64_t offset, std::uint32_t value) noexcept {
  function_->write32(offset, value);
}

bus::EmbeddedPage& EmbeddedBus::page_at(std::uint64_t offset) {
  return pages_.at((offset - Function::kDoorbellsOffset) / kPageBytes);
}

bus::DoorbellPage EmbeddedBus::doorbell_page(std::uint64_t offset) {
  return bus::DoorbellPage(page_at(offset));
}

int EmbeddedBus::poll_request(std::uint64_t page_offset) {
  return function_->wake_socket_of(page_at(page_offset).id);
}

std::optional<std::uint32_t> EmbeddedBus::link_mtu() const noexcept {
  return function_->port().mtu();
}

bus::LocalLink* EmbeddedBus::local_link() noexcept { return function_->port().link().local_link(); }

// The rings of many queue pairs would outgrow the TLB, so they share huge pages. Those of a few do
// not, since the rest of such a page takes memory too.
bus::Pages EmbeddedBus::allocate(std::size_t bytes) {
  constexpr std::size_t kManyMappings = 128;
  constexpr std::size_t kMostBytes = bus::kHugePageBytes / 32;
  if (mappings_ < kManyMappings || bytes == 0 || bytes > kMostBytes || getpagesize() != kPageBytes)
    return bus::Pages::anonymous(bytes);
  const std::scoped_lock lock(huge_page_mutex_);
  if (huge_page_.bytes().size() < bytes) huge_page_ = bus::Pages::huge();
  return huge_page_.split_off(round_up(bytes, kPageBytes));
}

std::unique_ptr<bus::DmaMapping> EmbeddedBus::map(std::span<std::byte> pages,
                                                  bus::DmaAccess access) {
  bus::populate(pages, access == bus::DmaAccess::read_write);
  return map_unchecked(pages, access);
}

std::unique_ptr<bus::DmaMapping> EmbeddedBus::map_unchecked(std::span<std::byte> pages,
                                                            bus::DmaAccess access) {
  return std::make_unique<Mapping>(*this, pages, access);
}

void EmbeddedBus::relocate(std::span<std::byte> pages,
                           const std::function<std::byte*()>& move) noexcept {
  function_->relocate(pages, move);
}

void EmbeddedBus::reset() noexcept { function_->reset(); }

}  // namespace manaq::softnic
