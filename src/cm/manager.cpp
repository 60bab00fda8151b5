#include <exception>
#include <memory>

#include "base/log.hpp"
#include "cm/agent.hpp"
#include "cm/kernel/kernel_agent.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {
namespace {

std::shared_ptr<Provider> provider_for(const Device& device, const Context& context,
                                       const Options& options) {
  if (auto* kernel = driver::uverbs::KernelControlPlane::of(object_of(context)->device()))
    return std::make_shared<KernelAgent>(object_of(context), *kernel, options);
  return std::make_shared<Agent>(device, context, options);
}

}  // namespace

Manager::Manager(const Device& device, const Context& context, const Options& options)
    : Handle(provider_for(device, context, options)) {}

Id Manager::listen(const Endpoint& local, PortSpace space, std::uint32_t backlog) {
  return listen(local, space, backlog, IpVersions::both);
}

Id Manager::listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                   IpVersions versions) {
  return object().listen(local, space, backlog, versions);
}

Id Manager::resolve(const IpAddress& local, const IpAddress& peer) {
  return object().resolve(local, peer);
}

Id Manager::connect(const Path& path, const Offer& offer) { return object().connect(path, offer); }

std::optional<IpAddress> Manager::find_listener(const Endpoint& where, PortSpace space) const {
  return object().find_listener(where, space);
}

ibv_qp_attr Manager::attributes(Id id) const { return object().attributes(id); }

Endpoint Manager::local(Id id) const { return object().local(id); }

void Manager::accept(Id id, const Offer& offer) { object().accept(id, offer); }

void Manager::reject(Id id, const std::vector<std::byte>& private_data, Reason reason) {
  object().reject(id, private_data, reason);
}

void Manager::establish(Id id) { object().establish(id); }

void Manager::disconnect(Id id) { object().disconnect(id); }

void Manager::release(Id id) noexcept {
  try {
    object().release(id);
  } catch (const std::exception& error) {
    log::warning("a peer may not learn that its connection has ended: {}", error.what());
  }
}

std::optional<Event> Manager::poll(Instant now) { return object().poll(now); }

std::optional<Instant> Manager::arm() noexcept { return object().arm(); }

bool Manager::busy() const noexcept { return object().busy(); }

bool Manager::sending() const noexcept { return object().sending(); }

Counters Manager::counters() const { return object().counters(); }

}  // namespace manaq::cm
