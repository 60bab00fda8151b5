#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <system_error>

#include "base/process_descriptor.hpp"
#include "driver/uverbs/system.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

// /dev/infiniband/rdma_cm: the commands of Linux's ucma.c, none of which waits for the network. The
// kernel never touches our queue pairs; it only carries their numbers.
class CmFile {
 public:
  // The kernel's number for an id. Its events carry our `Id` too.
  enum class Handle : std::uint32_t {};
  // A call returns what the kernel has refused it with.
  using Refusal = std::optional<std::errc>;

  // Linux: enum rdma_cm_event_type.
  enum class EventType : std::uint32_t {
    address_resolved,
    address_error,
    route_resolved,
    route_error,
    request,
    reply,
    connect_error,
    unreachable,
    rejected,
    established,
    disconnected,
    device_removal,
  };
  struct Event {
    EventType type;
    Id id;          // with a request, the listener's
    Handle handle;  // with a request, a new one
    std::int32_t status;
    Offer offer;
  };
  struct Ends {
    std::uint64_t node_guid;
    std::uint8_t port;
    Endpoint local;
    Endpoint peer;
  };

  // `interface` is the index that a link-local address needs. Throws Error.
  CmFile(driver::uverbs::System& system, unsigned interface);

  // Readable while an event waits.
  [[nodiscard]] int fd() const noexcept { return file_.get(); }
  [[nodiscard]] std::optional<Event> next_event() const;

  // Throws Error.
  [[nodiscard]] Handle create(Id id, const std::string& action) const;
  void destroy(Handle handle) const noexcept;

  [[nodiscard]] Refusal bind(Handle handle, const Endpoint& local) const noexcept;
  [[nodiscard]] Refusal set_ip_versions(Handle handle, IpVersions versions) const noexcept;
  [[nodiscard]] Refusal set_traffic_class(Handle handle, std::uint8_t value) const noexcept;
  [[nodiscard]] Refusal set_ack_timeout(Handle handle, std::uint8_t value) const noexcept;
  [[nodiscard]] Refusal listen(Handle handle, std::uint32_t backlog) const noexcept;
  [[nodiscard]] Refusal resolve_address(Handle handle, const Endpoint& local, const Endpoint& peer,
                                        std::uint32_t milliseconds) const noexcept;
  [[nodiscard]] Refusal resolve_route(Handle handle, std::uint32_t milliseconds) const noexcept;
  [[nodiscard]] Refusal connect(Handle handle, const Offer& offer) const noexcept;
  [[nodiscard]] Refusal accept(Handle handle, Id id, const Offer& offer) const noexcept;
  // Sends the RTU.
  [[nodiscard]] Refusal confirm(Handle handle) const noexcept;
  // Says that data has come before the RTU. These three fail only if the connection has moved on.
  void notify(Handle handle) const noexcept;
  void reject(Handle handle, std::span<const std::byte> data, Reason reason) const noexcept;
  void disconnect(Handle handle) const noexcept;

  [[nodiscard]] std::optional<Ends> ends(Handle handle) const noexcept;
  // What the handshake has settled: the path's MTU and labels, the PSNs and the ACK time-out. None
  // if the peer has given up, or has named an MTU that does not exist.
  [[nodiscard]] std::optional<ibv_qp_attr> attributes(Handle handle) const noexcept;

 private:
  template <class Request>
  [[nodiscard]] Refusal send(std::uint32_t code, const Request& request,
                             std::size_t response_bytes = 0) const noexcept;
  template <class Value>
  [[nodiscard]] Refusal set_option(Handle handle, std::uint32_t option, Value value) const noexcept;

  driver::uverbs::System& system_;
  unsigned interface_;
  ProcessDescriptor file_;  // or a child would keep the ports
};

}  // namespace manaq::cm
