#include "api/device_telemetry.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "api/renewable.hpp"
#include "base/fail.hpp"
#include "driver/gdma/control_plane.hpp"
#include "eal/telemetry_socket.hpp"
#include "hw/wqe.hpp"
#include "manaq/inspection.hpp"

namespace manaq::api {
namespace {

using eal::Question;
using eal::Records;

std::string hex_text(std::uint64_t value) { return fmt::format("{:#x}", value); }

Records answer_limits(const Device& device, const Config& config) {
  const Limits& limits = device.limits();
  return {{"limits",
           {{"device", config.device.name},
            {"max_qp", limits.max_qp},
            {"max_qp_wr", limits.max_qp_wr},
            {"max_cq", limits.max_cq},
            {"max_cqe", limits.max_cqe},
            {"max_mr", limits.max_mr},
            {"max_mw", limits.max_mw},
            {"max_send_sge", limits.max_send_sge},
            {"max_recv_sge", limits.max_recv_sge},
            {"max_msg_sz", limits.max_msg_sz},
            {"max_qp_rd_atom", limits.max_qp_rd_atom},
            {"max_inline_data", limits.max_inline_data},
            {"max_pkeys", limits.max_pkeys},
            {"atomics", limits.atomics},
            {"mmq", limits.memory_queue},
            {"fixed_wqe", limits.fixed_wqes},
            {"ooo", limits.out_of_order}}}};
}

std::string wire_of(const PortConfig& port) {
  switch (port.kind) {
    case PortKind::shm: return "shm " + port.socket;
    case PortKind::udp: return "udp " + port.device;
    case PortKind::dpdk: return port.device;
    case PortKind::none: break;
  }
  return "none";
}

Records answer_port(const Device& device, const Config& config) {
  std::vector<std::string> addresses;
  for (const IpAddress& address : device.addresses()) addresses.push_back(address.to_string());
  std::vector<eal::Field> fields{{"link", device.link_up() ? "up" : "down"},
                                 {"mac", device.mac().to_string()},
                                 {"addresses", fmt::to_string(fmt::join(addresses, " "))},
                                 {"path_mtu", mtu_bytes(device.limits().active_mtu)}};
  if (config.device.name == "soft") fields.emplace_back("wire", wire_of(config.port));
  if (const std::shared_ptr<driver::Device> driver = driver_of(device); driver->health().lost())
    fields.emplace_back("failure", driver->health().why_lost());
  return {{"port", std::move(fields)}};
}

Records answer_neighbours(const Device& device) {
  Records records;
  for (const auto& [address, mac, given] : inspect::neighbours(device)) {
    std::vector<eal::Field> fields{{"address", address.to_string()}};
    if (mac) fields.emplace_back("mac", mac->to_string());
    const char* asked = mac ? "learnt" : "no answer";
    fields.emplace_back("state", given ? "given" : asked);
    records.push_back({std::to_string(records.size()), std::move(fields)});
  }
  return records;
}

Records answer_pkeys(const Device& device) {
  const std::vector<std::uint16_t> pkeys = device.pkeys();
  Records records;
  for (std::size_t index = 0; index < pkeys.size(); ++index) {
    if (pkeys[index] == 0) continue;
    records.push_back({std::to_string(index),
                       {{"index", index},
                        {"pkey", hex_text(pkeys[index])},
                        {"member", (pkeys[index] & hw::kFullMember) != 0 ? "full" : "limited"}}});
  }
  return records;
}

Records answer_regions(const Device& device) {
  Records records;
  for (const auto& [iova, bytes, access, lkey, rkey] : object_of(device)->regions()) {
    records.push_back({std::to_string(records.size()),
                       {{"address", hex_text(iova)},
                        {"bytes", bytes},
                        {"lkey", hex_text(lkey)},
                        {"rkey", hex_text(rkey)},
                        {"access", access}}});
  }
  return records;
}

Records answer_faults(Device& device, eal::Parameters& parameters) {
  FaultConfig faults = driver_of(device)->wire_switches().faults();
  const bool sets = !parameters.empty();
  std::vector<eal::Field> fields;
  for (const auto& [name, field] :
       {std::pair("loss", &faults.loss), std::pair("reorder", &faults.reorder),
        std::pair("duplicate", &faults.duplicate), std::pair("corrupt", &faults.corrupt)}) {
    *field = parameters.take_fraction(name).value_or(*field);
    fields.emplace_back(name, fmt::to_string(*field));
  }
  faults.seed = parameters.take_number("seed", UINT64_MAX).value_or(faults.seed);
  fields.emplace_back("seed", faults.seed);
  if (sets) inspect::set_faults(device, faults);
  return {{"faults", std::move(fields)}};
}

// The process writes the file itself, on its data path.
void require_harmless_capture(const std::string& path) {
  const std::string action = fmt::format("capture to \"{}\"", path);
  if (eal::is_forked_child()) {
    throw Error(std::errc::operation_not_supported,
                {.action = action,
                 .cause = "the process was forked after its parent had opened a device, and a "
                          "capture's buffers would be the parent's too",
                 .remedy = "capture at its peer"});
  }
  if (!path.starts_with('/')) fail_invalid({action, "the path is not absolute"});
  // Not through a link: /dev/stdout and /dev/fd/N would name this process's own files.
  if (struct stat status{}; lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail_invalid(
        {.action = action,
         .cause = "it is no regular file, and a reader that stalls would stop the process"});
  }
}

// Empty if none runs.
std::string capture_of(driver::Device& device) {
  std::string path = device.wire_switches().capture();
  const driver::Registration* rnic =
      path.empty() || device.health().lost() ? nullptr : driver::debug_commands(device);
  return rnic == nullptr || rnic->call(hw::extension::QueryCapture{}).runs != 0 ? path : "";
}

Records answer_capture(Device& device, const Config& config, eal::Parameters& parameters) {
  if (const std::optional<std::string> path = parameters.take_text("file"); path == "") {
    inspect::stop_capture(device);
  } else if (path) {
    if (config.device.name == "soft") require_harmless_capture(*path);
    inspect::start_capture(device, *path);
  }
  return {{"capture", {{"file", capture_of(*driver_of(device))}}}};
}

Records answer_config(const Device& device, Config config) {
  const std::shared_ptr<driver::Device> driver = driver_of(device);
  config.faults = driver->wire_switches().faults();
  config.adapter.pcap = capture_of(*driver);
  config.neighbours = driver->routing().given_neighbours();
  return records_of(std::move(config));
}

}  // namespace

Records records_of(const Counters& counters) {
  Records records{{"counters", {}}};
  for (const auto& [name, value] : counters) records[0].fields.emplace_back(name, value);
  return records;
}

Records records_of(Config config) {
  config.log.level = eal::log_level();
  return {{"config", {{"toml", config.to_toml()}}}};
}

eal::Telemetry::Source telemetry_of(Device& device, const Config& config, Duration wait_for_polls) {
  const auto answer = [&device, config, wait_for_polls](Question question,
                                                        eal::Parameters& parameters) {
    switch (question) {
      case Question::config: return answer_config(device, config);
      case Question::limits: return answer_limits(device, config);
      case Question::port: return answer_port(device, config);
      case Question::xstats: return records_of(inspect::counters(device));
      case Question::neighbours: return answer_neighbours(device);
      case Question::pkeys: return answer_pkeys(device);
      case Question::regions: return answer_regions(device);
      case Question::faults: return answer_faults(device, parameters);
      case Question::capture: return answer_capture(device, config, parameters);
      default: return answer_about_queues(device, question, parameters, wait_for_polls);
    }
  };
  return {.name = config.device.name,
          .counters = [&device] { return inspect::counters(device); },
          .queue_pairs = [&device] { return inspect::queue_pairs(device); },
          .counters_of = [&device](std::uint32_t qp) { return inspect::counters(device, qp); },
          .answer = answer,
          .metrics = [&device, name = config.device.name](
                         MetricSet& metrics) { add_device_metrics(metrics, device, name); }};
}

}  // namespace manaq::api
