#include "driver/control/memory.hpp"

#include <utility>

#include "base/fail.hpp"
#include "driver/control/region.hpp"
#include "driver/queues/rights.hpp"

namespace manaq::driver {
namespace {

// Verbs lets a device ignore these.
constexpr unsigned kOptionalAccess = IBV_ACCESS_OPTIONAL_RANGE;

bus::DmaAccess dma_access(unsigned access) noexcept {
  return (access & IBV_ACCESS_LOCAL_WRITE) != 0 ? bus::DmaAccess::read_write : bus::DmaAccess::read;
}

std::uint64_t checked_iova(std::span<const std::byte> memory, std::uint64_t iova) {
  if ((iova ^ address_of(memory.data())) % kPageBytes == 0 && iova + memory.size() > iova)
    return iova;
  fail_invalid({.action = fmt::format("register memory at the iova {:#x}", iova),
                .cause = "it must lie at the memory's offset in a page, and must not wrap around"});
}

}  // namespace

ProtectionDomain::ProtectionDomain(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      share_(device_->quotas().pds),
      held_(device_->function(),
            {.pd = device_->function()
                       .channel()
                       .call(hw::CreatePd{.flags = hw::CreatePd::kAllowsBusAddressMrs})
                       .pd}) {}

std::uint32_t ProtectionDomain::bus_address_key() {
  const std::scoped_lock lock(mutex_);
  if (!bus_addresses_) {
    Function& function = device_->function();
    const auto created =
        function.channel().call(hw::CreateMr{.pd = handle(), .type = hw::MrType::bus_addresses});
    bus_addresses_.emplace(function, hw::DestroyMr{.mr = created.mr});
    bus_address_key_ = created.lkey;
  }
  return bus_address_key_;
}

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
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    fail_invalid(
        {.action = kAction, .cause = "IBV_ACCESS_REMOTE_WRITE needs IBV_ACCESS_LOCAL_WRITE"});
  }
  if ((access & IBV_ACCESS_REMOTE_ATOMIC) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    fail_invalid(
        {.action = kAction, .cause = "IBV_ACCESS_REMOTE_ATOMIC needs IBV_ACCESS_LOCAL_WRITE"});
  }
}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::span<std::byte> memory,
                           std::uint64_t iova, unsigned access)
    : domain_(std::move(domain)),
      memory_(domain_->device().function().bus(), memory, dma_access(access)),
      bytes_(memory),
      iova_(checked_iova(memory, iova)),
      access_(access),
      created_(create(access)) {}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::size_t bytes,
                           unsigned access)
    : domain_(std::move(domain)),
      memory_(domain_->device().function().bus(), bytes, dma_access(access)),
      bytes_(memory_.bytes().first(bytes)),
      iova_(address_of(bytes_.data())),
      access_(access),
      created_(create(access)) {}

hw::CreateMr::Response MemoryRegion::create(unsigned access) const {
  Function& function = domain_->device().function();
  Region region(function, memory_, bytes_, Region::Use::memory);
  const auto created = function.channel().call(hw::CreateMr{.pd = domain_->handle(),
                                                            .region = region.handle(),
                                                            .address = iova_,
                                                            .rights = queues::rights_of(access)});
  region.taken_over();
  return created;
}

}  // namespace manaq::driver
