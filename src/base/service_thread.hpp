#pragma once

#include <functional>
#include <thread>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"

namespace manaq {

// A background thread that takes none of the program's signals. Its body must return once `stop`
// is readable; the destructor makes it so, and joins.
class ServiceThread : Immovable {
 public:
  ServiceThread(const char* name, std::function<void(const EventFd& stop)> body);
  ~ServiceThread();

  // If it is set before any starts, each thread has this call its body.
  static inline void (*wrapper)(const std::function<void()>& body) = nullptr;

 private:
  EventFd stop_;
  std::thread thread_;
};

}  // namespace manaq
