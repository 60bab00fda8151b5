#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "manaq/config.hpp"
#include "softnic/server/control_fifo.hpp"
#include "softnic/server/listener.hpp"
#include "softnic/server/pci_function.hpp"
#include "softnic/server/session.hpp"

namespace manaq::softnic {

// Serves one function over vfio-user to one client at a time. One thread does it all: between
// messages, it runs the adapter.
class Server : Immovable {
 public:
  Server(const Config& config, const std::string& path);

  // Before `run`. Throws Error.
  void open_control(const std::string& path) { control_.emplace(path); }
  // Any thread may call it.
  void cause(HostAction action);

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
    bool actions = false;
    bool callers = false;
  };

  [[nodiscard]] Ready wait(std::chrono::nanoseconds limit) noexcept;
  void carry_out_actions();
  void carry_out(HostAction action) noexcept;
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
  bool is_removed_ = false;

  std::optional<ControlFifo> control_;
  std::mutex mutex_;  // for `caused_`
  std::vector<HostAction> caused_;
  EventFd has_caused_;
};

}  // namespace manaq::softnic
