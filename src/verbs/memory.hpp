#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <span>

#include "manaq/memory.hpp"
#include "verbs/context.hpp"

namespace manaq::verbs {

struct Pd final : ibv_pd, Object {
  explicit Pd(Context& owner)
      : ibv_pd{.context = &owner.context, .handle = 0}, native(owner.device()) {}
  [[nodiscard]] static Pd& of(ibv_pd* pd) noexcept { return *static_cast<Pd*>(pd); }

  ProtectionDomain native;
};

struct Registration {
  Pd* domain;
  std::span<std::byte> memory;
  std::uint64_t iova;
  unsigned access;
};

class Mr final : public ibv_mr, public Object {
 public:
  Mr(Context& owner, const Registration& wanted);
  [[nodiscard]] static Mr& of(ibv_mr* mr) noexcept { return *static_cast<Mr*>(mr); }

  [[nodiscard]] const Registration& registration() const noexcept { return registration_; }
  // Gives it new keys. If this throws, the old ones still hold.
  void register_as(const Registration& wanted);

 private:
  Registration registration_{};
  Use domain_use_;
  std::optional<MemoryRegion> native_;
};

}  // namespace manaq::verbs
