#include <algorithm>
#include <charconv>
#include <exception>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "nvmf/host/association.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf {
namespace {

constexpr const char* kReadLog = "read the discovery log";
constexpr std::uint64_t kMaxRecords = 1 << 16;

// Nothing for what this initiator cannot connect to.
std::optional<DiscoveredSubsystem> subsystem_in(const DiscoveryRecord& record,
                                                const Endpoint& asked) {
  using Record = DiscoveryRecord;
  if (record.trtype != Record::kRdma || record.subtype != Record::Kind::subsystem ||
      (record.adrfam != Record::Family::ipv4 && record.adrfam != Record::Family::ipv6))
    return std::nullopt;
  Endpoint endpoint;
  const std::string port = text_of(record.trsvcid);
  if (std::from_chars(port.data(), port.data() + port.size(), endpoint.port).ec != std::errc{})
    return std::nullopt;
  try {
    const std::string address = text_of(record.traddr);
    endpoint.address = IpAddress::parse(address.substr(0, address.find('%')));
  } catch (const Error&) {
    return std::nullopt;
  }
  if (is_any(endpoint.address)) endpoint.address = asked.address;
  return DiscoveredSubsystem{.nqn = text_of(record.subnqn), .endpoint = endpoint};
}

Task<DiscoveryHeader> read_header(host::Association& service) {
  const Buffer data = co_await service.read(
      kReadLog, get_log(Log::discovery, 0, sizeof(DiscoveryHeader)), sizeof(DiscoveryHeader));
  co_return load<DiscoveryHeader>(data.bytes().data());
}

// It is read a page at a time, and again if it has changed meanwhile.
Task<std::vector<DiscoveredSubsystem>> read_log(host::Association& service, Endpoint asked) {
  constexpr int kAttempts = 10;
  constexpr std::uint64_t kRecordBytes = sizeof(DiscoveryRecord);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const DiscoveryHeader before = co_await read_header(service);
    if (before.recfmt != 0 || before.numrec > kMaxRecords)
      throw Error(std::errc::bad_message, {.action = kReadLog, .cause = "its format is unknown"});
    std::vector<DiscoveredSubsystem> found;
    for (std::uint64_t offset = 0; offset < before.numrec * kRecordBytes;) {
      const auto bytes = static_cast<std::uint32_t>(
          std::min<std::uint64_t>(kIdentifyBytes, before.numrec * kRecordBytes - offset));
      const Buffer data = co_await service.read(
          kReadLog, get_log(Log::discovery, sizeof before + offset, bytes), bytes);
      for (std::size_t at = 0; at < bytes; at += kRecordBytes) {
        if (const auto one = subsystem_in(load<DiscoveryRecord>(&data.bytes()[at]), asked))
          found.push_back(*one);
      }
      offset += bytes;
    }
    const DiscoveryHeader after = co_await read_header(service);
    if (after.genctr == before.genctr) co_return found;
  }
  throw Error(std::errc::resource_unavailable_try_again,
              {.action = kReadLog, .cause = "it keeps changing"});
}

}  // namespace

Task<std::vector<DiscoveredSubsystem>> discover(Worker& worker, Endpoint target,
                                                InitiatorOptions options) {
  // No Keep Alive is sent, so the controller must last for as long as a command may take.
  options.keep_alive = std::clamp<Duration>(options.command_timeout, std::chrono::seconds(30),
                                            std::chrono::minutes(2));
  const host::Terms terms(worker.device(), {target}, std::string(kDiscoveryNqn), options);
  Condition changed(worker);
  host::Association service(worker, terms, target, changed);
  std::vector<DiscoveredSubsystem> found;
  std::exception_ptr failure;
  try {
    co_await service.open();
    found = co_await read_log(service, target);
  } catch (...) {
    failure = std::current_exception();
  }
  co_await service.close();
  if (failure) std::rethrow_exception(failure);
  co_return found;
}

}  // namespace manaq::nvmf
