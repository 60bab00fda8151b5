#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/immovable.hpp"
#include "nvmf/host/association.hpp"
#include "nvmf/host/ledger.hpp"

namespace manaq::nvmf::host {

[[nodiscard]] inline bool is_same_disk(const NamespaceInfo& one,
                                       const NamespaceInfo& other) noexcept {
  return one.id == other.id && one.uuid == other.uuid && one.nguid == other.nguid &&
         one.block_bytes == other.block_bytes;
}

struct PathState {
  std::shared_ptr<const ControllerInfo> controller;  // until its admin queue has closed
  std::optional<Cache> cache;                        // until its I/O queues have closed too
  std::uint32_t queues_taken = 0;
  std::uint64_t checks_passed = 0;
  bool is_up = false;       // an I/O queue of the controller has connected
  bool has_failed = false;  // at least once
  bool is_refused = false;  // for good
  std::exception_ptr loss;  // of an I/O queue of the controller
};

struct CacheState {
  std::uint32_t serial = 0;
  bool in_use = false;
  std::optional<Uuid> id;
};

struct GroupState {
  [[nodiscard]] bool has_controller() const noexcept;
  [[nodiscard]] bool has_ended() const noexcept { return sessions == 0 || failure; }
  [[nodiscard]] bool has_lost(Cache cache) const noexcept {
    return caches[cache.slot].serial > cache.serial;
  }

  std::vector<PathState> paths;
  std::vector<CacheState> caches;  // by slot
  std::uint32_t sessions = 0;
  std::uint64_t checks = 0;  // each asks every controller to answer a Keep Alive at once
  bool was_up = false;
  Instant deadline = Instant::max();  // for a path to come up again
  std::exception_ptr failure;
  bool shuts_down = false;  // the last session has asked for that
  bool has_shut_down = false;
  std::exception_ptr shutdown_failure;
};

// All that passes between a subsystem's paths, which run on one worker, and its sessions, which run
// on any. No read or write takes its lock.
class Group : Immovable {
 public:
  class Observer {
   public:
    // On its own worker, some time after each change of the state.
    virtual void on_change() = 0;

   protected:
    ~Observer() = default;
  };
  struct Flush {
    std::uint64_t epoch = 0;
    std::vector<Cache> caches;  // the dirty ones
  };

  explicit Group(Terms terms);

  [[nodiscard]] const Terms& terms() const noexcept { return terms_; }
  [[nodiscard]] GroupState state() const;
  void observe(Worker& worker, std::weak_ptr<Observer> observer);

  // For sessions. `enter` throws Error, and `leave` returns whether it was the last.
  void enter();
  bool leave(bool shuts_down);
  // An id for an I/O queue, if the path has a controller. It gets no other until all are back.
  [[nodiscard]] std::optional<std::uint16_t> take_queue(std::size_t path);
  void return_queue(std::size_t path, std::uint16_t id);
  void report_up(std::size_t path);
  void report_loss(std::size_t path, std::exception_ptr cause);

  [[nodiscard]] std::shared_ptr<Ledger> ledger_of(const NamespaceInfo& disk);
  [[nodiscard]] Flush begin_flush(Ledger& ledger);
  void end_flush(Ledger& ledger, const Flush& flush);

  // For paths.
  [[nodiscard]] std::uint64_t check_controllers();
  void pass_check(std::size_t path, std::uint64_t check);
  // In this order. `publish` may be repeated, with other namespaces.
  void publish(std::size_t path, ControllerInfo controller);
  void report_shutdown(std::exception_ptr failure);
  void withdraw(std::size_t path, Instant now);
  void retire(std::size_t path, bool is_refused);
  void fail(std::exception_ptr failure);

 private:
  class Change;
  struct Disk {
    NamespaceInfo info;
    std::weak_ptr<Ledger> ledger;
  };

  [[nodiscard]] Cache cache_for(const std::optional<Uuid>& id);
  void lose_caches_but(const std::optional<Uuid>& id);

  const Terms terms_;
  mutable std::mutex mutex_;
  GroupState state_;
  bool was_entered_ = false;
  std::vector<std::deque<std::uint16_t>> free_queues_;  // by path
  std::multimap<std::uint32_t, Disk> disks_;            // by namespace id
  std::vector<std::pair<Worker*, std::weak_ptr<Observer>>> observers_;
};

}  // namespace manaq::nvmf::host
