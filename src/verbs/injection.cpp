#include "verbs/injection.hpp"

#include "base/log.hpp"
#include "verbs/calls.hpp"

namespace manaq::verbs::injection {
namespace {

std::atomic<std::uint64_t> calls_left = 0;
std::atomic<std::uint64_t> requests_counted = 0;
std::atomic<std::uint64_t> qp_fails_at = 0;
std::atomic<std::uint64_t> device_fails_at = 0;

}  // namespace

void start(const VerbsConfig& config) noexcept {
  calls_left = config.fail_call_at;
  requests_counted = 0;
  qp_fails_at = config.fail_qp_at;
  device_fails_at = config.fail_device_at;
  failing_verb = config.fail_call;
  counts_requests = config.fail_qp_at != 0 || config.fail_device_at != 0;
}

bool count_call() noexcept {
  if (--calls_left != 0) return false;
  const Uncancellable uncancellable;
  log::warning("this call fails, as verbs.fail_call asks");
  return true;
}

void check(Verb verb) {
  if (fails(verb))
    refuse_quietly(std::errc::not_enough_memory, "make a call", "verbs.fail_call names it");
}

Failure count_request() noexcept {
  const std::uint64_t number = ++requests_counted;
  if (number == device_fails_at) return Failure::device;
  return number == qp_fails_at ? Failure::queue_pair : Failure::none;
}

void take_back_request() noexcept { --requests_counted; }

}  // namespace manaq::verbs::injection
