// The commands for DMA regions, protection domains and MRs.
#include <utility>

#include "softnic/device/gdma.hpp"

namespace manaq::softnic {
namespace {

// A driver cannot make the adapter hold more than 512 MiB of one page list.
constexpr std::uint32_t kMaxPages = 1U << 26;

// Adds all of the pages or none.
hw::Status add_pages(DmaRegion& region, std::span<const std::byte> list) {
  constexpr std::size_t kEntry = sizeof(std::uint64_t);
  require(list.size() / kEntry <= region.pages_missing(),
          "there are more pages than the region has");
  for (std::size_t at = 0; at < list.size(); at += kEntry) {
    require(load<std::uint64_t>(&list[at]) % region.shape().page_bytes == 0,
            "a page is not aligned");
  }
  for (std::size_t at = 0; at < list.size(); at += kEntry)
    region.add_page(load<std::uint64_t>(&list[at]));
  return region.pages_missing() == 0 ? hw::Status::ok : hw::Status::more_pages;
}

std::shared_ptr<DynamicKey> grant_for(const hw::CreateMr& request,
                                      std::shared_ptr<const ProtectionDomain> domain,
                                      const Traits& traits) {
  if (request.type == hw::MrType::window_type_1 || request.type == hw::MrType::window_type_2) {
    require(traits.has(hw::extension::kWindowBinds), "the adapter has no windows");
    return std::make_shared<DynamicKey>(request.type, std::move(domain), 0);
  }
  require(request.type == hw::MrType::fast && traits.has(hw::kFeaturesFixedWqes),
          "no such type of MR");
  const auto pages = static_cast<std::uint32_t>(raw(request.region) >> 32);
  require(request.region == hw::fast_pages_field(pages) && pages <= hw::FastRegistration::kMaxPages,
          "a fast region has a page size, or too many pages");
  return std::make_shared<DynamicKey>(request.type, std::move(domain), pages);
}

// An MR that is in the key table for as long as it lives.
class KeyedRegion : public MemoryRegion, Immovable {
 public:
  KeyedRegion(MemoryRegion region, Adapter& adapter)
      : MemoryRegion(std::move(region)), adapter_(adapter) {
    adapter.keys.add(*this, adapter.random);
  }
  ~KeyedRegion() {
    adapter_.keys.remove(*this);
    adapter_.rcu.synchronize();
  }

 private:
  Adapter& adapter_;
};

}  // namespace

hw::CreateRegion::Response Gdma::run(const hw::CreateRegion& request, const Message& message) {
  require(request.page_type <= hw::CreateRegion::kMaxPageType, "the page size is too large");
  const std::uint64_t page_bytes = kPageBytes << request.page_type;
  require(request.bytes != 0 && request.bytes < DmaSpace::kBytes &&
              request.first_page_offset < page_bytes && request.total_pages <= kMaxPages,
          "the region's size or offset is out of range");
  auto region = std::make_shared<DmaRegion>(
      adapter_.dma, DmaRegion::Layout{request.bytes, request.first_page_offset, page_bytes});
  require(region->pages_missing() == request.total_pages, "the page count does not fit the length");
  const hw::Status status =
      add_pages(*region, message.trailer<hw::CreateRegion, std::uint64_t>(request.pages_here));
  return {.header = {.status = status}, .region = regions_.add(std::move(region))};
}

hw::AddPages::Response Gdma::run(const hw::AddPages& request, const Message& message) {
  return {.header = {.status = add_pages(
                         *regions_[request.region],
                         message.trailer<hw::AddPages, std::uint64_t>(request.pages_here))}};
}

void Gdma::run(const hw::DestroyRegion& request) { regions_.remove(request.region); }

const std::shared_ptr<DmaRegion>& Gdma::unused_region(hw::RegionHandle handle) const {
  require(regions_[handle].use_count() == 1, "one DMA region is named twice");
  return regions_[handle];
}

RingMemory Gdma::ring(hw::RegionHandle handle, std::uint64_t max_bytes, DmaAccess access) const {
  return {unused_region(handle), max_bytes, access};
}

hw::CreatePd::Response Gdma::run(const hw::CreatePd& request) {
  const bool bus_addresses = (request.flags & hw::CreatePd::kAllowsBusAddressMrs) != 0;
  const hw::PdHandle handle =
      domains_.add(std::make_shared<ProtectionDomain>(ProtectionDomain{bus_addresses}));
  return {.pd = handle, .id = static_cast<std::uint32_t>(raw(handle))};
}

void Gdma::run(const hw::DestroyPd& request) { domains_.remove(request.pd); }

hw::CreateMr::Response Gdma::run(const hw::CreateMr& request) {
  memory_.require_room();
  const bool is_zero_based = request.type == hw::MrType::zero_based;
  MemoryRegion region{.domain = domains_[request.pd], .pages = nullptr};
  if (request.type == hw::MrType::bus_addresses) {
    require(region.domain->allows_bus_addresses, "the domain allows no MR of bus addresses");
    region.rights = hw::local_read | hw::local_write;
    region.bytes = DmaSpace::kBytes;
  } else if (request.type != hw::MrType::virtual_addresses && !is_zero_based) {
    region.dynamic_key = grant_for(request, std::move(region.domain), adapter_.traits);
  } else {
    region.pages = unused_region(request.region);
    const DmaRegion::Layout& shape = region.pages->shape();
    region.rights = (is_zero_based ? static_cast<std::uint32_t>(request.address) : request.rights) |
                    hw::local_read;
    region.start = is_zero_based ? 0 : request.address;
    region.bytes = shape.bytes;
    require(is_zero_based || request.address % shape.page_bytes == shape.first_page_offset,
            "the MR's address does not lie in its page as the region's first byte does");
    require(region.start + (region.bytes - 1) >= region.start,
            "the MR wraps around the address space");
    const bool written =
        (region.rights & (hw::local_write | hw::remote_write | hw::remote_atomic)) != 0;
    region.pages->open_as_memory(written ? DmaAccess::read_write : DmaAccess::read);
  }
  const auto keyed = std::make_shared<KeyedRegion>(std::move(region), adapter_);
  const hw::MrHandle handle = memory_.add(keyed);
  if (keyed->pages != nullptr) take_over(request.region);
  return {.mr = handle, .lkey = keyed->key, .rkey = keyed->key};
}

void Gdma::run(const hw::DestroyMr& request) { memory_.remove(request.mr); }

hw::extension::CountWindows::Response Gdma::run(const hw::extension::CountWindows& request) {
  return {.bound = adapter_.keys.count_windows(*memory_[request.mr])};
}

void Gdma::run(const hw::extension::SwapKeys& request) {
  MemoryRegion& one = *memory_[request.mrs[0]];
  MemoryRegion& other = *memory_[request.mrs[1]];
  require(one.pages != nullptr && other.pages != nullptr, "one is not an MR of pages");
  const DoorbellPages::HoldAll held(pages_);
  adapter_.keys.swap_keys(one, other);
}

}  // namespace manaq::softnic
