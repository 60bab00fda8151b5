// How a target changes what it serves.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "nvmf/target/controller.hpp"
#include "nvmf/target/opener.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf::target {
namespace {

std::string shape_of(const Namespace& volume) {
  const char* otherwise = volume.ram != nullptr ? "RAM" : "a store";
  return fmt::format("{}, {} bytes{}", volume.image != nullptr ? volume.config.path : otherwise,
                     volume.blocks << volume.block_shift, volume.read_only ? ", read-only" : "");
}

std::string hosts_of(const Subsystem& subsystem) {
  const SubsystemConfig& config = subsystem.config();
  if (!config.hosts && config.secrets.empty()) return "any host";
  std::vector<std::string> hosts = config.hosts.value_or(std::vector<std::string>());
  std::erase_if(hosts, [&](const std::string& host) { return config.secrets.contains(host); });
  for (const auto& [host, secrets] : config.secrets) hosts.push_back(host + " with a secret");
  return hosts.empty() ? "no host" : fmt::format("{}", fmt::join(hosts, ", "));
}

void describe_change(const Subsystem* old, const Subsystem& next, std::vector<std::string>& lines) {
  if (old == nullptr) {
    lines.push_back(fmt::format("added {}, for {}", next.nqn(), hosts_of(next)));
  } else if (hosts_of(*old) != hosts_of(next)) {
    lines.push_back(fmt::format("{} is now for {}", next.nqn(), hosts_of(next)));
  } else if (old->config().secrets != next.config().secrets) {
    lines.push_back(fmt::format("{} has new secrets", next.nqn()));
  }
  for (const auto& volume : old != nullptr ? old->volumes() : Subsystem::Volumes()) {
    if (next.find(volume->id) == nullptr) lines.push_back("removed " + volume->name);
  }
  for (const std::shared_ptr<const Namespace>& volume : next.volumes()) {
    const Namespace* was = old != nullptr ? old->find(volume->id) : nullptr;
    if (was == nullptr) {
      lines.push_back(fmt::format("added {}: {}", volume->name, shape_of(*volume)));
    } else if (!was->looks_like(*volume)) {
      lines.push_back(fmt::format("{} is now {}", volume->name, shape_of(*volume)));
    }
  }
}

}  // namespace

void TargetImpl::require_changeable() const {
  if (!closed_) return;
  throw Error(std::errc::operation_canceled,
              {.action = "change the target", .cause = "it has been stopped"});
}

void TargetImpl::add(const std::vector<SubsystemConfig>& configs) {
  require_changeable();
  if (is_reloading()) {
    throw Error(std::errc::device_or_resource_busy,
                {.action = "add a subsystem", .cause = "a reload is under way"});
  }
  Subsystems next = served_;
  const Subsystems added = Opener(runtime_, disks_, {}, used_ids_).open(configs, next);
  next.insert(next.end(), added.begin(), added.end());
  publish(next);
  for (const auto& [id, controller] : controllers_) controller->finish_change();
}

Task<Reloaded> TargetImpl::reload(std::shared_ptr<TargetImpl> self,
                                  std::vector<SubsystemConfig> configs) {
  const std::uint64_t place = self->reloads_asked_++;
  while (place != self->reloads_ended_) co_await self->await_change();
  std::exception_ptr failure;
  Reloaded reloaded;
  try {
    co_await self->change_to(configs, reloaded);
  } catch (...) {
    failure = std::current_exception();
  }
  ++self->reloads_ended_;
  self->changed.notify_all();
  if (failure) std::rethrow_exception(failure);
  co_return reloaded;
}

Task<> TargetImpl::change_to(const std::vector<SubsystemConfig>& configs, Reloaded& reloaded) {
  require_changeable();
  Subsystems before = served_;
  Subsystems next;
  const auto open = [&] { next = Opener(runtime_, disks_, before, used_ids_).open(configs); };
  co_await home().offload(open);
  require_changeable();
  for (const std::shared_ptr<const Subsystem>& subsystem : next) {
    const Subsystem* old = find_subsystem(subsystem->nqn()).get();
    if (old != nullptr) require_no_swapped_disk(*old, *subsystem);
    describe_change(old, *subsystem, reloaded.changes);
  }

  // From here on, nothing is refused.
  publish(next);
  co_await have_controllers_follow();
  for (const std::shared_ptr<const Subsystem>& old : before) {
    const Subsystem* successor = find_subsystem(old->nqn()).get();
    if (successor == nullptr) reloaded.changes.push_back("removed " + old->nqn());
    for (const std::shared_ptr<const Namespace>& volume : old->volumes()) {
      if (successor != nullptr && successor->find(volume->id) == volume.get()) continue;
      const std::exception_ptr failure = co_await volume->flush(home());
      if (failure) reloaded.unflushed.push_back(volume->name);
    }
  }
  for (const auto& [id, controller] : controllers_) controller->finish_change();
  co_await close_stores(std::move(before));
}

// A host goes on writing until it has heard of a change, so its writes would reach the other disk.
void TargetImpl::require_no_swapped_disk(const Subsystem& old, const Subsystem& next) const {
  const auto is_its_host = [&](const auto& entry) {
    const Controller& controller = *entry.second;
    return controller.is_open() && controller.serves(old.nqn(), controller.host_nqn()) &&
           next.allows(controller.host_nqn());
  };
  for (const std::shared_ptr<const Namespace>& volume : next.volumes()) {
    const Namespace* was = old.find(volume->id);
    if (was == nullptr || was->is_same_disk(*volume)) continue;
    if (std::ranges::none_of(controllers_, is_its_host)) return;
    fail_invalid({.action = "change " + was->name,
                  .cause =
                      "it would have another disk, UUID, NGUID or block size, while hosts take "
                      "it for the old one",
                  .remedy = "give each namespace that stays the `id` that it has, and a new disk a "
                            "new one; or remove it, reload, and add it again"});
  }
}

void TargetImpl::publish(const Subsystems& next) {
  ++generation_;
  subsystems_.clear();
  subsystems_.reserve(next.size());
  nqns_.clear();
  served_ = next;
  for (const std::shared_ptr<const Subsystem>& subsystem : next) {
    nqns_.push_back(subsystem->nqn());
    subsystems_.emplace(subsystem->nqn(), subsystem);
    auto& used = used_ids_[subsystem->nqn()];
    for (const std::shared_ptr<const Namespace>& volume : subsystem->volumes()) {
      used.set(volume->id);
      if (volume->image != nullptr) volume->image->begin_service(volume->config.direct);
    }
  }
}

// Those that connect meanwhile start with what is served now.
Task<> TargetImpl::have_controllers_follow() {
  std::vector<std::uint16_t> ids;
  for (const auto& [id, controller] : controllers_) {
    controller->begin_change();
    ids.push_back(id);
  }
  for (const std::uint16_t id : ids) {
    while (controllers_.contains(id) && controllers_.at(id)->is_changing()) co_await await_change();
  }
}

// Closing a file or freeing RAM blocks.
Task<> TargetImpl::close_stores(Subsystems retired) const {
  const auto drop = [&] { retired.clear(); };
  if (!home().stopping()) co_await home().offload(drop);
}

}  // namespace manaq::nvmf::target
