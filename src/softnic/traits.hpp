#pragma once

#include <cstdint>

#include "hw/extensions.hpp"
#include "hw/rnic_commands.hpp"
#include "manaq/config.hpp"

namespace manaq::softnic {

inline constexpr std::uint32_t kVectors = 16;
inline constexpr std::uint32_t kDoorbellPages = 255;
inline constexpr std::uint32_t kMaxEqs = 512;
inline constexpr std::uint32_t kMaxQps = 32'000;
inline constexpr std::uint32_t kMaxCqs = 32'000;
inline constexpr std::uint32_t kMaxSrqs = 32'000;
inline constexpr std::uint32_t kMaxPds = 32'000;
inline constexpr std::uint32_t kMaxMrs = 60'000;
inline constexpr std::uint32_t kMaxReadsInFlight = 16;

// What kind of device the adapter is.
struct Traits {
  bool has_rdma = true;
  bool oldest_versions = false;  // every response is of version 1, and lacks the later fields
  std::uint64_t features = hw::kFeatureErrorCqes;
  std::uint32_t max_depth = 2048;  // of a work queue, and of a CQ
  std::uint32_t send_sges = hw::kMaxSendSges + 1;
  std::uint32_t receive_sges = hw::kMaxRecvSges;
  // One vport is on the link. The others have a MAC address and queues, and reach nothing.
  std::uint16_t vports = 1;
  std::uint16_t linked_vport = 0;
  std::uint32_t default_link_mtu = 4200;  // a path MTU of 4,096, and the headers
  // What it calls its largest MTU on a link of 1,500 bytes or more. 0 for the link's own.
  std::uint32_t claimed_mtu = 0;
  std::uint32_t mbit_s = 0;           // 0 if it has no command for that
  bool stops_only_requester = false;  // after a failed request, until the move to ERR
  bool has_extensions = false;
  bool in_drivers_process = false;  // so that the driver may name any file

  [[nodiscard]] constexpr bool has(std::uint64_t bits) const noexcept {
    return (features & bits) == bits;
  }
};

constexpr Traits traits_of(Profile profile) noexcept {
  switch (profile) {
    case Profile::azure:
      return {.vports = 2,
              .default_link_mtu = 1500,
              .claimed_mtu = 9000,
              .mbit_s = 200'000,
              .stops_only_requester = true};
    case Profile::minimal: return {.oldest_versions = true, .features = 0, .receive_sges = 1};
    case Profile::full: break;
  }
  using namespace hw::extension;
  return {.features = hw::kFeatureErrorCqes | hw::kFeatureSequenceInWqe |
                      hw::kFeatureRegistrationIsOob | hw::kFeaturesFixedWqes | hw::kFeatureEce |
                      kOutOfOrder | kDropCounters | kPkeys | kAtomics | kInlineData | kWindowBinds |
                      kInvalidateInAnyWqe | kInsight | kSharedReceives | kQpDetails | kMulticast |
                      kKeySwaps,
          .max_depth = 65'536,
          .has_extensions = true};
}

}  // namespace manaq::softnic
