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

// The device takes no empty region. A request of no length needs no right, so this key has none.
MemoryRegion native_region(const Mr::Terms& terms, const Limits& limits) {
  const unsigned access = native_access(terms.access, limits);
  if (terms.memory.empty()) return MemoryRegion::allocate(terms.domain->native, 1, 0);
  return {terms.domain->native, terms.memory, access,
          (terms.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : terms.iova};
}

Mr::Terms changed(Mr::Terms terms, unsigned flags, ibv_pd* pd, std::span<std::byte> memory,
                  unsigned access) {
  constexpr const char* kAction = "register memory anew";
  require(flags != 0 && (flags & ~unsigned{IBV_REREG_MR_FLAGS_SUPPORTED}) == 0, kAction,
          "a flag is unknown, or there is none");
  require((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 || access == 0, kAction,
          "it has access flags, and no IBV_REREG_MR_CHANGE_ACCESS");
  if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) {
    require(pd != nullptr && pd->context == terms.domain->context, kAction,
            "the PD is not of its context");
    terms.domain = &Pd::of(pd);
  }
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0) {
    require(memory.data() != nullptr && !memory.empty(), kAction, "the new range is empty");
    terms.memory = memory;
    terms.iova = address_of(memory.data());
  }
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) terms.access = access;
  return terms;
}

ibv_mw* alloc_window(ibv_pd* pd, ibv_mw_type type) {
  return null_on_error(
      [&] { return Context::of(pd->context, Verb::alloc_mw).make<Mw>(Pd::of(pd), type); });
}

int dealloc_window(ibv_mw* mw) {
  return number_on_error(
      [&] { Context::of(mw->context).destroy(*static_cast<Mw*>(mw), "free a window"); });
}

int bind_window(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
  ibv_send_wr request{};
  request.wr_id = bind->wr_id;
  request.opcode = IBV_WR_BIND_MW;
  request.send_flags = bind->send_flags;
  request.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
  ibv_send_wr* bad = nullptr;
  const int number = ibv_post_send(qp, &request, &bad);
  if (number == 0) mw->rkey = request.bind_mw.rkey;
  return number;
}

}  // namespace

Mr::Registration::Registration(const Context& owner, const Terms& wanted)
    : terms(wanted),
      domain_use(wanted.domain->use()),
      native(native_region(wanted, owner.device().limits())) {
  if (Pins* pins = owner.stack().pins(); pins != nullptr && !terms.memory.empty())
    pin.emplace(*pins, Range::of(terms.memory.data(), terms.memory.size()),
                (terms.access & IBV_ACCESS_LOCAL_WRITE) != 0);
}

Mr::Mr(Context& owner, const Terms& terms) : ibv_mr{} {
  context = &owner.context;
  register_as(terms);
}

void Mr::require_no_windows(const char* action) const {
  require(!registration_->native.has_windows(), action, "a window is bound to it");
}

void Mr::register_as(const Terms& terms) {
  const Context& owner = Context::unchecked(context);
  const bool keeps_keys = registration_ != nullptr && owner.device().limits().key_swaps;
  // Programs tell their peers of a new address, but not of new rights.
  require_support(registration_ == nullptr || keeps_keys || terms.memory.data() != addr ||
                      terms.memory.size() != length,
                  "register memory anew",
                  "a way to change a region's rights or PD and keep its keys");
  auto next = std::make_unique<Registration>(owner, terms);
  if (keeps_keys) next->native.swap_keys(registration_->native);
  registration_ = std::move(next);
  pd = terms.domain;
  addr = terms.memory.data();
  length = terms.memory.size();
  lkey = registration_->native.lkey();
  rkey = registration_->native.rkey();
}

Mw::Mw(Context& owner, Pd& domain, ibv_mw_type kind)
    : ibv_mw{}, domain_use(domain.use()), native(domain.native, kind) {
  context = &owner.context;
  pd = &domain;
  rkey = native.remote().rkey;
  type = kind;
}

void install_windows(ibv_context_ops& table) noexcept {
  table.alloc_mw = alloc_window;
  table.dealloc_mw = dealloc_window;
  table.bind_mw = bind_window;
}

// Parentheses around a name keep a macro of that name away.
extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return null_on_error([&] { return Context::of(context, Verb::alloc_pd).make<Pd>(); });
}

int ibv_dealloc_pd(ibv_pd* pd) {
  return number_on_error([&] { Context::of(pd->context).destroy(Pd::of(pd), "free a PD"); });
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  return null_on_error([&] {
    const std::span memory(static_cast<std::byte*>(addr), length);
    return Context::of(pd->context, Verb::reg_mr)
        .make<Mr>(Mr::Terms{&Pd::of(pd), memory, iova, access});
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
    Mr& region = own(*static_cast<Mr*>(mr));
    region.require_no_windows("register memory anew");
    region.register_as(
        changed(region.terms(), flags, pd, {static_cast<std::byte*>(addr), length}, access));
  });
  return number == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;  // which says that the old one is valid
}

int ibv_dereg_mr(ibv_mr* mr) {
  return number_on_error([&] {
    constexpr const char* kAction = "deregister memory";
    Context& owner = Context::of(mr->context, Verb::dereg_mr);
    const Mr& region = *static_cast<Mr*>(mr);
    region.require_no_windows(kAction);
    owner.destroy(region, kAction);
  });
}

}  // extern "C"
}  // namespace manaq::verbs
