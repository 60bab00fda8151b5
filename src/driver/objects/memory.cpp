#include "driver/objects/memory.hpp"

#include <utility>

#include "base/fail.hpp"

namespace manaq::driver {
namespace {

// Verbs lets a device ignore these.
constexpr unsigned kOptionalAccess = IBV_ACCESS_OPTIONAL_RANGE;

bus::DmaAccess dma_access(unsigned access) noexcept {
  return (access & IBV_ACCESS_LOCAL_WRITE) != 0 ? bus::DmaAccess::read_write : bus::DmaAccess::read;
}

bus::DmaAllocator& dma_of(const Device& device) {
  device.health().require_alive("register memory");
  return device.control().dma();
}

std::uint64_t checked_iova(std::span<const std::byte> memory, std::uint64_t iova) {
  const bool fits = iova == 0 || (iova ^ address_of(memory.data())) % kPageBytes == 0;
  if (fits && iova + memory.size() > iova) return iova;
  fail_invalid(
      {.action = fmt::format("register memory at the iova {:#x}", iova),
       .cause = "it must be 0 or lie at the memory's offset in a page, and must not wrap around"});
}

}  // namespace

void check_registration(const Limits& limits, std::size_t bytes, unsigned access) {
  constexpr const char* kAction = "register memory";
  constexpr std::size_t kMaxBytes = std::size_t{1} << 43;  // 2^31 small pages
  if (bytes == 0 || bytes > kMaxBytes) {
    fail_invalid({.action = kAction,
                  .cause = fmt::format("{} bytes are not between 1 and {}", bytes, kMaxBytes)});
  }
  unsigned known = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  if (limits.atomics) known |= IBV_ACCESS_REMOTE_ATOMIC;
  if (limits.max_mw != 0) known |= IBV_ACCESS_MW_BIND;
  if (const unsigned other = access & ~(known | kOptionalAccess); other != 0) {
    throw Error(std::errc::operation_not_supported,
                {.action = kAction,
                 .cause = fmt::format("the device lacks the access flags {:#x}", other),
                 .remedy = "use only LOCAL_WRITE, REMOTE_WRITE and REMOTE_READ, and REMOTE_ATOMIC "
                           "and MW_BIND where Device::limits() has them"});
  }
  if ((access & IBV_ACCESS_LOCAL_WRITE) != 0) return;
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0)
    fail_invalid({kAction, "IBV_ACCESS_REMOTE_WRITE needs IBV_ACCESS_LOCAL_WRITE"});
  if ((access & IBV_ACCESS_REMOTE_ATOMIC) != 0)
    fail_invalid({kAction, "IBV_ACCESS_REMOTE_ATOMIC needs IBV_ACCESS_LOCAL_WRITE"});
}

ProtectionDomain::ProtectionDomain(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      share_(device_->quotas().pds),
      created_(device_->control().create_pd()) {}

std::uint32_t ProtectionDomain::bus_address_key() {
  const std::scoped_lock lock(mutex_);
  if (!bus_addresses_)
    bus_addresses_ =
        device_->control().create_key(*created_, ControlPlane::KeyKind::bus_addresses, 0);
  return bus_addresses_->lkey;
}

MemoryRegion::Terms MemoryRegion::Terms::of(const Limits& limits, std::span<std::byte> memory,
                                            std::uint64_t iova, unsigned access) {
  check_registration(limits, memory.size(), access);
  return {nullptr, memory, checked_iova(memory, iova), access};
}

MemoryRegion::Terms MemoryRegion::Terms::allocate(const Device& device, std::size_t bytes,
                                                  unsigned access) {
  check_registration(device.limits(), bytes, access);
  const auto pages = std::make_shared<const bus::Pages>(device.control().dma().allocate(bytes));
  return {pages, pages->bytes().first(bytes), address_of(pages->bytes().data()), access};
}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, Terms terms)
    : domain_(std::move(domain)),
      terms_(std::move(terms)),
      memory_(dma_of(domain_->device()), terms_.owned ? terms_.owned->bytes() : bytes(),
              dma_access(access())),
      key_(domain_->device().control().register_memory(domain_->created(), memory_, bytes(), iova(),
                                                       access())) {}

bool MemoryRegion::has_windows() const {
  const Device& device = domain_->device();
  return (access() & IBV_ACCESS_MW_BIND) != 0 && !device.health().lost() &&
         device.control().has_windows(*key_);
}

void MemoryRegion::swap_keys(MemoryRegion& other) {
  constexpr const char* kAction = "swap the keys of two regions";
  Device& device = domain_->device();
  if (&other.domain_->device() != &device) fail_invalid({kAction, "they are of different devices"});
  if (!device.limits().key_swaps)
    throw Error(std::errc::operation_not_supported, {kAction, "the device cannot do that"});
  device.control().swap_keys(*key_, *other.key_);
}

}  // namespace manaq::driver
