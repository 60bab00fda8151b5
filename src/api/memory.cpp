#include "manaq/memory.hpp"

#include <rte_mbuf.h>
#include <rte_mempool.h>

#include <algorithm>
#include <utility>

#include "api/renewable.hpp"
#include "base/fail.hpp"
#include "manaq/relocation.hpp"

namespace manaq {
namespace {

using Terms = driver::MemoryRegion::Terms;

// The pool's memory, by address, with chunks that share or touch a page joined.
std::vector<std::span<std::byte>> chunks_of(const rte_mempool& pool) {
  std::vector<std::span<std::byte>> chunks;
  for (const rte_mempool_memhdr* chunk = STAILQ_FIRST(&pool.mem_list); chunk != nullptr;
       chunk = STAILQ_NEXT(chunk, next)) {
    chunks.push_back(bus::pages_around({static_cast<std::byte*>(chunk->addr), chunk->len}));
  }
  std::ranges::sort(chunks, {}, [](std::span<std::byte> chunk) { return chunk.data(); });

  std::vector<std::span<std::byte>> joined;
  for (const std::span<std::byte> chunk : chunks) {
    if (!joined.empty() && chunk.data() <= joined.back().data() + joined.back().size()) {
      joined.back() = {joined.back().data(), chunk.data() + chunk.size()};
    } else {
      joined.push_back(chunk);
    }
  }
  return joined;
}

}  // namespace

ProtectionDomain::ProtectionDomain(const Device& device)
    : Handle(std::make_shared<api::RenewableDomain>(object_of(device))) {}

MemoryRegion::MemoryRegion(std::shared_ptr<api::RenewableRegion> region) noexcept
    : Handle(std::move(region)),
      bytes_(object().terms().bytes),
      iova_(object().terms().iova),
      keys_(&object().keys()) {}

MemoryRegion::MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> memory,
                           unsigned access)
    : MemoryRegion(domain, memory, access, address_of(memory.data())) {}

MemoryRegion::MemoryRegion(const ProtectionDomain& domain, std::span<std::byte> memory,
                           unsigned access, std::uint64_t iova)
    : MemoryRegion(std::make_shared<api::RenewableRegion>(
          object_of(domain),
          Terms::of(object_of(domain)->device().limits(), memory, iova, access))) {}

MemoryRegion MemoryRegion::read_only(const ProtectionDomain& domain,
                                     std::span<const std::byte> memory, unsigned access) {
  if ((access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) != 0) {
    fail_invalid({.action = "register read-only memory", .cause = "the access flags allow writes"});
  }
  return {domain, {const_cast<std::byte*>(memory.data()), memory.size()}, access};
}

MemoryRegion MemoryRegion::allocate(const ProtectionDomain& domain, std::size_t bytes,
                                    unsigned access) {
  return MemoryRegion(std::make_shared<api::RenewableRegion>(
      object_of(domain), Terms::allocate(*object_of(domain)->device().current(), bytes, access)));
}

void relocate_pages(const Device& device, std::span<std::byte> pages,
                    const std::function<std::byte*()>& move) noexcept {
  driver_of(device)->control().dma().relocate(pages, move);
}

MempoolRegion::MempoolRegion(const ProtectionDomain& domain, rte_mempool& pool) {
  const std::string action = fmt::format("register the mempool {}", &pool.name[0]);
  if (pool.populated_size == 0) fail_invalid({.action = action, .cause = "it is not populated"});
  if (pool.private_data_size >= sizeof(rte_pktmbuf_pool_private) &&
      (rte_pktmbuf_priv_flags(&pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0) {
    fail_invalid({.action = action,
                  .cause = "its buffers lie outside it",
                  .remedy = "register that external memory as a MemoryRegion"});
  }
  for (const std::span<std::byte> chunk : chunks_of(pool)) {
    chunks_.emplace_back(domain, chunk, IBV_ACCESS_LOCAL_WRITE);
  }
}

ibv_sge MempoolRegion::data(const rte_mbuf& segment) const noexcept {
  return sge(static_cast<const std::byte*>(segment.buf_addr) + segment.data_off, segment.data_len);
}

ibv_sge MempoolRegion::tailroom(const rte_mbuf& segment) const noexcept {
  return sge(static_cast<const std::byte*>(segment.buf_addr) + segment.data_off + segment.data_len,
             rte_pktmbuf_tailroom(&segment));
}

// Memory outside the pool gets the key of a chunk that it is not in, which the device refuses.
ibv_sge MempoolRegion::sge(const std::byte* start, std::uint32_t length) const noexcept {
  const auto after = std::ranges::upper_bound(
      chunks_.begin() + 1, chunks_.end(), start, {},
      [](const MemoryRegion& chunk) -> const std::byte* { return chunk.bytes().data(); });
  return {.addr = address_of(start), .length = length, .lkey = std::prev(after)->lkey()};
}

bool MemoryRegion::has_windows() const { return object().current()->has_windows(); }

void MemoryRegion::swap_keys(MemoryRegion& other) { object().swap_keys(other.object()); }

}  // namespace manaq
