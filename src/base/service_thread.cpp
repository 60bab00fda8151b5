#include "base/service_thread.hpp"

#include <pthread.h>

#include <csignal>

#include "base/fail.hpp"

namespace manaq {
namespace {

// A new thread starts with the mask of the one that makes it.
class SignalsBlocked : Pinned {
 public:
  SignalsBlocked() noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace

ServiceThread::ServiceThread(const char* name, std::function<void(const EventFd&)> body) {
  const SignalsBlocked blocked;
  try {
    thread_ = std::thread(std::move(body), std::cref(stop_));
  } catch (const std::system_error& error) {
    throw Error(std::errc::resource_unavailable_try_again,
                {.action = fmt::format("start the thread {}", name),
                 .cause = error.what(),
                 .remedy = "raise the limit with `ulimit -u`"});
  }
  pthread_setname_np(thread_.native_handle(), name);
}

ServiceThread::~ServiceThread() {
  stop_.signal();
  thread_.join();
}

}  // namespace manaq
