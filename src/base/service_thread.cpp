#include "base/service_thread.hpp"

#include <pthread.h>

#include "base/fail.hpp"
#include "base/signals_blocked.hpp"
#include "manaq/shortage.hpp"

namespace manaq {

ServiceThread::ServiceThread(const char* name, std::function<void(const EventFd&)> body) {
  const SignalsBlocked blocked;
  try {
    thread_ = std::thread([this, run = std::move(body)] {
      if (wrapper == nullptr) return run(stop_);
      wrapper([&] { run(stop_); });
    });
  } catch (const std::system_error& error) {
    throw Error(std::errc::resource_unavailable_try_again,
                {.action = fmt::format("start the thread {}", name),
                 .cause = error.what(),
                 .remedy = remedy_for_thread()});
  }
  pthread_setname_np(thread_.native_handle(), name);
}

ServiceThread::~ServiceThread() {
  stop_.signal();
  thread_.join();
}

}  // namespace manaq
