#pragma once

#include <infiniband/verbs.h>

#include "manaq/address_handle.hpp"
#include "verbs/memory.hpp"

namespace manaq::verbs {

// A program's address, as the driver takes it.
[[nodiscard]] ibv_ah_attr native_address(const Context& context, ibv_ah_attr attributes);

struct Ah final : ibv_ah, Object {
  Ah(Context& owner, Pd& domain, const ibv_ah_attr& attributes)
      : ibv_ah{.context = &owner.context, .pd = &domain, .handle = 0},
        domain_use(domain.use()),
        native(owner.device(), attributes) {}

  Use domain_use;
  AddressHandle native;
};

}  // namespace manaq::verbs
