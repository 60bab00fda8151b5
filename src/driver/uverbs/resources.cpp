// The commands for protection domains, keys and completion queues.
#include "base/fail.hpp"
#include "driver/objects/queue_id.hpp"
#include "driver/uverbs/abi.hpp"
#include "driver/uverbs/objects.hpp"
#include "hw/doorbell.hpp"
#include "hw/entries.hpp"

namespace manaq::driver::uverbs {
namespace {

class ProcessMapping final : public bus::DmaMapping {
 public:
  explicit ProcessMapping(std::span<std::byte> pages) noexcept
      : extent_{address_of(pages.data()), pages.size()} {}
  [[nodiscard]] std::span<const bus::Extent> extents() const noexcept override {
    return {&extent_, 1};
  }

 private:
  bus::Extent extent_;
};

}  // namespace

// A fork copies pinned pages at once. That is slow, but a child may still read its buffers.
bus::Pages KernelControlPlane::ProcessMemory::allocate(std::size_t bytes) {
  return bus::Pages::anonymous(bytes);
}

std::unique_ptr<bus::DmaMapping> KernelControlPlane::ProcessMemory::map(std::span<std::byte> pages,
                                                                        bus::DmaAccess /*access*/) {
  return std::make_unique<ProcessMapping>(pages);
}

std::unique_ptr<ControlPlane::Pd> KernelControlPlane::create_pd() {
  auto pd = std::make_unique<KernelObject<Pd>>(file_, IB_USER_VERBS_CMD_DEALLOC_PD);
  const ib_uverbs_alloc_pd request{};
  ib_uverbs_alloc_pd_resp created{};
  file_.call({IB_USER_VERBS_CMD_ALLOC_PD, "create a protection domain", bytes_of(request),
              writable_bytes_of(created)});
  pd->handle = created.pd_handle;
  return pd;
}

std::unique_ptr<ControlPlane::Key> KernelControlPlane::register_memory(
    const Pd& pd, const DmaMemory& memory, std::span<const std::byte> part, std::uint64_t iova,
    unsigned access) {
  if ((iova ^ address_of(part.data())) % kPageBytes != 0) {
    throw Error(std::errc::operation_not_supported,
                {.action = "register zero-based memory",
                 .cause = "through the kernel, it must start on a page",
                 .remedy = "align it to 4,096 bytes"});
  }
  auto key = std::make_unique<KernelObject<Key>>(file_, IB_USER_VERBS_CMD_DEREG_MR);
  ib_uverbs_reg_mr request{};
  request.start = address_of(part.data());
  request.length = part.size();
  request.hca_va = iova;
  request.pd_handle = handle_of(pd);
  request.access_flags = access & ~static_cast<unsigned>(IBV_ACCESS_OPTIONAL_RANGE);
  ib_uverbs_reg_mr_resp created{};
  file_.call({.code = IB_USER_VERBS_CMD_REG_MR,
              .action = "register memory",
              .request = bytes_of(request),
              .response = writable_bytes_of(created),
              .pinned_bytes = memory.bytes().size()});
  key->handle = created.mr_handle;
  key->lkey = created.lkey;
  key->rkey = created.rkey;
  return key;
}

std::unique_ptr<ControlPlane::Key> KernelControlPlane::create_key(const Pd& /*pd*/,
                                                                  KeyKind /*kind*/,
                                                                  std::uint32_t /*pages*/) {
  throw Error(std::errc::operation_not_supported,
              {.action = "create a key with no memory",
               .cause = "Linux's mana_ib keeps fast registration for the kernel's own use"});
}

std::unique_ptr<ControlPlane::Cq> KernelControlPlane::create_cq(const Page& page,
                                                                const DmaMemory& ring) {
  auto cq = std::make_unique<KernelObject<Cq>>(file_, IB_USER_VERBS_CMD_DESTROY_CQ);
  ib_uverbs_create_cq request{};
  request.cqe = static_cast<std::uint32_t>(ring.bytes().size() / sizeof(hw::Cqe));
  request.comp_vector = static_cast<const KernelPage&>(page).vector();
  request.comp_channel = page.interrupt();
  const CreateCq rings{.ring = address_of(ring.bytes().data())};
  ib_uverbs_create_cq_resp created{};
  CreateCq::Response queue{};
  file_.call({IB_USER_VERBS_CMD_CREATE_CQ, "create a completion queue", bytes_of(request),
              writable_bytes_of(created), bytes_of(rings), writable_bytes_of(queue),
              ring.bytes().size()});
  cq->handle = created.cq_handle;
  cq->id = queue.id;
  require_id_fits(queue.id, hw::doorbell::Queue::kMax, "create a completion queue");
  return cq;
}

}  // namespace manaq::driver::uverbs
