#include "manaq/inspection.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "api/explanation.hpp"
#include "base/fail.hpp"
#include "driver/gdma/control_plane.hpp"
#include "driver/objects/queue_pair.hpp"
#include "driver/queues/inspector.hpp"
#include "hw/extensions.hpp"

namespace manaq::inspect {
namespace {

namespace extension = hw::extension;

void add_driver_counters(Counters& counters, const QueuePairCounters& driver) {
  counters.insert({{"sends", driver.sends},
                   {"send_doorbells", driver.send_doorbells},
                   {"read_doorbells", driver.read_doorbells},
                   {"receives", driver.receives},
                   {"receive_doorbells", driver.receive_doorbells}});
}

// An old kernel shows none of the device's counters.
void add_retransmits(Counters& counters) {
  if (!counters.contains("requester_timeouts")) return;
  counters["retransmits"] = counters["requester_timeouts"] + counters["requester_sequence_naks"] +
                            counters["requester_rnr_naks"] + counters["requester_implicit_naks"];
}

const driver::Registration& require_switches(const driver::Device& device,
                                             const std::string& action) {
  if (const driver::Registration* rnic = driver::debug_commands(device)) return *rnic;
  throw Error(std::errc::operation_not_supported,
              {.action = action,
               .cause = "only the software adapter's `full` profile can be told to while it runs",
               .remedy = "with another profile, set adapter.pcap or [faults] before it starts"});
}

void switch_capture(driver::Device& device, const std::string& action, const std::string& path) {
  const driver::Registration& rnic = require_switches(device, action);
  extension::SetCapture request;
  std::ranges::copy(path, request.path.begin());
  const auto error = static_cast<int>(rnic.call(request).error);
  if (error == 0) return device.wire_switches().note_capture(path);
  Error::Text text{.action = action, .cause = std::generic_category().message(error)};
  if (error == EBUSY) text = {action, "a capture is running", "stop that one first"};
  if (error == ESRCH) text = {action, "none is running"};
  if (error == EPERM) {
    text = {action, "a served adapter keeps its machine's files to itself",
            "give manaq-softnic an adapter.capture_folder and no adapter.pcap, and name a file "
            "with no folder"};
  }
  throw Error(std::errc{error}, text);
}

}  // namespace

Ring dump(const QueuePair& qp, WorkQueue queue, std::size_t limit) {
  if (const auto copy = queues::Inspector::copy(object_of(qp)->queues(), queue, limit))
    return copy->decoded();
  api::refuse_missing_queue(qp.number(), queue);
}

Ring dump(const CompletionQueue& cq, std::size_t limit) {
  return queues::Inspector::copy(object_of(cq)->queue(), limit).decoded();
}

std::vector<std::uint32_t> queue_pairs(const Device& device) {
  return driver_of(device)->qp_registry().numbers();
}

Counters counters(const Device& device) {
  Counters all = device.counters();
  add_retransmits(all);
  add_driver_counters(all, driver_of(device)->qp_registry().total());
  return all;
}

Counters counters(const Device& device, std::uint32_t qp_number) {
  const std::shared_ptr<driver::Device> driver = driver_of(device);
  const std::optional<QueuePairCounters> posted = driver->qp_registry().counters_of(qp_number);
  Counters all;
  if (!posted) return all;
  add_driver_counters(all, *posted);
  const driver::Registration* rnic = debug_commands(*driver);
  if (rnic == nullptr) return all;
  const auto kept = rnic->call(extension::QueryQpCounters{.qp_number = qp_number});
  if (kept.exists == 0) return {};
  for (std::size_t i = 0; i < kept.counters.size(); ++i)
    all.emplace(hw::kCounterNames.at(i), kept.counters.at(i));
  for (std::size_t i = 0; i < kept.drops.size(); ++i)
    all.emplace(fmt::format("drop_{}", extension::kDropNames.at(i)), kept.drops.at(i));
  add_retransmits(all);
  return all;
}

std::vector<Neighbour> neighbours(const Device& device) {
  const std::shared_ptr<driver::Device> driver = driver_of(device);
  const driver::Routing& routing = driver->routing();
  const std::map<IpAddress, MacAddress> given = routing.given_neighbours();
  std::vector<Neighbour> all;
  all.reserve(given.size());
  for (const auto& [address, mac] : given) all.push_back({address, mac, true});
  if (driver::Resolver* resolver = routing.resolver()) {
    for (const auto& [address, mac] : resolver->neighbours()) {
      if (!given.contains(address)) all.push_back({address, mac, false});
    }
  }
  std::ranges::sort(all, {}, &Neighbour::address);
  return all;
}

std::vector<Vport> vports(const Device& device) {
  std::vector<Vport> all;
  const std::shared_ptr<driver::Device> driver = driver_of(device);
  const auto* gdma = dynamic_cast<const driver::GdmaControlPlane*>(&driver->control());
  if (gdma == nullptr) return all;
  for (const MacAddress& mac : gdma->ethernet().vport_macs()) {
    all.push_back({.mac = mac,
                   .has_rdma = gdma->has_rdma_on(all.size()),
                   .in_use = all.size() == gdma->ethernet().vport_index()});
  }
  return all;
}

void set_faults(Device& device, const FaultConfig& faults) {
  const std::string action(extension::SetFaults::kCommand.action);
  const std::shared_ptr<driver::Device> driver = driver_of(device);
  const driver::Registration& rnic = require_switches(*driver, action);
  const auto bits = [&](double probability) {
    if (probability >= 0 && probability <= 1) return std::bit_cast<std::uint64_t>(probability);
    fail_invalid({.action = action, .cause = fmt::format("{} is not from 0 to 1", probability)});
  };
  rnic.call(extension::SetFaults{.loss = bits(faults.loss),
                                 .reorder = bits(faults.reorder),
                                 .duplicate = bits(faults.duplicate),
                                 .corrupt = bits(faults.corrupt),
                                 .seed = faults.seed});
  driver->wire_switches().note_faults(faults);
}

void start_capture(Device& device, const std::string& path) {
  const std::string action = fmt::format("capture to \"{}\"", path);
  constexpr std::size_t kRoom = sizeof extension::SetCapture::path - 1;
  if (path.empty() || path.size() > kRoom || path.find('\0') != std::string::npos)
    fail_invalid({.action = action, .cause = fmt::format("a path has 1 to {} characters", kRoom)});
  switch_capture(*driver_of(device), action, path);
}

void stop_capture(Device& device) { switch_capture(*driver_of(device), "stop the capture", {}); }

}  // namespace manaq::inspect

namespace manaq::api {

void refuse_missing_queue(std::uint32_t qp_number, inspect::WorkQueue queue) {
  fail_invalid({.action = fmt::format("dump that queue of QP {}", qp_number),
                .cause = queue == inspect::WorkQueue::read ? "only RC has a read queue"
                                                           : "it was made with no memory queue"});
}

}  // namespace manaq::api
