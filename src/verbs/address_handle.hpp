#pragma once

#include <infiniband/verbs.h>

#include "manaq/address_handle.hpp"
#include "verbs/memory.hpp"

namespace manaq::verbs {

// UCX sets bits beyond the flow label's 20, which other drivers ignore.
[[nodiscard]] inline ibv_ah_attr with_label_cut(ibv_ah_attr attributes) noexcept {
  attributes.grh.flow_label &= IB_GRH_FLOWLABEL_MASK;
  return attributes;
}

struct Ah final : ibv_ah, Object {
  Ah(Context& owner, Pd& domain, const ibv_ah_attr& attributes)
      : ibv_ah{.context = &owner.context, .pd = &domain, .handle = 0},
        domain_use(domain.use()),
        native(owner.device(), with_label_cut(attributes)) {}

  Use domain_use;
  AddressHandle native;
};

}  // namespace manaq::verbs
