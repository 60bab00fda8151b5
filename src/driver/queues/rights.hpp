#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "hw/extensions.hpp"
#include "hw/gdma_commands.hpp"

namespace manaq::queues {

// The device's word for a set of `ibv_access_flags`.
constexpr std::uint32_t rights_of(unsigned access) noexcept {
  const auto right = [&](unsigned flag, hw::Right value) {
    return (access & flag) != 0 ? unsigned{value} : 0U;
  };
  return hw::local_read | right(IBV_ACCESS_LOCAL_WRITE, hw::local_write) |
         right(IBV_ACCESS_REMOTE_READ, hw::remote_read) |
         right(IBV_ACCESS_REMOTE_WRITE, hw::remote_write) |
         right(IBV_ACCESS_REMOTE_ATOMIC, hw::remote_atomic) |
         right(IBV_ACCESS_MW_BIND, hw::bind_windows);
}

constexpr std::uint32_t window_rights_of(unsigned access) noexcept {
  return rights_of(access) |
         ((access & IBV_ACCESS_ZERO_BASED) != 0 ? hw::extension::kZeroBased : 0);
}

}  // namespace manaq::queues
