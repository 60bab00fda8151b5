// Domains, regions and address handles.
#include <bit>

#include "capi/calls.hpp"
#include "capi/handles.hpp"
#include "manaq/address_handle.hpp"
#include "manaq/memory.hpp"

struct manaq_mr {
  manaq::MemoryRegion region;
};

struct manaq_mempool {
  manaq::MempoolRegion region;
};

struct manaq_ah {
  manaq::AddressHandle handle;
};

using manaq::capi::Call;
using manaq::capi::create;

int manaq_pd_create(manaq_device* device, manaq_pd** pd) {
  return create("create a protection domain", pd, [&](const Call& call) {
    return manaq_pd{manaq::ProtectionDomain(call.given(device, "device").shared->device)};
  });
}

void manaq_pd_destroy(manaq_pd* pd) { manaq::capi::destroy(pd); }

int manaq_mr_register(manaq_pd* pd, void* memory, size_t bytes, unsigned access, manaq_mr** mr) {
  return create("register memory", mr, [&](const Call& call) {
    std::byte& first = call.given(static_cast<std::byte*>(memory), "memory");
    return manaq_mr{{call.given(pd, "pd").domain, {&first, bytes}, access}};
  });
}

int manaq_mr_allocate(manaq_pd* pd, size_t bytes, unsigned access, manaq_mr** mr) {
  return create("allocate memory", mr, [&](const Call& call) {
    return manaq_mr{manaq::MemoryRegion::allocate(call.given(pd, "pd").domain, bytes, access)};
  });
}

void manaq_mr_destroy(manaq_mr* mr) { manaq::capi::destroy(mr); }

void* manaq_mr_memory(const manaq_mr* mr) { return mr->region.bytes().data(); }

uint32_t manaq_mr_lkey(const manaq_mr* mr) { return mr->region.lkey(); }

uint32_t manaq_mr_rkey(const manaq_mr* mr) { return mr->region.rkey(); }

ibv_sge manaq_mr_sge(const manaq_mr* mr, size_t offset, uint32_t length) {
  return mr->region.sge(offset, length);
}

int manaq_mempool_register(manaq_pd* pd, rte_mempool* pool, manaq_mempool** mempool) {
  return create("register a mempool", mempool, [&](const Call& call) {
    return manaq_mempool{{call.given(pd, "pd").domain, call.given(pool, "pool")}};
  });
}

void manaq_mempool_destroy(manaq_mempool* mempool) { manaq::capi::destroy(mempool); }

ibv_sge manaq_mempool_data(const manaq_mempool* mempool, const rte_mbuf* segment) {
  return mempool->region.data(*segment);
}

ibv_sge manaq_mempool_tailroom(const manaq_mempool* mempool, const rte_mbuf* segment) {
  return mempool->region.tailroom(*segment);
}

int manaq_ah_create(manaq_device* device, const char* peer_address, manaq_ah** ah) {
  return create("create an address handle", ah, [&](const Call& call) {
    return manaq_ah{{call.given(device, "device").shared->device,
                     manaq::IpAddress::parse(call.text(peer_address, "peer_address"))}};
  });
}

int manaq_ah_create_to_sender(manaq_device* device, const void* grh, manaq_ah** ah) {
  return create("find the sender of a datagram", ah, [&](const Call& call) {
    const std::span<const std::byte, manaq::kGrhBytes> header(
        &call.given(static_cast<const std::byte*>(grh), "grh"), manaq::kGrhBytes);
    return manaq_ah{
        manaq::AddressHandle::to_sender(call.given(device, "device").shared->device, header)};
  });
}

void manaq_ah_destroy(manaq_ah* ah) { manaq::capi::destroy(ah); }

manaq_destination manaq_ah_to(const manaq_ah* ah, uint32_t qpn, uint32_t qkey) {
  return std::bit_cast<manaq_destination>(ah->handle.to(qpn, qkey));
}
