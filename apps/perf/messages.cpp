#include "perf/messages.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/program.hpp"

using Json = nlohmann::json;

namespace manaq {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(IpAddress, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MacAddress, bytes)

namespace perf {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Capacity, qps, queue_depth, cq_entries, message_bytes, mtu,
                                   reads, memory_bytes, faults, atomics, fast_pages)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, terms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Adapter, embedded)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PeerInfo, address, mac, capacity, processor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConnectionInfo, qpns, psn, qkey, memory, rkey, salt)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stats, requested, completed, received, duplicates, errors,
                                   first_error, doorbells, retransmits, nanoseconds, latency_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finished, requested)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, text, bad_usage)

namespace {

[[noreturn]] void fail_protocol(const std::string& cause) {
  throw Error(std::errc::protocol_error,
              {.action = "understand the peer",
               .cause = cause,
               .remedy = "run the same release of manaq-perf at both ends"});
}

[[noreturn]] void fail_as_peer_did(const Failure& failure) {
  throw Error(failure.bad_usage ? std::errc::invalid_argument : std::errc::connection_aborted,
              {.action = "go on", .cause = "the peer " + failure.text});
}

}  // namespace

template <class Message>
std::string encode(const Message& message) {
  Json json = Json::object();
  if constexpr (!std::is_empty_v<Message>) json = message;
  json["version"] = kProtocolVersion;
  json["type"] = Message::kName;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class Message>
Message decode(std::string_view line) try {
  const Json json = Json::parse(line);
  if (const auto version = json.at("version").get<std::uint64_t>(); version != kProtocolVersion) {
    fail_protocol(fmt::format("it speaks version {} of the control protocol, and this end {}",
                              version, kProtocolVersion));
  }
  const auto type = json.at("type").get<std::string>();
  if (type == Failure::kName) fail_as_peer_did(json.get<Failure>());
  if (type != Message::kName) {
    fail_protocol(fmt::format(R"(it sent "{}" where "{}" was due)", type, Message::kName));
  }
  if constexpr (std::is_empty_v<Message>) {
    return {};
  } else {
    return json.get<Message>();
  }
} catch (const Json::exception&) {
  fail_protocol(fmt::format("what it sent is not manaq-perf's \"{}\" message", Message::kName));
}

template std::string encode(const Hello&);
template std::string encode(const Adapter&);
template std::string encode(const PeerInfo&);
template std::string encode(const ConnectionInfo&);
template std::string encode(const Ready&);
template std::string encode(const Finished&);
template std::string encode(const Stats&);
template std::string encode(const Failure&);
template Hello decode(std::string_view);
template Adapter decode(std::string_view);
template PeerInfo decode(std::string_view);
template ConnectionInfo decode(std::string_view);
template Ready decode(std::string_view);
template Finished decode(std::string_view);
template Stats decode(std::string_view);

}  // namespace perf
}  // namespace manaq
