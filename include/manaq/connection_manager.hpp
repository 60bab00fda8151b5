#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/device.hpp"
#include "manaq/handle.hpp"
#include "manaq/time.hpp"

/// InfiniBand's connection manager with rdma_cm's addressing, for programs that own their queue
/// pairs. `Worker::connect` and `Worker::listen` do all this for theirs.
namespace manaq::cm {

class Provider;

/// A listener or a connection. No value is used twice.
enum class Id : std::uint64_t {};

/// `tcp` connects RC queue pairs; `udp` looks up a UD queue pair, with SIDR.
enum class PortSpace : std::uint16_t { tcp = 0x0106, udp = 0x0111 };

inline constexpr std::uint32_t kUdpQkey = 0x0123'4567;

/// The `min_rnr_timer` that suits an `rnr_retry_count`: 10 µs for 7, which retries for ever, and
/// otherwise Linux's 655 ms, so that the tries last as long as programs expect.
constexpr std::uint8_t min_rnr_timer_for(std::uint8_t rnr_retry_count) noexcept {
  return rnr_retry_count == 7 ? 1 : 0;
}

/// What one end tells the other. An event gives the peer's READ depths as this end needs them.
struct Offer {
  std::uint32_t qpn = 0;
  std::uint32_t qkey = kUdpQkey;         ///< Of the reply to a look-up.
  std::uint8_t responder_resources = 0;  ///< READs in flight towards this end.
  std::uint8_t initiator_depth = 0;      ///< READs in flight from this end.
  std::uint8_t retry_count = 7;          ///< The request's holds for both ends.
  std::uint8_t rnr_retry_count = 7;      ///< For the other end's sends.
  ibv_ece ece = {};
  /// Up to 56 bytes in a request and 196 in a reply; 180 and 136 in a look-up. The wire has no
  /// length, so the peer always gets that many, filled up with zeros.
  std::vector<std::byte> private_data = {};
};

/// Which clients a listener on 0.0.0.0 or :: takes: all, or those of its address's IP version.
enum class IpVersions : std::uint8_t { both, own };

/// Addresses of the host, such as 127.0.0.1, by which two of its programs know a connection's ends.
struct Aliases {
  friend bool operator==(const Aliases&, const Aliases&) = default;

  IpAddress local;
  IpAddress peer;
};

/// The way that a request asks for.
struct Path {
  Endpoint peer;
  Endpoint local = {};  ///< By default the first address of the peer's family, and a free port.
  PortSpace space = PortSpace::tcp;
  std::optional<ibv_mtu> mtu = {};  ///< By default the largest that both ends and the path have.
  std::uint8_t ack_timeout = 14;    ///< 4.096 µs × 2^this at both ends, or what hardware needs.
  std::uint8_t traffic_class = 0;
  std::uint16_t pkey_index = 0;
  /// For the peer's event. They reach only a peer on this host, and none through the kernel.
  std::optional<Aliases> aliases = {};
};

/// The reasons of a rejection that manaq gives or acts on. A peer may give others.
enum class Reason : std::uint16_t {
  none = 0,
  no_resources = 3,
  timeout = 4,
  no_listener = 8,
  bad_transport = 9,
  stale_connection = 10,
  bad_gid = 12,
  bad_mtu = 26,
  consumer = 28,
  option_unsupported = 35,
};

struct Event {
  enum class Type : std::uint8_t {
    request,       ///< A new `id`, on `listener`: accept it or reject it.
    reply,         ///< The peer accepts: connect the queue pair, then `establish`, or reject.
    established,   ///< The accepting end's; and the result of a look-up, or of `resolve`.
    rejected,      ///< With `reason`, and the peer's private data.
    no_route,      ///< The peer's MAC address cannot be found, or its process has ended.
    timed_out,     ///< The peer does not answer.
    disconnected,  ///< By either end, or by the end of the peer's process. Move the QP to ERR.
    failed,        ///< The device is lost.
  };

