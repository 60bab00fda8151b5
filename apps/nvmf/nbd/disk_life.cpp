// What a disk does unasked, from its opening to its end.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "nvmf/nbd/disk.hpp"

namespace manaq::nbd {

Disk::Disk(Worker& worker, nvmf::Initiator initiator, std::uint32_t namespace_id,
           DiskOptions options)
    : worker_(worker),
      initiator_(std::move(initiator)),
      info_(initiator_.find(namespace_id)),
      options_(std::move(options)),
      lock_(worker),
      has_work_(worker) {}

std::shared_ptr<Disk> Disk::open(Worker& worker, nvmf::Initiator initiator,
                                 std::uint32_t namespace_id, DiskOptions options) {
  auto disk =
      std::make_shared<Disk>(worker, std::move(initiator), namespace_id, std::move(options));
  worker.spawn(flush_in_time(disk));
  worker.spawn(follow_changes(disk));
  return disk;
}

std::string Disk::description() const {
  return fmt::format("namespace {} of {}", info_.id, initiator_.subsystem().nqn);
}

bool Disk::is_reachable() const {
  return std::ranges::any_of(initiator_.paths(), &nvmf::PathInfo::connected);
}

void Disk::log(const std::string& text) {
  if (worker_.now() < next_log_ || worker_.stopping()) return;
  next_log_ = worker_.now() + std::chrono::seconds(1);
  options_.log(text);
}

// So that the record stays small, and no write is sent again long after its time.
Task<> Disk::flush_in_time(std::shared_ptr<Disk> self) {
  const DiskOptions& options = self->options_;
  for (bool has_failed = false; !self->is_closing_;) {
    while (self->unflushed_.empty() && !self->is_closing_) co_await self->has_work_.wait();
    const Instant due = self->worker_.now() + options.flush_after;
    while (self->worker_.now() < due && !self->is_closing_ &&
           (has_failed || self->unflushed_.bytes() < options.most_unflushed / 2))
      co_await self->has_work_.wait(due);
    try {
      has_failed = false;
      if (!self->unflushed_.empty() && !self->is_closing_) co_await self->flush();
    } catch (const Error& error) {
      has_failed = true;
      self->log(error.what());
    }
  }
}

Task<> Disk::follow_changes(std::shared_ptr<Disk> self) {
  try {
    for (;;) {
      const std::vector<nvmf::NamespaceChange> changes = co_await self->initiator_.next_changes();
      for (const nvmf::NamespaceChange& change : changes) {
        if (change.id == self->info_.id && !self->is_closing_) self->take_change(change);
      }
    }
  } catch (const Error&) {
    if (!std::exchange(self->is_closing_, true)) self->failure_ = std::current_exception();
    self->has_work_.notify_all();
  }
}

// NBD cannot tell a client of a change, so only those are taken that cannot mislead one.
void Disk::take_change(const nvmf::NamespaceChange& change) {
  if (change.is_same_disk && change.now->bytes >= size()) {
    initiator_.adopt(change);
    info_ = *change.now;
    return options_.log(fmt::format("{} now has {} bytes{}", description(), size(),
                                    is_read_only() ? ", read-only" : ""));
  }
  const char* state = "gone";
  if (change.now) state = change.is_same_disk ? "smaller" : "another disk";
  options_.log(fmt::format("{} is {}: all I/O fails until it is back", description(), state));
}

Task<> Disk::close() {
  const std::shared_ptr<Disk> self = shared_from_this();
  is_closing_ = true;
  has_work_.notify_all();
  if (!unflushed_.empty()) co_await flush();
  try {
    co_await initiator_.disconnect();
  } catch (const Error& error) {
    // Whatever a lost cache had has since been written again.
    if (error.code() != std::errc::state_not_recoverable) throw;
  }
}

}  // namespace manaq::nbd
