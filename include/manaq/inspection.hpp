#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/completion_queue.hpp"
#include "manaq/config.hpp"
#include "manaq/device.hpp"
#include "manaq/queue_pair.hpp"
#include "manaq/ring_dump.hpp"

/// For finding out why something is slow or stuck. What takes a queue belongs to that queue's
/// thread, and changes nothing. What takes a device is for any thread. All may throw Error.
namespace manaq::inspect {

[[nodiscard]] Ring dump(const QueuePair& qp, WorkQueue queue, std::size_t limit);
[[nodiscard]] Ring dump(const CompletionQueue& cq, std::size_t limit);

struct Explanation {
  std::vector<std::string> findings;  ///< Sentences; at least one.
  Fields facts;
};

/// What the queue pair waits for, or what put it in ERR. The software adapter adds what only it
/// knows, and for that stops the context's share of it for some microseconds.
[[nodiscard]] Explanation explain(const QueuePair& qp);

/// The numbers of the device's queue pairs, in rising order.
[[nodiscard]] std::vector<std::uint32_t> queue_pairs(const Device& device);
/// `Device::counters`, with the driver's totals. No worker waits for this, or for the next.
[[nodiscard]] Counters counters(const Device& device);
/// The same names, for one queue pair: the driver's and, if the device keeps them, its troubles.
/// Empty if there is no such queue pair.
[[nodiscard]] Counters counters(const Device& device, std::uint32_t qp_number);

struct Neighbour {
  IpAddress address;
  std::optional<MacAddress> mac;  ///< None if it has been asked for, and has not answered.
  bool given = false;             ///< By the configuration or `Device::add_neighbour`.
};
[[nodiscard]] std::vector<Neighbour> neighbours(const Device& device);

/// An Ethernet port of a function. Each NIC of a VM is one.
struct Vport {
  MacAddress mac;  ///< For `device.mac`.
  bool has_rdma = false;
  bool in_use = false;
};
/// In the function's order. None if the kernel owns the function.
[[nodiscard]] std::vector<Vport> vports(const Device& device);

// These are for the software adapter's `full` profile: `operation_not_supported` on other devices.

/// Replaces the faults, and starts their sequence anew.
void set_faults(Device& device, const FaultConfig& faults);
/// Writes every frame to a new pcapng file. A served adapter takes only a plain name, for a file
/// in its `adapter.capture_folder`.
void start_capture(Device& device, const std::string& path);
void stop_capture(Device& device);

}  // namespace manaq::inspect
