// The commands for protection domains, keys and completion queues. Each object is allocated before
// its command, so that a want of memory leaves nothing on the device.
#include "driver/gdma/objects.hpp"
#include "driver/gdma/region.hpp"
#include "driver/objects/queue_id.hpp"
#include "driver/queues/rights.hpp"
#include "hw/memory_queue.hpp"

namespace manaq::driver {
namespace {

using GdmaKey = GdmaObject<ControlPlane::Key, hw::DestroyMr>;

std::unique_ptr<ControlPlane::Key> create_mr(Function& function, const hw::CreateMr& request) {
  auto key = std::make_unique<GdmaKey>(function);
  const hw::CreateMr::Response created = function.channel().call(request);
  key->held.hold({.mr = created.mr});
  key->lkey = created.lkey;
  key->rkey = created.rkey;
  return key;
}

}  // namespace

std::unique_ptr<ControlPlane::Pd> GdmaControlPlane::create_pd() {
  auto pd = std::make_unique<GdmaPd>(function_);
  pd->held.hold(
      {.pd =
           function_.channel().call(hw::CreatePd{.flags = hw::CreatePd::kAllowsBusAddressMrs}).pd});
  return pd;
}

std::unique_ptr<ControlPlane::Key> GdmaControlPlane::register_memory(
    const Pd& pd, const DmaMemory& memory, std::span<const std::byte> part, std::uint64_t iova,
    unsigned access) {
  // Only the type for it can start at 0 in the middle of a page.
  const bool is_zero_based = iova == 0 && address_of(part.data()) % kPageBytes != 0;
  Region region(function_, memory, part,
                best_page_bytes(memory, part, is_zero_based ? std::nullopt : std::optional(iova)));
  hw::CreateMr request{.pd = handle_of(pd), .region = region.handle()};
  if (is_zero_based) {
    request.type = hw::MrType::zero_based;
    request.address = queues::rights_of(access);
  } else {
    request.address = iova;
    request.rights = queues::rights_of(access);
  }
  std::unique_ptr<Key> key = create_mr(function_, request);
  region.taken_over();
  return key;
}

std::unique_ptr<ControlPlane::Key> GdmaControlPlane::create_key(const Pd& pd, KeyKind kind,
                                                                std::uint32_t pages) {
  constexpr std::array kTypes{hw::MrType::bus_addresses, hw::MrType::fast,
                              hw::MrType::window_type_1, hw::MrType::window_type_2};
  hw::CreateMr request{.pd = handle_of(pd), .type = kTypes[raw(kind)]};
  if (kind == KeyKind::fast_region) request.region = hw::fast_pages_field(pages);
  return create_mr(function_, request);
}

bool GdmaControlPlane::has_windows(Key& region) {
  const hw::extension::CountWindows request{.mr = static_cast<GdmaKey&>(region).held->mr};
  return function_.channel().call(request).bound != 0;
}

void GdmaControlPlane::swap_keys(Key& one, Key& other) {
  function_.channel().call(hw::extension::SwapKeys{
      .mrs = {static_cast<GdmaKey&>(one).held->mr, static_cast<GdmaKey&>(other).held->mr}});
  std::swap(one.lkey, other.lkey);
  std::swap(one.rkey, other.rkey);
}

std::unique_ptr<ControlPlane::Cq> GdmaControlPlane::create_cq(const Page& page,
                                                              const DmaMemory& ring) {
  auto cq = std::make_unique<GdmaCq>(function_, rnic_.id());
  Region region(function_, ring, ring.bytes());
  const auto created = rnic_.call(hw::CreateCq{.adapter = adapter(),
                                               .region = region.handle(),
                                               .eq = own(page).event_queue(),
                                               .doorbell_page = own(page).id()});
  region.taken_over();
  cq->held.hold({.adapter = adapter(), .cq = created.cq});
  cq->id = created.id;
  require_id_fits(created.id, hw::doorbell::Queue::kMax, hw::CreateCq::kCommand.action);
  return cq;
}

}  // namespace manaq::driver
