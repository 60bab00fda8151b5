#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "manaq/manaq.hpp"

namespace manaq::cli {

// What every traffic step is given.
struct Fixture {
  const Device& device;
  const ProtectionDomain& domain;
  const Context& context;
  IpAddress address;
};

// Throws unless the two are equal.
void expect(std::string_view what, std::uint64_t got, std::uint64_t wanted);

// A queue pair with its own completion queue and memory.
struct End {
  End(const Fixture& fixture, const QueuePairOptions& options, std::size_t bytes);

  // As `Loopback::await`, for the end of that name.
  ibv_wc await(std::string_view name, std::uint64_t wr_id,
               std::initializer_list<ibv_wc_status> statuses = {IBV_WC_SUCCESS});
  void post(const SendRequest& request);
  void post(const RecvRequest& request);
  // Gives all of the memory bytes that follow from `seed`, and returns a copy.
  std::vector<std::byte> fill(std::uint32_t seed);
  // Throws unless all of the memory is as `wanted`, so stray writes are found too.
  void expect_memory(std::span<const std::byte> wanted) const;

  MemoryRegion memory;
  CompletionQueue cq;
  QueuePair qp;
  std::deque<ibv_wc> completed;
};

// Two new queue pairs of one device that are ready to talk to each other. Each step makes its own,
// so that a failure does not spoil the next.
class Loopback {
 public:
  static constexpr std::uint32_t kDepth = 16;
  static constexpr std::uint32_t kQkey = 0x1234'5678;

  Loopback(const Fixture& fixture, ibv_qp_type type, std::size_t bytes);

  // The next completion of `end`. Throws if none comes in time, or if it is not as given.
  ibv_wc await(End& end, std::uint64_t wr_id,
               std::initializer_list<ibv_wc_status> statuses = {IBV_WC_SUCCESS});

  End requester;
  End responder;
};

}  // namespace manaq::cli
