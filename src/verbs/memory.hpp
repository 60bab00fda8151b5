#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <span>

#include "manaq/memory.hpp"
#include "manaq/memory_keys.hpp"
#include "verbs/context.hpp"

namespace manaq::verbs {

struct Pd final : ibv_pd, Object {
  explicit Pd(Context& owner)
      : ibv_pd{.context = &owner.context, .handle = 0}, native(owner.device()) {}
  [[nodiscard]] static Pd& of(ibv_pd* pd) noexcept { return *static_cast<Pd*>(pd); }

  ProtectionDomain native;
};

class Mr final : public ibv_mr, public Object {
 public:
  struct Terms {
    Pd* domain;
    std::span<std::byte> memory;
    std::uint64_t iova;
    unsigned access;
  };

  Mr(Context& owner, const Terms& terms);

  [[nodiscard]] const Terms& terms() const noexcept { return registration_->terms; }
  // It keeps its keys, where the device can do that. If this throws Error, it is as before.
  void register_as(const Terms& terms);
  void require_no_windows(const char* action) const;

 private:
  struct Registration {
    Registration(const Context& owner, const Terms& wanted);

    Terms terms;
    Use domain_use;
    std::optional<Pins::Pin> pin;  // outlives the device's use of the memory
    MemoryRegion native;
  };

  std::unique_ptr<Registration> registration_;
};

[[nodiscard]] inline bool is_bindable(const ibv_mw_bind_info& part) noexcept {
  return part.length <= UINT32_MAX && (part.mr != nullptr || part.length == 0);
}

// Its `rkey` is the program's to keep: a request that binds it names the new one.
struct Mw final : ibv_mw, Object {
  Mw(Context& owner, Pd& domain, ibv_mw_type kind);

  // Only the variant of a bind's key counts: the window says the rest.
  [[nodiscard]] std::uint32_t key_like(std::uint32_t wanted) const noexcept {
    constexpr std::uint32_t kVariant = 0xFF;
    return (native.remote().rkey & ~kVariant) | (wanted & kVariant);
  }

  Use domain_use;
  MemoryWindow native;
};

}  // namespace manaq::verbs
