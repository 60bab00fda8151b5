#include "verbs/memory.hpp"

#include "base/bytes.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kRegister = "register memory";

// Middleware asks for every right. One that no request on this device could use is left out.
unsigned native_access(unsigned access, const Limits& limits) {
  require((access & IBV_ACCESS_REMOTE_ATOMIC) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0,
          kRegister, "IBV_ACCESS_REMOTE_ATOMIC needs IBV_ACCESS_LOCAL_WRITE");
  if (!limits.atomics) access &= ~IBV_ACCESS_REMOTE_ATOMIC;
  if (limits.max_mw == 0) access &= ~IBV_ACCESS_MW_BIND;
  return access & ~(IBV_ACCESS_HUGETLB | IBV_ACCESS_ZERO_BASED);
}

std::span<std::byte> memory_at(void* address, std::size_t length) noexcept {
  return {static_cast<std::byte*>(address), length};
}

}  // namespace

Mr::Mr(Context& owner, const Registration& wanted) : ibv_mr{} {
  context = &owner.context;
  register_as(wanted);
}

void Mr::register_as(const Registration& wanted) {
  const Limits& limits = Context::of(context).device().limits();
  const std::uint64_t iova = (wanted.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : wanted.iova;
  require_support(iova == address_of(wanted.memory.data()), kRegister, "iova");
  native_ =
      MemoryRegion(wanted.domain->native, wanted.memory, native_access(wanted.access, limits));
  registration_ = wanted;
  domain_use_ = wanted.domain->use();
  pd = wanted.domain;
  addr = wanted.memory.data();
  length = wanted.memory.size();
  lkey = native_->lkey();
  rkey = native_->rkey();
}

void install_memory(verbs_context&, const Limits&) noexcept {}

// Parentheses around a name keep a macro of that name away.
extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return null_on_error([&] { return Context::of(context).make<Pd>(); });
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return number_on_error([&] { Context::of(pd->context).destroy(Pd::of(pd), "free a PD"); });
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  return null_on_error([&] {
    return Context::of(pd->context)
        .make<Mr>(Registration{&Pd::of(pd), memory_at(addr, length), iova, access});
  });
}

ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, address_of(static_cast<std::byte*>(addr)), access);
}

int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, std::size_t length, int access) {
  const int number = number_on_error([&] {
    require((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0, kRegister, "the flags are not known");
    Mr::of(mr).require_unused(kRegister);
    Registration wanted = Mr::of(mr).registration();
    if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) wanted.access = access;
    if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) {
      require(pd != nullptr && pd->context == mr->context, kRegister,
              "the PD is not of its context");
      wanted.domain = &Pd::of(pd);
    }
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
      wanted.memory = memory_at(addr, length);
      wanted.iova = address_of(static_cast<std::byte*>(addr));
    }
    Mr::of(mr).register_as(wanted);
  });
  return number == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;
}

int ibv_dereg_mr(ibv_mr* mr) {
  return number_on_error(
      [&] { Context::of(mr->context).destroy(Mr::of(mr), "deregister memory"); });
}

}  // extern "C"
}  // namespace manaq::verbs
