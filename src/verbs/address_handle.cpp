#include "verbs/address_handle.hpp"

#include <span>
#include <vector>

#include "base/addresses.hpp"
#include "base/fail.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateAh = "create an address handle";

}  // namespace

ibv_ah_attr native_address(const Context& context, ibv_ah_attr attributes) {
  attributes.grh.flow_label &= IB_GRH_FLOWLABEL_MASK;  // UCX sets more, which other drivers ignore
  attributes.grh.hop_limit = kHopLimit;  // Linux takes the route's too, so programs pass anything
  if (attributes.is_global == 0 && context.stack().lid() != 0 && attributes.dlid >= 1 &&
      attributes.dlid <= kMostLocalProcesses) {
    const std::vector addresses = local_addresses(static_cast<std::uint8_t>(attributes.dlid));
    attributes.is_global = 1;
    attributes.grh = {.dgid = addresses.front().gid(),
                      .flow_label = 0,
                      .sgid_index = 0,
                      .hop_limit = kHopLimit,
                      .traffic_class = 0};
  }
  if (attributes.is_global == 0) {
    fail_invalid({.action = fmt::format("reach LID {}", attributes.dlid),
                  .cause = "RoCE names a peer by its GID",
                  .remedy = "give the program a GID index, often with `-g 0` or `-x 0`"});
  }
  return attributes;
}

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return null_on_error([&] {
    require_port(attr->port_num, kCreateAh);
    Context& context = Context::of(pd->context, Verb::create_ah);
    const ibv_ah_attr address = native_address(context, *attr);
    Ah* made = context.make<Ah>(Pd::of(pd), address);
    context.note_peer(IpAddress::from_gid(address.grh.dgid));
    return made;
  });
}

int ibv_destroy_ah(ibv_ah* ah) {
  return number_on_error([&] {
    Context::of(ah->context).destroy(*static_cast<Ah*>(ah), "destroy an address handle");
  });
}

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  return minus_one_on_error([&] {
    require_port(port_num, kCreateAh);
    require((wc->wc_flags & IBV_WC_GRH) != 0, kCreateAh, "the completion is not a datagram's");
    *ah_attr = AddressHandle::way_to_sender(Context::of(context).device(),
                                            std::as_bytes(std::span<ibv_grh, 1>(grh, 1)));
  });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, std::uint8_t port_num) {
  ibv_ah_attr attributes{};
  if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attributes) != 0) return nullptr;
  return ibv_create_ah(pd, &attributes);
}

}  // extern "C"
}  // namespace manaq::verbs
