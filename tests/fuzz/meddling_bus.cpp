#include "fuzz/meddling_bus.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "softnic/device/function.hpp"

namespace manaq::fuzz {
namespace {

using softnic::Function;

// From the first unit that has changed through the last, and some more: a message may be much like
// the one that it replaces.
std::span<std::byte> changed_part(std::span<std::byte> page, const std::byte* copy,
                                  std::size_t least) {
  const auto differs = [&](std::size_t at) {
    return std::memcmp(&page[at], copy + at, hw::kUnitBytes) != 0;
  };
  std::size_t start = 0;
  std::size_t end = page.size();
  while (start + hw::kUnitBytes < end && !differs(start)) start += hw::kUnitBytes;
  while (start + hw::kUnitBytes < end && !differs(end - hw::kUnitBytes)) end -= hw::kUnitBytes;
  return page.subspan(start, std::min(std::max(end - start, least), page.size() - start));
}

// The driver rightly waits for as long as the device asks it to, which could be days.
bool sets_timeout(std::span<const std::byte> page) {
  return load<hw::MessageHeader>(page.data()).code == hw::QueryTimeout::kCommand.code;
}

}  // namespace

class MeddlingBus::Mapping final : public bus::DmaMapping {
 public:
  Mapping(std::unique_ptr<bus::DmaMapping> inner, std::list<Watched>& watched,
          std::span<std::byte> pages)
      : inner_(std::move(inner)),
        watched_(watched),
        entry_(watched.insert(watched.end(), {pages, {pages.begin(), pages.end()}})) {}
  ~Mapping() override { watched_.erase(entry_); }

  [[nodiscard]] std::span<const bus::Extent> extents() const noexcept override {
    return inner_->extents();
  }

 private:
  std::unique_ptr<bus::DmaMapping> inner_;
  std::list<Watched>& watched_;
  std::list<Watched>::iterator entry_;
};

bus::Pages MeddlingBus::allocate(std::size_t bytes) {
  bus::Pages pages = adapter_.allocate(bytes);
  last_allocated_ = pages.bytes();
  maps_next_ = true;
  return pages;
}

// The driver's first mapping holds all of the hardware channel. Of a long one, only the start is
// reached by one input.
std::unique_ptr<bus::DmaMapping> MeddlingBus::map(std::span<std::byte> pages,
                                                  bus::DmaAccess access) {
  constexpr std::size_t kLong = 8 * kPageBytes;
  auto mapping = adapter_.map(pages, access);
  const bool is_channel = !std::exchange(has_channel_, true);
  if (!std::exchange(maps_next_, false) || is_channel != is_about_commands()) return mapping;
  return std::make_unique<Mapping>(std::move(mapping), watched_,
                                   pages.size() < kLong ? pages : pages.first(kPageBytes));
}

bus::DoorbellPage MeddlingBus::doorbell_page(std::uint64_t offset) {
  const hw::DoorbellPageId id{
      static_cast<std::uint32_t>((offset - Function::kDoorbellsOffset) / kPageBytes)};
  ensure(raw(id) < softnic::kDoorbellPages, "the driver keeps within the BAR");
  const auto known = std::ranges::find(pages_, id, &Page::id);
  return bus::DoorbellPage(known != pages_.end() ? *known : pages_.emplace_back(*this, id));
}

void MeddlingBus::write32(std::uint64_t offset, std::uint32_t value) noexcept {
  adapter_.write32(offset, value);
  if (is_own_thread() && is_about_commands()) look(Message::response);
}

void MeddlingBus::ring(hw::DoorbellPageId page, std::uint32_t offset,
                       std::uint64_t value) noexcept {
  const bool is_command = page == softnic::DoorbellPages::kChannelPage;
  if (!is_own_thread() || offset == hw::kEqDoorbell || is_command != is_about_commands())
    return adapter_.function().ring(page, offset, value);

  look(is_command ? Message::command : Message::wqe);
  if (damaged_ == Message::wqe && input_.one_in(16)) {
    constexpr std::array kOthers{hw::kSqDoorbell, hw::kRqDoorbell,           hw::kPsnDoorbell,
                                 hw::kCqDoorbell, hw::kCqModerationDoorbell, hw::kEqDoorbell};
    if (input_.one_in(4)) offset = input_.pick(kOthers);
    input_.damage(writable_bytes_of(value));
  }
  adapter_.function().ring(page, offset, value);
  look(is_command ? Message::response : Message::entry);
}

void MeddlingBus::turn() {
  for (const Page& page : pages_) adapter_.function().poll(page.id);
  if (!is_about_commands()) look(Message::entry);
}

void MeddlingBus::look(Message written) noexcept {
  if (input_.empty()) return;
  for (auto& [memory, copy] : watched_) {
    for (std::size_t at = 0; at < memory.size(); at += kPageBytes) {
      const std::span<std::byte> page = memory.subspan(at, kPageBytes);
      if (std::memcmp(page.data(), &copy[at], kPageBytes) == 0) continue;
      // There are many commands on the way to the interesting ones.
      if (written == damaged_ && !sets_timeout(page) && input_.one_in(is_about_commands() ? 64 : 8))
        input_.damage(changed_part(page, &copy[at], is_about_commands() ? 128 : 0));
      std::memcpy(&copy[at], page.data(), kPageBytes);
    }
  }
}

}  // namespace manaq::fuzz