  Type type = {};
  Id id = {};
  Id listener = {};
  Endpoint local = {};
  Endpoint peer = {};
  Offer offer = {};  ///< The peer's.
  /// Of a rejection. With `no_route`, what Linux would have said for a peer's process that ended.
  Reason reason = Reason::none;
  std::string cause = {};               ///< Of a failure, in words.
  std::optional<Aliases> aliases = {};  ///< Of a request that has some, as this end sees them.
};

struct Options {
  /// How long an answer may take, as 4.096 µs × 2^this, and how often a message is sent again.
  std::uint8_t response_timeout = 18;
  std::uint8_t retries = 7;
};

/// It owns the device's GSI queue pair, or speaks through the kernel's rdma_cm, and belongs to its
/// context's thread. No call waits for the
/// network. A bad argument, or an `Id` in the wrong state, throws Error and changes nothing; but a
/// call that a peer's message has overtaken does nothing, and the event tells why.
class Manager : public detail::Handle<Provider> {
 public:
  Manager(const Device& device, const Context& context, const Options& options = {});
  using Handle::Handle;

  /// Port 0 picks a free one. While `backlog` requests are undecided, more are dropped, and their
  /// senders try again. On the local link, a device with automatic addresses cannot have a port on
  /// which another process listens.
  [[nodiscard]] Id listen(const Endpoint& local, PortSpace space = PortSpace::tcp,
                          std::uint32_t backlog = 1024);
  /// With `IpVersions::own`, 0.0.0.0 and :: can each have a listener on one port.
  [[nodiscard]] Id listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                          IpVersions versions);
  /// Only finds the way from one of the device's addresses to a peer, and ends in `established` or
  /// `no_route`. `connect` does that too.
  [[nodiscard]] Id resolve(const IpAddress& local, const IpAddress& peer);
  /// A loopback address leads to `find_listener`'s answer, or else to this device.
  [[nodiscard]] Id connect(const Path& path, const Offer& offer);
  /// Who listens on that port: this device, or else a process of the local link. The address is of
  /// the same IP version as `where`'s.
  [[nodiscard]] std::optional<IpAddress> find_listener(const Endpoint& where,
                                                       PortSpace space = PortSpace::tcp) const;

  /// For `QueuePair::connect`, once the request or the reply has come. Before it accepts, that end
  /// may lower the two READ depths, here and in its offer. `min_rnr_timer` suits the lower
  /// `rnr_retry_count` of the offers made so far.
  [[nodiscard]] ibv_qp_attr attributes(Id id) const;
  [[nodiscard]] Endpoint local(Id id) const;

  void accept(Id id, const Offer& offer);
  /// Up to 148 bytes, or 136 for a look-up.
  void reject(Id id, const std::vector<std::byte>& private_data = {},
              Reason reason = Reason::consumer);
  /// After a reply, tells the peer. After accepting, says that data has come before the peer's
  /// word.
  void establish(Id id);
  void disconnect(Id id);
  /// Ends it in whatever way its state asks for. No further event names it. Every `Id` needs this,
  /// also after a rejection or a failure.
  void release(Id id) noexcept;

  /// Receives, runs the timers, and returns the oldest event. A timer counts from the first `now`
  /// after the call that starts it.
  [[nodiscard]] std::optional<Event> poll(Instant now);
  /// Has the context woken by the next message, and says when to poll at the latest.
  [[nodiscard]] std::optional<Instant> arm() noexcept;
  /// Whether a message still waits to be sent, or for its answer. Poll on before ending a program.
  [[nodiscard]] bool busy() const noexcept;
  /// Whether a message that has been sent, as by `reject`, has yet to leave the process.
  [[nodiscard]] bool sending() const noexcept;

  /// Messages, retries, drops and live objects; docs/cm.md lists them.
  [[nodiscard]] Counters counters() const;
};

}  // namespace manaq::cm
