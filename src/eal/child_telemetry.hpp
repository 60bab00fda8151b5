#pragma once

#include <list>

#include "base/process_descriptor.hpp"
#include "base/service_thread.hpp"
#include "eal/questions.hpp"

namespace manaq::eal {

// Answers manaq's questions in DPDK's telemetry protocol, for a forked child. That has none of
// DPDK's threads, and cannot start the EAL again.
class ChildTelemetry : Immovable {
 public:
  // The socket is bound, and does not block. Throws Error.
  explicit ChildTelemetry(ProcessDescriptor socket);

 private:
  struct Client {
    ProcessDescriptor socket;
    Conversation conversation = {};
  };

  void run(const EventFd& stop);
  void accept_client();
  // Returns whether the client stays.
  [[nodiscard]] static bool serve(Client& client);

  ProcessDescriptor listener_;
  std::list<Client> clients_;
  ServiceThread thread_;
};

}  // namespace manaq::eal
