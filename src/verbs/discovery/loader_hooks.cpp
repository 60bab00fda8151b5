// `dlopen` and `dlvsym`, for programs that look the verbs up while they run.
#include <dlfcn.h>

#include <string_view>
#include <tuple>

#include "verbs/libc.hpp"

namespace manaq::verbs {
namespace {

constinit libc::Next<void> next_dlopen("dlopen");
constinit libc::Next<void> next_dlvsym("dlvsym");

// Later, `dlsym` would clear the program's `dlerror`.
[[gnu::constructor]] void find_loader_calls() {
  std::ignore = std::tuple(next_dlopen.get(), next_dlvsym.get());
}

bool is_replaced(std::string_view file) noexcept {
  file.remove_prefix(file.rfind('/') + 1);
  const auto is = [&](std::string_view name) {
    return file.starts_with(name) && (file.size() == name.size() || file[name.size()] == '.');
  };
  return is("libibverbs.so") || is("librdmacm.so");
}

}  // namespace

// The first three arguments of a call, as the entries below save them.
struct LoaderArguments {
  const char* file;  // `dlvsym` has a handle here
  const char* symbol;
  const char* version;
};

// Each may change the arguments, and returns the function that is to get them.
extern "C" {

// The system's two libraries are dependencies of ours, so its handle has what it leaves to them.
[[gnu::used, gnu::visibility("hidden")]] void* manaq_route_dlopen(LoaderArguments* call) noexcept {
  Dl_info self{};
  if (call->file != nullptr && is_replaced(call->file) && dladdr(&next_dlopen, &self) != 0)
    call->file = self.dli_fname;
  return next_dlopen.get();
}

// Our functions have no version, so `dlvsym` would pass over them.
[[gnu::used, gnu::visibility("hidden")]] void* manaq_route_dlvsym(LoaderArguments* call) noexcept {
  const std::string_view version = call->version != nullptr ? call->version : "";
  const bool is_of_verbs = version.starts_with("IBVERBS_") || version.starts_with("RDMACM_");
  return is_of_verbs ? reinterpret_cast<void*>(&dlsym) : next_dlvsym.get();
}

}  // extern "C"

// The loader takes RUNPATH, $ORIGIN and RTLD_NEXT from the library that its return address lies in.
// So each entry must end in a jump, which C++ cannot promise.
#if defined(__x86_64__)
__asm__(R"(
  .macro manaq_routed_call route
    endbr64
    .irp argument, %rdx, %rsi, %rdi
      push \argument
      .cfi_adjust_cfa_offset 8
    .endr
    mov %rsp, %rdi
    call \route
    .irp argument, %rdi, %rsi, %rdx
      pop \argument
      .cfi_adjust_cfa_offset -8
    .endr
    jmp *%rax
  .endm
)");
#elif defined(__aarch64__)
__asm__(R"(
  .macro manaq_routed_call route
    hint 34  // bti c
    stp x0, x1, [sp, -32]!
    .cfi_adjust_cfa_offset 32
    stp x2, x30, [sp, 16]
    .cfi_rel_offset x30, 24
    mov x0, sp
    bl \route
    mov x16, x0
    ldp x2, x30, [sp, 16]
    .cfi_restore x30
    ldp x0, x1, [sp], 32
    .cfi_adjust_cfa_offset -32
    br x16
  .endm
)");
#else
#error "the entries of dlopen and dlvsym are not written for this processor"
#endif

__asm__(R"(
  .pushsection .text
  .irp name, dlopen, dlvsym
    .globl \name
    .type \name, %function
    .p2align 4
    \name:
    .cfi_startproc
    manaq_routed_call manaq_route_\name
    .cfi_endproc
    .size \name, . - \name
  .endr
  .popsection
)");

}  // namespace manaq::verbs
