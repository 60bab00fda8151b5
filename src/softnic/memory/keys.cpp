#include "softnic/memory/keys.hpp"

namespace manaq::softnic {

void KeyTable::add(MemoryRegion& region, const Random& random) {
  do {
    region.key = random.next<std::uint32_t>();
  } while (region.key == 0 || slots_[slot_of(region.key)] != nullptr);
  if (DynamicKey* dynamic_key = region.dynamic_key.get()) {
    dynamic_key->start_with(region.key);
    if (dynamic_key->type() != hw::MrType::fast) windows_.insert(dynamic_key);
  }
  slots_[slot_of(region.key)] = &region;
}

AccessError Memory::check(const SgeList& list, hw::Right right) const noexcept {
  for (std::uint32_t i = 0; i < list.count; ++i) {
    if (const AccessError error = check(list[i], right); error != AccessError::none) return error;
  }
  return AccessError::none;
}

bool Memory::copy_by_page(const MemoryRegion& region, std::uint64_t at,
                          std::span<std::byte> to) const noexcept {
  return region.pages != nullptr ? region.pages->read(at, to) : space_.read(at, to);
}

bool Memory::copy_by_page(const MemoryRegion& region, std::uint64_t at,
                          std::span<const std::byte> from) const noexcept {
  return region.pages != nullptr ? region.pages->write(at, from) : space_.write(at, from);
}

DynamicKey* Memory::find_dynamic_key(std::uint32_t key, hw::Fault& fault) const noexcept {
  DynamicKey* dynamic_key = keys_.find_dynamic_key(key);
  if (dynamic_key != nullptr && dynamic_key->domain() == domain_.get()) return dynamic_key;
  fault = dynamic_key == nullptr ? hw::Fault::no_such_key : hw::Fault::key_domain;
  return nullptr;
}

template <class Visitor>
AccessError Memory::reach(const hw::Sge& sge, hw::Right right, std::uint32_t offset,
                          std::size_t bytes, Visitor visit) const noexcept {
  const auto walk = [&](auto bus_address_of) {
    for (std::size_t done = 0; done < bytes;) {
      const std::uint64_t address = bus_address_of(sge.address + offset + done);
      const std::size_t piece = std::min(bytes - done, kPageBytes - address % kPageBytes);
      if (!visit(address, done, piece)) return AccessError::range;
      done += piece;
    }
    return AccessError::none;
  };
  const auto walk_region = [&](const hw::Sge& within, hw::Right needed) {
    const MemoryRegion* region = nullptr;
    if (const AccessError error = find(within, needed, region); error != AccessError::none)
      return error;
    return walk([&](std::uint64_t address) {
      address += within.address - sge.address;  // a window may start at 0
      return region->pages != nullptr ? region->pages->bus_address(address - region->start)
                                      : address;
    });
  };

  hw::Fault unused{};
  DynamicKey* dynamic_key = find_dynamic_key(sge.key, unused);
  if (dynamic_key == nullptr) return walk_region(sge, right);
  const DynamicKey::Use use(*dynamic_key, sge.key);
  const DynamicKey::Terms* terms = use.terms();
  if (terms == nullptr ||
      (dynamic_key->type() == hw::MrType::window_type_2 && terms->connection != connection_)) {
    return AccessError::key;
  }
  if ((terms->rights & right) == 0) return AccessError::rights;
  const std::uint64_t at = sge.address - terms->start;
  if (at > terms->bytes || sge.length > terms->bytes - at) return AccessError::range;
  if (dynamic_key->type() != hw::MrType::fast)
    return walk_region(
        {sge.address - terms->start + terms->region_address, terms->region_key, sge.length},
        hw::bind_windows);
  return walk([&](std::uint64_t address) {
    const std::uint64_t from_first_page = address - round_down(terms->start, terms->page_bytes);
    return terms->pages[from_first_page >> std::countr_zero(terms->page_bytes)] +
           (address & (terms->page_bytes - 1));
  });
}

AccessError Memory::copy_by_dynamic_key(hw::Sge sge, hw::Right right, std::uint32_t offset,
                                        std::span<std::byte> to) const noexcept {
  return reach(sge, right, offset, to.size(),
               [&](std::uint64_t address, std::size_t done, std::size_t piece) {
                 return space_.read(address, to.subspan(done, piece));
               });
}

AccessError Memory::copy_by_dynamic_key(hw::Sge sge, hw::Right right, std::uint32_t offset,
                                        std::span<const std::byte> from) const noexcept {
  return reach(sge, right, offset, from.size(),
               [&](std::uint64_t address, std::size_t done, std::size_t piece) {
                 std::byte* to = space_.find(address, DmaAccess::read_write);
                 if (to == nullptr) return space_.write(address, from.subspan(done, piece));
                 place(to, from.subspan(done, piece), right);
                 return true;
               });
}

// With the CPU's own atomics, so that it is one for other engines and for the program too.
AccessError Memory::update(const hw::Sge& sge, const Update& update,
                           std::uint64_t& before) const noexcept {
  return reach(sge, hw::remote_atomic, 0, sizeof before,
               [&](std::uint64_t address, std::size_t, std::size_t) {
                 if (address % sizeof before != 0) return false;
                 if (std::byte* memory = space_.find(address, DmaAccess::read_write)) {
                   const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(memory));
                   before = update.compare ? *update.compare : word.fetch_add(update.swap_or_add);
                   if (update.compare) word.compare_exchange_strong(before, update.swap_or_add);
                   return true;
                 }
                 // Memory of another process, which only one engine reaches.
                 if (!space_.read(address, writable_bytes_of(before))) return false;
                 const std::uint64_t after = update.swap_or_add + (update.compare ? 0 : before);
                 return update.compare.value_or(before) != before ||
                        space_.write(address, bytes_of(after));
               });
}

}  // namespace manaq::softnic
