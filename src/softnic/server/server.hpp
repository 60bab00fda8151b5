#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "manaq/config.hpp"
#include "softnic/server/listener.hpp"
#include "softnic/server/pci_function.hpp"
#include "softnic/server/session.hpp"

namespace manaq::softnic {

// Serves one function over vfio-user to one client at a time. One thread does it all: between
// messages, it runs the adapter.
class Server : Immovable {
 public:
  Server(const Config& config, const std::string& path);

  void run();
  // Safe in a signal handler.
  void stop() const noexcept { stop_.signal(); }
  // Any thread may ask.
  void add_stats_to(Stats& total) { pci_.function().add_stats_to(total); }

 private:
  // Which descriptors have something.
  struct Ready {
    bool stop = false;
    bool port = false;
    bool callers = false;
  };

  [[nodiscard]] Ready wait(std::chrono::nanoseconds limit) noexcept;
  void serve_session() noexcept;
  void serve_callers() noexcept;
  [[nodiscard]] bool answer(vfio_user::Connection& caller) noexcept;

  std::chrono::milliseconds timeout_;
  EventFd stop_;
  Listener listener_;
  std::chrono::steady_clock::time_point listen_from_;
  PciFunction pci_;
  std::list<vfio_user::Connection> callers_;  // they have not said a word, and so hold nothing
  std::optional<Session> session_;
};

}  // namespace manaq::softnic
