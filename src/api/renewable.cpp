#include "api/renewable.hpp"

#include <array>
#include <chrono>
#include <map>
#include <string_view>
#include <utility>

#include "base/backoff.hpp"
#include "base/log.hpp"

namespace manaq::api {

RenewableDevice::RenewableDevice(std::shared_ptr<driver::Device> first, Reopen reopen)
    : reopen_(std::move(reopen)),
      limits_(first->limits()),
      addresses_(first->routing().addresses()),
      events_(first->monitor().events()),
      current_(std::move(first)) {}

std::shared_ptr<driver::Device> RenewableDevice::current() const noexcept {
  const std::scoped_lock lock(mutex_);
  return current_;
}

std::vector<RenewableDevice::RegionFacts> RenewableDevice::regions() const {
  std::vector<RegionFacts> all;
  const std::scoped_lock lock(mutex_);
  all.reserve(regions_.size());
  for (const RenewableRegion* region : regions_) {
    const driver::MemoryRegion::Terms& terms = region->terms();
    all.push_back({terms.iova, terms.bytes.size(), terms.access, region->keys().lkey(),
                   region->keys().rkey()});
  }
  return all;
}

void RenewableDevice::move_to(std::shared_ptr<driver::Device> next) {
  // At the end these hold the old objects, which go when no lock is held.
  std::map<RenewableDomain*, std::shared_ptr<driver::ProtectionDomain>> domains;
  std::map<RenewableRegion*, std::shared_ptr<driver::MemoryRegion>> regions;
  const std::scoped_lock moving(moving_);
  for (RenewableDomain* domain : domains_)
    domains[domain] = std::make_shared<driver::ProtectionDomain>(next);
  for (RenewableRegion* region : regions_) {
    regions[region] =
        std::make_shared<driver::MemoryRegion>(domains.at(region->domain_.get()), region->terms_);
  }

  const std::scoped_lock lock(mutex_);
  for (auto& [domain, made] : domains) domain->current_.swap(made);
  for (auto& [region, made] : regions) {
    region->keys_.set(made->lkey(), made->rkey());
    region->current_.swap(made);
  }
  current_.swap(next);
}

RenewableDevice::Recovery::Recovery(std::shared_ptr<RenewableDevice> device,
                                    std::function<void()> on_change)
    : device_(std::move(device)),
      on_change_(std::move(on_change)),
      thread_("manaq-reopen", [this](const EventFd& stop) { run(stop); }) {
  device_->has_recovery_ = true;
  device_->events().on_loss(&loss_);
  loss_.signal();  // it may be lost already
}

RenewableDevice::Recovery::~Recovery() {
  device_->has_recovery_ = false;
  device_->events().on_loss(nullptr);
}

void RenewableDevice::Recovery::run(const EventFd& stop) noexcept {
  using namespace std::chrono_literals;
  std::array<pollfd, 2> watched{{{stop.get(), POLLIN, 0}, {loss_.get(), POLLIN, 0}}};
  while (!wait_for_any(watched, Duration::max()) || watched[0].revents == 0) {
    loss_.clear();
    if (device_->current()->health().lost()) on_change_();
    for (const Backoff backoff({.spin = {}, .shortest = 50ms, .longest = 1s});
         device_->current()->health().lost();) {
      if (wait_for_any(std::span(watched).first(1), backoff.pause(Backoff::Clock::now()))) return;
      if (tries_to_reopen()) break;
    }
  }
}

bool RenewableDevice::Recovery::tries_to_reopen() noexcept {
  std::shared_ptr<driver::Device> next;
  try {
    next = device_->reopen_(*device_->current());
    device_->move_to(next);
    log::warning("the device is back");
    obstacles_.forget();
    on_change_();  // first, so that what a program submits at the event finds a new context
    device_->current()->monitor().take_over(device_->events_);
    return true;
  } catch (const std::exception& error) {
    // The remedy of a failed open is for one who has never had the device.
    const std::string_view text = error.what();
    obstacles_.write(fmt::format("waiting for the device: {}",
                                 next != nullptr ? text : text.substr(0, text.find('\n'))));
    return false;
  }
}

RenewableDomain::RenewableDomain(std::shared_ptr<RenewableDevice> device)
    : device_(std::move(device)) {
  const std::shared_lock moving(device_->moving_);
  current_ = std::make_shared<driver::ProtectionDomain>(device_->current());
  const std::scoped_lock lock(device_->mutex_);
  place_ = device_->domains_.insert(device_->domains_.end(), this);
}

RenewableDomain::~RenewableDomain() {
  const std::shared_lock moving(device_->moving_);
  const std::scoped_lock lock(device_->mutex_);
  device_->domains_.erase(place_);
}

std::shared_ptr<driver::ProtectionDomain> RenewableDomain::current() const noexcept {
  const std::scoped_lock lock(device_->mutex_);
  return current_;
}

RenewableRegion::RenewableRegion(std::shared_ptr<RenewableDomain> domain,
                                 driver::MemoryRegion::Terms terms)
    : domain_(std::move(domain)), terms_(std::move(terms)) {
  RenewableDevice& device = domain_->device();
  const std::shared_lock moving(device.moving_);
  try {
    current_ = std::make_shared<driver::MemoryRegion>(domain_->current(), terms_);
    keys_.set(current_->lkey(), current_->rkey());
  } catch (const Error&) {
    const bool can_wait = terms_.owned != nullptr && (terms_.access & ~IBV_ACCESS_LOCAL_WRITE) == 0;
    if (!can_wait || !device.will_return() || !device.current()->health().lost()) throw;
  }
  const std::scoped_lock lock(device.mutex_);
  place_ = device.regions_.insert(device.regions_.end(), this);
}

RenewableRegion::~RenewableRegion() {
  RenewableDevice& device = domain_->device();
  const std::shared_lock moving(device.moving_);
  const std::scoped_lock lock(device.mutex_);
  device.regions_.erase(place_);
}

void RenewableRegion::swap_keys(RenewableRegion& other) {
  const std::shared_lock moving(domain_->device().moving_);
  current()->swap_keys(*other.current());
  for (RenewableRegion* region : {this, &other})
    region->keys_.set(region->current_->lkey(), region->current_->rkey());
}

std::shared_ptr<driver::MemoryRegion> RenewableRegion::current() const {
  const std::scoped_lock lock(domain_->device().mutex_);
  if (current_ != nullptr) return current_;
  throw Error(std::errc::no_such_device, {.action = "use a memory region",
                                          .cause = "its device is lost, and is not back yet"});
}

}  // namespace manaq::api
