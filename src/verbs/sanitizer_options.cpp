// The sanitizers ask for these as they start. manaq-run sets the same in the environment, for a
// program whose own definitions hide ours; these serve where a test runner replaces the variables.

extern "C" const char* asan_options() noexcept __asm__("__asan_default_options");
extern "C" const char* tsan_options() noexcept __asm__("__tsan_default_options");

// The library comes before ASan's, and passes each call that it wraps on to that.
const char* asan_options() noexcept { return "verify_asan_link_order=0"; }
// The device's threads would make any `fork` one after which no thread may start.
const char* tsan_options() noexcept { return "die_after_fork=0"; }
