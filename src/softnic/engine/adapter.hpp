#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/immovable.hpp"
#include "hw/wqe.hpp"
#include "softnic/engine/queue_table.hpp"
#include "softnic/link/rate_limiter.hpp"
#include "softnic/queues/notifying_queues.hpp"
#include "softnic/transport/shared_state.hpp"

namespace manaq::softnic {

class QueuePair;

// A QP has one group number. Its receive queues' ids follow from it, and so does its QP number.
// Group 0 is the GSI QP's; the next few are for the channel's and the Ethernet device's queues.
inline constexpr std::uint32_t kFirstQpGroup = 64;
inline constexpr std::uint32_t kFirstRdmaCq = 256;
// Its send queues' ids lie this far above, so that a driver that mixes the two up fails.
inline constexpr std::uint32_t kSendIdOffset = QueueTable<QueuePair>::kSize * hw::kIdsPerQp;

static_assert(QueueTable<QueuePair>::kSize == Directory::kQpGroups &&
              kDoorbellPages < Directory::kQueues);

// Takes the frames that are not RoCE, from any engine.
class HostFrames : Immovable {
 public:
  virtual ~HostFrames() = default;
  // False if the frame is not wanted.
  [[nodiscard]] virtual bool deliver(std::span<const std::byte> frame) noexcept = 0;
};

// What the engines of an adapter share.
struct Adapter : SharedState {
  Adapter(const Config& config, const Traits& device, const Clock& time, std::uint32_t seed,
          Random source, std::unique_ptr<Link> link)
      : SharedState(config, device, time, std::move(link)),
        qp_seed(seed),
        random(std::move(source)),
        capture_folder(config.adapter.capture_folder),
        line_rate{config.port.mbit_s} {}

  // Those off the link have local addresses that follow from the link's.
  [[nodiscard]] MacAddress mac_of_vport(std::uint32_t index) const noexcept {
    if (index == traits.linked_vport) return mac;
    MacAddress other = mac;
    other.bytes[0] =
        static_cast<std::uint8_t>((mac.bytes[0] | 2) ^ (index ^ traits.linked_vport) << 2);
    return other;
  }
  [[nodiscard]] std::optional<std::uint32_t> vport_of(const MacAddress& address) const noexcept {
    for (std::uint32_t index = 0; index < traits.vports; ++index) {
      if (mac_of_vport(index) == address) return index;
    }
    return std::nullopt;
  }

  std::uint32_t qp_seed;
  Random random;  // for its keys
  std::string capture_folder;
  LineRate line_rate;              // 0 for no limit
  bool rdma_is_suspended = false;  // by the host, so no reset ends it

  // The Ethernet device, for which the engines receive too.
  std::atomic<HostFrames*> to_host = nullptr;

  QueueTable<QueuePair> qps{kFirstQpGroup};
  QueueTable<CompletionQueue> cqs{kFirstRdmaCq};
};

}  // namespace manaq::softnic
