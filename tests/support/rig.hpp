// Whole stacks, from the public API down to the wire, in one thread and on a manual clock. Nothing
// happens between calls, so a failure replays.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "manaq/manaq.hpp"
#include "support/rig_tap.hpp"

namespace manaq::softnic {
class Function;
}

namespace manaq::test {

using Time = std::chrono::nanoseconds;

inline constexpr unsigned kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

// The index of an address of a Host.
enum class Family : std::uint8_t { ipv4, ipv6 };

// Host N has 192.0.2.N, 2001:db8::N and 02:00:00:00:00:0N, and knows the hosts 1 to 3.
IpAddress address_of(unsigned host, Family family = Family::ipv4);
MacAddress mac_of(unsigned host);

// An open device. Its port is a Tap, unless `config.port.kind` is `none`.
struct Host {
  Host(unsigned host_number, const Config& config, const Time& now);

  // Lets the adapter run once, and takes no completion.
  void poll();
  // The counters that have moved since the last call, by how much.
  Counters counted();

  unsigned number;
  Tap tap;
  Device device;
  Context context{device};
  ProtectionDomain domain{device};

 private:
  CompletionQueue unused_cq_{context, 1};
  softnic::Function& function_;
  Counters seen_;
};

// A queue pair with a completion queue and memory of its own.
struct End {
  static constexpr std::size_t kDefaultBytes = 64 << 10;

  explicit End(Host& owner, const QueuePairOptions& options = {}, std::size_t bytes = kDefaultBytes)
      : End(owner, owner.context, options, bytes) {}
  End(Host& owner, const Context& context, const QueuePairOptions& options = {},
      std::size_t bytes = kDefaultBytes);

  // Polls until nothing more comes, and returns what came.
  std::vector<ibv_wc> completions();

  Host& host;
  CompletionQueue cq;
  QueuePair qp;
  MemoryRegion memory;  // with kAllAccess
};

// Connects two RC ends, with the same options at both.
void connect(End& one, End& other, const ConnectOptions& options = {},
             Family family = Family::ipv4);

// The hosts 1 and 2, and the wire between them.
struct Rig {
  // Gets each frame that a host sends, and returns those that the other is to get instead.
  using Meddler = std::function<std::vector<Frame>(const Host& sender, Frame frame)>;

  explicit Rig(const Config& config = {});

  // Polls each host once, and carries what they have sent. Returns whether there was any.
  bool step();
  // Steps, with the clock still, until the wire is quiet.
  void settle();
  // Steps, `tick` apart, until `done`. False if `limit` passes first.
  [[nodiscard]] bool run_until(const std::function<bool()>& done,
                               Time limit = std::chrono::seconds(1),
                               Time tick = std::chrono::microseconds(2));

  Time now{};
  Host a;
  Host b;
  Meddler meddler;
};

}  // namespace manaq::test
