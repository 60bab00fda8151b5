// Making the keys of fast regions and windows valid and invalid.
#include <algorithm>

#include "hw/extensions.hpp"
#include "softnic/memory/keys.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kRemoteWrites = hw::remote_write | hw::remote_atomic;

}  // namespace

hw::Fault Memory::register_pages(std::uint32_t key, const hw::Sge& list) const noexcept {
  using Block = hw::FastRegistration;
  hw::Fault fault = hw::Fault::none;
  DynamicKey* dynamic_key = find_dynamic_key(key, fault);
  if (dynamic_key == nullptr) return fault;
  Block block;
  if (dynamic_key->type() != hw::MrType::fast || list.length < sizeof block ||
      copy(list, hw::local_read, list.length - std::uint32_t{sizeof block},
           std::span<std::byte>(writable_bytes_of(block))) != AccessError::none ||
      Block::Addressing::of(block.options) != Block::kVirtualAddresses ||
      Block::PageType::of(block.options) > hw::CreateRegion::kMaxPageType) {
    return hw::Fault::illegal_command;
  }
  const std::uint32_t rights = Block::Rights::of(block.options);
  if ((rights & kRemoteWrites) != 0 && (rights & hw::local_write) == 0)
    return hw::Fault::key_rights;
  if (block.bytes >= DmaSpace::kBytes || block.address + block.bytes < block.address)
    return hw::Fault::page_count;
  const std::uint64_t page_bytes = kPageBytes << Block::PageType::of(block.options);
  const std::uint64_t count =
      round_up(block.address % page_bytes + block.bytes, page_bytes) / page_bytes;

  const auto read_pages = [&](std::span<std::uint64_t> room) {
    if (count > room.size()) return hw::Fault::too_many_pages;
    const std::span<std::uint64_t> pages = room.first(count);
    if (Block::offset_after(static_cast<std::uint32_t>(count)) + sizeof block != list.length ||
        copy(list, hw::local_read, 0, std::as_writable_bytes(pages)) != AccessError::none) {
      return hw::Fault::page_count;
    }
    for (std::uint64_t& page : pages) {
      if (page % page_bytes != Block::kPagePresent) return hw::Fault::page_count;
      page -= Block::kPagePresent;
    }
    return hw::Fault::none;
  };
  const bool was_free = dynamic_key->open(key, [&](DynamicKey::Terms& terms) {
    terms.rights = rights;
    terms.start = block.address;
    terms.bytes = block.bytes;
    terms.page_bytes = page_bytes;
    fault = read_pages(terms.pages);
    return fault == hw::Fault::none;
  });
  return was_free ? fault : hw::Fault::key_state;
}

hw::Fault Memory::bind(std::uint32_t key, std::uint32_t rights,
                       const hw::Sge& range) const noexcept {
  hw::Fault unused{};
  DynamicKey* dynamic_key = find_dynamic_key(key, unused);
  if (dynamic_key == nullptr || dynamic_key->type() == hw::MrType::fast)
    return hw::extension::kBadBind;
  const MemoryRegion* region = nullptr;
  if (range.length != 0 &&
      (find(range, hw::bind_windows, region) != AccessError::none ||
       ((rights & kRemoteWrites) != 0 && (region->rights & hw::local_write) == 0))) {
    return hw::extension::kBadBind;
  }
  const bool was_free = dynamic_key->open(key, [&](DynamicKey::Terms& terms) {
    terms.rights = rights & (kRemoteWrites | hw::remote_read);
    terms.start = (rights & hw::extension::kZeroBased) != 0 ? 0 : range.address;
    terms.region_address = range.address;
    terms.bytes = range.length;
    terms.region_key = range.key;
    terms.connection = connection_;
    has_bound_ = true;
    return true;
  });
  return was_free ? hw::Fault::none : hw::extension::kBadBind;
}

void KeyTable::end_windows_of(std::uint64_t connection) const noexcept {
  for (DynamicKey* window : windows_) {
    if (window->type() != hw::MrType::window_type_2) continue;
    const std::uint32_t key = window->latest_key();
    const auto is_its_own = [&] {
      const DynamicKey::Use use(*window, key);
      return use.terms() != nullptr && use.terms()->connection == connection;
    };
    if (is_its_own()) std::ignore = window->invalidate(key);
  }
}

std::size_t KeyTable::count_windows(const MemoryRegion& bound_to) const noexcept {
  return std::ranges::count_if(windows_, [&](DynamicKey* window) {
    const DynamicKey::Use use(*window, window->latest_key());
    return use.terms() != nullptr && use.terms()->bytes != 0 &&
           use.terms()->region_key == bound_to.key;
  });
}

void Memory::renew() noexcept {
  if (std::exchange(has_bound_, false)) keys_.end_windows_of(connection_);
  static std::atomic<std::uint64_t> connections = 0;
  connection_ = ++connections;
}

hw::Fault Memory::invalidate_locally(std::uint32_t key) const noexcept {
  hw::Fault fault = hw::Fault::none;
  DynamicKey* dynamic_key = find_dynamic_key(key, fault);
  if (dynamic_key == nullptr) return fault;
  if (dynamic_key->type() != hw::MrType::fast) return invalidate(key);
  return dynamic_key->invalidate_any() ? hw::Fault::none : hw::Fault::key_state;
}

hw::Fault Memory::invalidate(std::uint32_t key) const noexcept {
  hw::Fault fault = hw::Fault::none;
  DynamicKey* dynamic_key = find_dynamic_key(key, fault);
  if (dynamic_key == nullptr) return fault;
  if (dynamic_key->type() == hw::MrType::window_type_1) return hw::Fault::key_rights;
  if (dynamic_key->type() == hw::MrType::window_type_2) {
    const DynamicKey::Use use(*dynamic_key, key);
    if (use.terms() != nullptr && use.terms()->connection != connection_)
      return hw::Fault::key_rights;
  }
  return dynamic_key->invalidate(key) ? hw::Fault::none : hw::Fault::key_state;
}

}  // namespace manaq::softnic
