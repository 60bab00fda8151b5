// What stands behind the opaque structs of manaq.h.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/epoll.hpp"
#include "capi/cm_thread.hpp"
#include "manaq/manaq.h"
#include "manaq/queue_pair.hpp"
#include "manaq/shared_receive_queue.hpp"

namespace manaq::capi {

class SharedDevice : Immovable {
 public:
  explicit SharedDevice(const Config& config) : device(config) {}

  // Starts it, for the first listener or connection. Throws Error.
  [[nodiscard]] CmThread& cm_thread();
  // The device's and, once that runs, the connection manager's.
  [[nodiscard]] Counters counters();

  Device device;

 private:
  std::mutex starting_;
  std::optional<CmThread> cm_thread_;
};

struct SharedContext : Immovable {
  explicit SharedContext(std::shared_ptr<SharedDevice> owner);

  std::shared_ptr<SharedDevice> shared_device;
  Context context;
  CmEvents events;
  Epoll wakeups;  // of both
  // An event whose id is not here has been overtaken, and is dropped.
  std::unordered_map<cm::Id, std::variant<manaq_qp*, manaq_listener*>> owners;
};

// From `manaq_connect` or `manaq_accept` until its MANAQ_CM_CLOSED.
struct CmConnection {
  cm::Id id;
  void* user;
  unsigned access;
  Endpoint local;
  Endpoint peer;
  bool is_established = false;
  bool is_released = false;  // by `manaq_disconnect`, whose event is on its way
};

// Tells the peer. The queue pair gets no further event.
void end_connection(manaq_qp& qp) noexcept;

}  // namespace manaq::capi

struct manaq_config {
  manaq::Config config;
};

struct manaq_device {
  std::shared_ptr<manaq::capi::SharedDevice> shared;
  manaq_limits limits;
  std::vector<std::string> addresses;
};

struct manaq_context {
  std::shared_ptr<manaq::capi::SharedContext> shared;
};

struct manaq_pd {
  manaq::ProtectionDomain domain;
};

// In each of the queues, what posts and polls stands first: a call then has no offset to add.
struct manaq_cq {
  manaq::CompletionQueue queue;
  std::shared_ptr<manaq::capi::SharedContext> context;
};

struct manaq_srq {
  manaq::SharedReceiveQueue queue;
};

struct manaq_qp {
  manaq::QueuePair queues;
  std::shared_ptr<manaq::capi::SharedContext> context;
  manaq_srq* srq;
  std::optional<manaq::capi::CmConnection> connection = {};
};
