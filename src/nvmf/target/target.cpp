#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf {
namespace {

const TargetConfig& checked(const TargetConfig& config) {
  const auto require = [](bool holds, std::string_view what, std::uint32_t value,
                          const std::string& rule) {
    if (!holds) fail_invalid({.action = fmt::format("use {} of {}", what, value), .cause = rule});
  };
  require(config.queue_depth >= 2 && config.queue_depth <= 1024, "a queue depth",
          config.queue_depth, "it is not from 2 to 1024");
  require(config.in_capsule_bytes % 512 == 0 && config.in_capsule_bytes <= 64 << 10,
          "an in-capsule size", config.in_capsule_bytes, "it is no multiple of 512 up to 64 KiB");
  const std::uint32_t largest = config.max_transfer_bytes;
  require(std::has_single_bit(largest) && largest >= 8 << 10 && largest <= 1 << 20,
          "a largest transfer", largest, "it is no power of two from 8 KiB to 1 MiB");
  require(config.max_queues >= 2, "a queue limit", config.max_queues, "a host needs two");
  return config;  // NOLINT(bugprone-return-const-ref-from-parameter): for a member initialiser
}

}  // namespace

Target::Target(Runtime& runtime, const TargetConfig& config)
    : target_(std::make_shared<target::TargetImpl>(runtime, checked(config))) {}

Target::~Target() { target_->close(); }

Task<Endpoint> Target::start() {
  const std::shared_ptr<target::TargetImpl> target = target_;
  co_return co_await target->start();
}

Task<> Target::stop() { return target_->stop().uncancellable(); }

void Target::add(const SubsystemConfig& subsystem) { target_->add({subsystem}); }

Task<Reloaded> Target::reload(std::vector<SubsystemConfig> subsystems) {
  return target::TargetImpl::reload(target_, std::move(subsystems)).uncancellable();
}

std::vector<std::string> Target::nqns() const { return target_->nqns(); }

Counters Target::counters() const { return target_->counters(); }

std::vector<ConnectedHost> Target::hosts() const { return target_->hosts(); }

std::vector<NamespaceStatistics> Target::statistics() const { return target_->statistics(); }

}  // namespace manaq::nvmf
