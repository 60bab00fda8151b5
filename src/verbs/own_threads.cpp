#include "verbs/own_threads.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <memory>
#include <new>
#include <string_view>
#include <thread>
#include <tuple>

#include "base/service_thread.hpp"
#include "verbs/libc.hpp"
#include "verbs/sanitizers.hpp"

namespace manaq::verbs {
namespace {

// The block that glibc has allocated for this thread's table of TLS. Its own pointer is to the
// second entry, so valgrind would call the block possibly lost.
const void* tls_table() noexcept {
#if defined(__x86_64__)
  constexpr std::size_t kWordOfTable = 1;
#else
  constexpr std::size_t kWordOfTable = 0;
#endif
  constexpr std::size_t kEntryBytes = 2 * sizeof(void*);
  return static_cast<const std::byte* const*>(__builtin_thread_pointer())[kWordOfTable] -
         kEntryBytes;
}

// Keeps a thread's blocks reachable from static memory, since a forked child does not have the
// thread's stack.
struct Place {
  std::atomic<const void*> thread = nullptr;
  std::atomic<pid_t> id = 0;  // until it runs
};
constinit std::array<Place, 64> places;

// One that finds no place runs all the same.
class OwnThread : Immovable {
 public:
  OwnThread(void* (*body)(void*), void* argument) noexcept : body_(body), argument_(argument) {
    for (Place& place : places) {
      if (const void* none = nullptr; !place.thread.compare_exchange_strong(none, this)) continue;
      place_ = &place;
      break;
    }
  }
  ~OwnThread() {
    if (place_ == nullptr) return;
    place_->id = 0;
    place_->thread = nullptr;
  }

  static void* run(void* self) {
    const InLibrary for_life;
    const std::unique_ptr<OwnThread> thread(static_cast<OwnThread*>(self));
    thread->tls_table_ = tls_table();
    if (thread->place_ != nullptr) thread->place_->id = gettid();
    return thread->body_(thread->argument_);
  }

 private:
  void* (*body_)(void*);
  void* argument_;
  Place* place_ = nullptr;
  const void* volatile tls_table_ = nullptr;
};

// It allocates nothing, since `fork` may be called in a signal handler.
bool is_busy(const Place& place) noexcept {
  const pid_t id = place.id;
  if (id == 0) return place.thread != nullptr;
  std::array<char, 64> text{};
  fmt::format_to(text.data(), "/proc/self/task/{}/stat", id);
  const Descriptor file(::open(text.data(), O_RDONLY | O_CLOEXEC));
  const ssize_t bytes = read(file.get(), text.data(), text.size());
  const std::string_view status(text.data(), std::max<ssize_t>(bytes, 0));
  return !status.empty() && status.find(") S ") == std::string_view::npos;
}

// g++ 12's ASan does not hold its allocator's locks across `fork`, so the child hangs if one of our
// threads has one just then. They allocate mostly as they start, and soon after they sleep.
void await_sleep() noexcept {
  using namespace std::chrono;
  const Uncancellable uncancellable;
  const auto limit = steady_clock::now() + 1s;
  while (std::ranges::any_of(places, is_busy) && steady_clock::now() < limit)
    std::this_thread::sleep_for(100us);
}

[[gnu::constructor]] void find_asan() {
  if (start_asan != nullptr) pthread_atfork(await_sleep, nullptr, nullptr);
}

// glibc gives a forked child's threads the stacks, and so the ids, of those that it has lost, and
// g++ 12's ThreadSanitizer ends a program that has an id twice. A stack of ours is never reused.
int start_on_new_stack(pthread_t* thread, OwnThread* own) noexcept {
  constexpr std::size_t kStackBytes = 8 << 20;
  std::byte* stack = libc::map_anonymous(kStackBytes);
  if (stack == nullptr) return EAGAIN;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack, kStackBytes);
  const int error = libc::pthread_create(thread, &attributes, &OwnThread::run, own);
  pthread_attr_destroy(&attributes);
  return error;
}

constinit bool tsan_comes_first = false;

[[gnu::constructor]] void find_tsan() {
  Dl_info first{};
  Dl_info self{};
  tsan_comes_first = tsan::checks_the_program() &&
                     dladdr(dlsym(RTLD_DEFAULT, "pthread_create"), &first) != 0 &&
                     dladdr(&tsan_comes_first, &self) != 0 && first.dli_fbase != self.dli_fbase;
  if (!tsan_comes_first) return;
  ServiceThread::wrapper = [](const std::function<void()>& body) {
    const InLibrary for_life;
    body();
  };
}

}  // namespace

bool threads_start_in_tsan() noexcept { return tsan_comes_first; }

int start_own_thread(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                     void* argument) noexcept {
  std::unique_ptr<OwnThread> own(new (std::nothrow) OwnThread(body, argument));
  if (!own) return EAGAIN;
  const int error = tsan::checks_the_program() && attributes == nullptr
                        ? start_on_new_stack(thread, own.get())
                        : libc::pthread_create(thread, attributes, &OwnThread::run, own.get());
  if (error == 0) std::ignore = own.release();
  return error;
}

}  // namespace manaq::verbs
