#pragma once

#include <memory>
#include <string>

#include "manaq/config.hpp"
#include "manaq/host_action.hpp"

namespace manaq {

namespace eal {
class Telemetry;
}
namespace softnic {
class Server;
}

/// Serves the software adapter over vfio-user, to one client at a time: a program that opens the
/// device "vfio-user:SOCKET", or a virtual machine.
///
/// To survive a client that truncates the memory it has shared, it handles SIGBUS from the first
/// client on. A SIGBUS with another cause goes to the handler that was there before.
class AdapterServer {
 public:
  /// Starts the adapter and listens on a new socket file, which only this user can use. It replaces
  /// the socket of a server that has died. Throws Error.
  AdapterServer(const Config& config, const std::string& socket_path);
  AdapterServer(const AdapterServer&) = delete;
  AdapterServer& operator=(const AdapterServer&) = delete;
  /// Removes its files. `run` must have returned.
  ~AdapterServer();

  /// Creates a FIFO, which only this user can use. `run` reads the name of a `HostAction` from each
  /// line of it, and causes that. Call it before `run`. Throws Error.
  void open_control(const std::string& fifo_path);
  /// Has `run` carry this out: in order, and before it answers a client that connects later. Any
  /// thread may call it.
  void cause(HostAction action);

  /// Runs the adapter and serves clients on the calling thread, until `stop`.
  void run();
  /// Makes `run` return, now and whenever it is called again. Any thread may call it, and so may a
  /// signal handler.
  void stop() noexcept;

 private:
  std::unique_ptr<softnic::Server> server_;
  std::unique_ptr<eal::Telemetry> telemetry_;
};

}  // namespace manaq
