#pragma once

#include <chrono>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "base/service_thread.hpp"
#include "hw/messages.hpp"

namespace manaq::softnic {

class Function;

// Keeps the embedded adapter going while the program does not poll, as hardware would: peers get
// their answers, and a program that has armed a CQ can sleep. It stays out of a busy poller's way.
// While a program polls, it looks now and then whether that has stopped; otherwise it just sleeps.
class ProgressThread : Immovable {
 public:
  // How the function calls on the thread, which it outlives.
  struct Signals {
    // It wakes nobody now, since the caller may be about to answer a request.
    void watch_engines() const noexcept { first_look.start(std::chrono::milliseconds(5)); }
    void serve_soon() const noexcept { wake.signal(); }

    EventFd wake;
    TimerFd first_look;
  };

  ProgressThread(Function& function, const Signals& signals);

  // The page's thread is about to sleep.
  void take_over(hw::DoorbellPageId page) noexcept;

 private:
  void run(const EventFd& stop) noexcept;

  Function& function_;
  const Signals& signals_;
  ServiceThread thread_;
};

}  // namespace manaq::softnic
