#include "driver/control/memory.hpp"

#include <utility>

#include "base/fail.hpp"
#include "driver/control/region.hpp"

namespace manaq::driver {
namespace {

constexpr unsigned kKnownAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

// Verbs lets a device ignore these.
constexpr unsigned kOptionalAccess = IBV_ACCESS_OPTIONAL_RANGE;

bus::DmaAccess dma_access(unsigned access) noexcept {
  return (access & IBV_ACCESS_LOCAL_WRITE) != 0 ? bus::DmaAccess::read_write : bus::DmaAccess::read;
}

std::uint32_t rights_of(unsigned access) noexcept {
  const auto right = [&](unsigned flag, hw::Right value) {
    return (access & flag) != 0 ? unsigned{value} : 0U;
  };
  return hw::local_read | right(IBV_ACCESS_LOCAL_WRITE, hw::local_write) |
         right(IBV_ACCESS_REMOTE_READ, hw::remote_read) |
         right(IBV_ACCESS_REMOTE_WRITE, hw::remote_write);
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

void check_registration(std::size_t bytes, unsigned access) {
  const std::string action(hw::CreateMr::kCommand.action);
  constexpr std::size_t kMaxBytes = std::size_t{1} << 43;  // 2^31 small pages
  if (bytes == 0 || bytes > kMaxBytes) {
    fail_invalid({.action = action,
                  .cause = fmt::format("{} bytes are not between 1 and {}", bytes, kMaxBytes)});
  }
  if (const unsigned other = access & ~(kKnownAccess | kOptionalAccess); other != 0) {
    throw Error(std::errc::operation_not_supported,
                {.action = action,
                 .cause = fmt::format("the device lacks the access flags {:#x}", other),
                 .remedy = "use only LOCAL_WRITE, REMOTE_WRITE and REMOTE_READ"});
  }
  if ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    fail_invalid(
        {.action = action, .cause = "IBV_ACCESS_REMOTE_WRITE needs IBV_ACCESS_LOCAL_WRITE"});
  }
}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::span<std::byte> memory,
                           unsigned access)
    : domain_(std::move(domain)),
      memory_(domain_->device().function().bus(), memory, dma_access(access)),
      bytes_(memory),
      created_(create(access)) {}

MemoryRegion::MemoryRegion(std::shared_ptr<ProtectionDomain> domain, std::size_t bytes,
                           unsigned access)
    : domain_(std::move(domain)),
      memory_(domain_->device().function().bus(), bytes, dma_access(access)),
      bytes_(memory_.bytes().first(bytes)),
      created_(create(access)) {}

hw::CreateMr::Response MemoryRegion::create(unsigned access) const {
  Function& function = domain_->device().function();
  Region region(function, memory_, bytes_, Region::Use::memory);
  const auto created = function.channel().call(hw::CreateMr{.pd = domain_->handle(),
                                                            .region = region.handle(),
                                                            .address = address_of(bytes_.data()),
                                                            .rights = rights_of(access)});
  region.taken_over();
  return created;
}

}  // namespace manaq::driver
