#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/histogram.hpp"
#include "manaq/address.hpp"
#include "perf/plan.hpp"

// What the two ends tell each other, in the order in which they do.
namespace manaq::perf {

inline constexpr std::uint32_t kProtocolVersion = 2;

struct Hello {
  static constexpr std::string_view kName = "hello";
  std::map<std::string, std::string> terms;
};

struct Adapter {
  static constexpr std::string_view kName = "adapter";
  bool embedded = false;
};

struct PeerInfo {
  static constexpr std::string_view kName = "station";
  IpAddress address;
  MacAddress mac;
  Capacity capacity;
  std::string processor;  // the same at two ends that share a CPU
};

// Once for each size.
struct ConnectionInfo {
  static constexpr std::string_view kName = "offer";
  std::vector<std::uint32_t> qpns;  // UD: the pacer's is last
  std::uint32_t psn = 0;
  std::uint32_t qkey = 0;
  std::uint64_t memory = 0;
  std::uint32_t rkey = 0;
  std::uint64_t salt = 0;  // of the pattern in this end's messages
};

// The rest, once for the warm-up and once for the measurement.
struct Ready {
  static constexpr std::string_view kName = "ready";
};

// This end will request no more, but goes on answering.
struct Finished {
  static constexpr std::string_view kName = "finished";
  std::uint64_t requested = 0;  // in a bandwidth test
};

// What one end saw.
struct Stats {
  static constexpr std::string_view kName = "tally";
  std::uint64_t requested = 0;
  std::vector<std::uint64_t> completed;  // of those, by queue pair
  std::uint64_t received = 0;
  std::uint64_t duplicates = 0;
  std::uint64_t errors = 0;
  std::string first_error;
  std::uint64_t doorbells = 0;
  std::uint64_t retransmits = 0;
  std::uint64_t nanoseconds = 0;
  app::Percentiles latency_ns;
};

// At any time, and then nothing more.
struct Failure {
  static constexpr std::string_view kName = "failure";
  std::string text;
  bool bad_usage = false;
};

// One line of JSON, without its newline.
template <class Message>
[[nodiscard]] std::string encode(const Message& message);

// Throws Error if the line is anything else: for a Failure, with the peer's words.
template <class Message>
[[nodiscard]] Message decode(std::string_view line);

}  // namespace manaq::perf
