#include "verbs/address_handle.hpp"

#include <span>

namespace manaq::verbs {
namespace {

constexpr const char* kCreateAh = "create an address handle";

}  // namespace

extern "C" {

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return null_on_error([&] {
    require(attr->port_num == kPort, kCreateAh, "there is only port 1");
    return Context::of(pd->context).make<Ah>(Pd::of(pd), *attr);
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
    require(port_num == kPort, kCreateAh, "there is only port 1");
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
