#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "manaq/device_types.hpp"
#include "manaq/queue_pair_options.hpp"

namespace manaq::driver {

inline constexpr const char* kCreateQp = "create a queue pair";

// The true size: a queue holds at least one request, of at least one SGE. Throws Error.
[[nodiscard]] std::uint32_t size_within(const char* action, std::string_view name,
                                        std::uint32_t asked, std::uint32_t limit);

// What a device makes of the options: the true sizes, and the features that it has. Throws Error.
[[nodiscard]] QueuePairOptions granted(QueuePairOptions options, const Limits& limits);

// The slots that the largest list of a send takes.
[[nodiscard]] std::uint32_t send_slots(const QueuePairOptions& options) noexcept;
// Zero unless the WQEs are of a fixed size.
[[nodiscard]] std::uint32_t fixed_wqe_bytes(const QueuePairOptions& options) noexcept;

// The agreement of two ends on out-of-order delivery.
class Negotiation {
 public:
  Negotiation() = default;
  // `offer` is the device's word for the queue pair. Throws Error if a required one is none.
  Negotiation(Want want, std::uint32_t offer);

  [[nodiscard]] Want want() const noexcept { return want_; }
  [[nodiscard]] ibv_ece word() const noexcept;
  void hear(const ibv_ece& peer);
  void forget() noexcept { agreed_window_.reset(); }
  // The options for the device, on the way to RTR: 0 for plain RC.
  [[nodiscard]] std::uint32_t outcome() const noexcept;

 private:
  Want want_ = Want::no;
  std::uint32_t offered_window_ = 0;
  std::optional<std::uint32_t> agreed_window_;  // 0 if the peer has declined
};

}  // namespace manaq::driver
