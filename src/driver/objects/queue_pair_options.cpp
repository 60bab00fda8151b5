#include "driver/objects/queue_pair_options.hpp"

#include <algorithm>
#include <string_view>

#include "base/fail.hpp"
#include "hw/extensions.hpp"

namespace manaq::driver {
namespace {

namespace ece = hw::extension::ece;

bool gets(std::string_view name, Want want, bool is_rc, bool device_has_it) {
  if (want != Want::required || (is_rc && device_has_it))
    return want != Want::no && is_rc && device_has_it;
  throw Error(std::errc::operation_not_supported,
              {.action = kCreateQp,
               .cause = fmt::format("{} is required, and {}", name,
                                    is_rc ? "the device lacks it" : "only RC has it"),
               .remedy = "ask for it as Want::preferred, and see options() for what is in force"});
}

}  // namespace

std::uint32_t size_within(const char* action, std::string_view name, std::uint32_t asked,
                          std::uint32_t limit) {
  if (asked <= limit) return std::max(asked, 1U);
  fail_invalid({.action = action,
                .cause = fmt::format("{} is {}; the device's limit is {}", name, asked, limit),
                .remedy = "size it by Device::limits()"});
}

QueuePairOptions granted(QueuePairOptions options, const Limits& limits) {
  const bool rc = options.type == IBV_QPT_RC;
  if (!rc && options.type != IBV_QPT_UC && options.type != IBV_QPT_UD) {
    throw Error(std::errc::operation_not_supported,
                {.action = kCreateQp,
                 .cause = fmt::format("its type is {}, and there are only RC, UC and UD",
                                      static_cast<int>(options.type))});
  }
  options.max_send_wr =
      size_within(kCreateQp, "max_send_wr", options.max_send_wr, limits.max_qp_wr);
  options.max_recv_wr =
      size_within(kCreateQp, "max_recv_wr", options.max_recv_wr, limits.max_qp_wr);
  options.max_send_sge =
      size_within(kCreateQp, "max_send_sge", options.max_send_sge, limits.max_send_sge);
  options.max_recv_sge =
      size_within(kCreateQp, "max_recv_sge", options.max_recv_sge, limits.max_recv_sge);
  std::ignore =
      size_within(kCreateQp, "max_inline_data", options.max_inline_data, limits.max_inline_data);

  const bool memory_queue = gets("memory_queue", options.memory_queue, rc, limits.memory_queue);
  const bool fixed = gets("fixed_wqes", options.fixed_wqes, rc, limits.fixed_wqes) || memory_queue;
  options.memory_queue = memory_queue ? Want::required : Want::no;
  options.fixed_wqes = fixed ? Want::required : Want::no;
  if (!gets("out_of_order", options.out_of_order, rc, limits.out_of_order))
    options.out_of_order = Want::no;
  options.detailed_events &= limits.detailed_events;
  return options;
}

std::uint32_t send_slots(const QueuePairOptions& options) noexcept {
  return std::max(options.max_send_sge,
                  round_up(options.max_inline_data, hw::kSgeBytes) / hw::kSgeBytes);
}

std::uint32_t fixed_wqe_bytes(const QueuePairOptions& options) noexcept {
  return options.fixed_wqes == Want::no ? 0 : hw::fixed_wqe_bytes(send_slots(options));
}

Negotiation::Negotiation(Want want, std::uint32_t offer)
    : offered_window_(ece::window_of(offer, ece::kOffer)) {
  if (gets("out_of_order", want, true, offered_window_ != 0)) want_ = want;
}

ibv_ece Negotiation::word() const noexcept {
  if (want_ == Want::no || agreed_window_ == 0) return {};
  return {.vendor_id = ece::kVendor,
          .options = agreed_window_ ? outcome() : ece::word_for(ece::kOffer, offered_window_),
          .comp_mask = 0};
}

// The vendor alone proves nothing: librdmacm echoes ours over any device.
void Negotiation::hear(const ibv_ece& peer) {
  if (want_ == Want::no) return;
  std::uint32_t window = 0;
  if (peer.vendor_id == ece::kVendor) {
    window = ece::window_of(peer.options, ece::kAcceptance);
    if (window == 0 || window > offered_window_)
      window = std::min(offered_window_, ece::window_of(peer.options, ece::kOffer));
  }
  if (window == 0 && want_ == Want::required) {
    throw Error(std::errc::operation_not_supported,
                {.action = "agree on out-of-order delivery",
                 .cause = "it is required here, and the peer does not offer or accept it",
                 .remedy = "ask for it at both ends, or here as Want::preferred"});
  }
  agreed_window_ = window;
}

std::uint32_t Negotiation::outcome() const noexcept {
  const std::uint32_t window =
      agreed_window_.value_or(want_ == Want::required ? offered_window_ : 0);
  return window != 0 ? ece::word_for(ece::kAcceptance, window) : 0;
}

}  // namespace manaq::driver
