#include "manaq/memory_keys.hpp"

#include "api/renewable.hpp"
#include "driver/objects/memory_keys.hpp"

namespace manaq {

FastRegion::FastRegion(const ProtectionDomain& domain, std::uint32_t max_pages)
    : Handle(std::make_shared<driver::FastRegion>(object_of(domain)->current(), max_pages)) {}

SendRequest FastRegion::registration(const MemoryRegion& memory, std::span<const ibv_sge> pieces,
                                     unsigned access) {
  return object().registration(object_of(memory)->current(), pieces, access);
}

RemoteMemory FastRegion::remote(std::size_t offset) const noexcept {
  return {object().remote().address + offset, object().remote().rkey};
}

MemoryWindow::MemoryWindow(const ProtectionDomain& domain, ibv_mw_type type)
    : Handle(std::make_shared<driver::MemoryWindow>(object_of(domain)->current(), type)) {}

SendRequest MemoryWindow::binding(const ibv_sge& part, unsigned access) noexcept {
  return object().binding(part, access);
}

RemoteMemory MemoryWindow::remote(std::size_t offset) const noexcept {
  return {object().remote().address + offset, object().remote().rkey};
}

}  // namespace manaq
