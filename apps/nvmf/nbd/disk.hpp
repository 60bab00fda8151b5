#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "manaq/nvmf_initiator.hpp"
#include "nvmf/nbd/range_lock.hpp"
#include "nvmf/nbd/unflushed.hpp"

namespace manaq::nbd {

// Some bytes of a disk, in memory for the whole blocks around them.
struct Window {
  [[nodiscard]] Bytes payload() const noexcept { return blocks.part(lead, length); }

  std::uint64_t offset = 0;  // of the blocks
  Bytes blocks;
  std::size_t lead = 0;
  std::size_t length = 0;
};

struct DiskOptions {
  bool read_only = false;
  // Writes wait while so much is unflushed. A flush starts at half of it, or after `flush_after`.
  std::uint64_t most_unflushed = 64 << 20;
  Duration flush_after = std::chrono::seconds(5);
  std::function<void(const std::string&)> log = [](const std::string&) {};
};

// A namespace that takes any range of bytes, and keeps its unflushed writes so that it can send
// them again to a target that has restarted. All connections share one, so a flush on any covers
// the writes of all. Its tasks throw Error, and their ranges must lie within it.
class Disk : public std::enable_shared_from_this<Disk> {
 public:
  Disk(Worker& worker, nvmf::Initiator initiator, std::uint32_t namespace_id, DiskOptions options);
  // Also starts its own tasks, which keep it until it closes.
  static std::shared_ptr<Disk> open(Worker& worker, nvmf::Initiator initiator,
                                    std::uint32_t namespace_id, DiskOptions options = {});

  [[nodiscard]] Worker& worker() const noexcept { return worker_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return info_.bytes; }
  [[nodiscard]] std::uint32_t block_bytes() const noexcept { return info_.block_bytes; }
  [[nodiscard]] bool is_read_only() const noexcept { return options_.read_only || info_.read_only; }
  [[nodiscard]] std::string description() const;
  [[nodiscard]] bool is_reachable() const;
  // What has ended the initiator, for good.
  [[nodiscard]] const std::exception_ptr& failure() const noexcept { return failure_; }
  // At most once a second, since one fault fails many requests.
  void log(const std::string& text);

  [[nodiscard]] Window window(std::uint64_t offset, std::size_t length) const;
  Task<> read(const Window& into);
  // The window's memory must not change afterwards.
  Task<> write(const Window& from, bool fua);
  Task<> write_zeroes(std::uint64_t offset, std::uint64_t length, bool fua);
  // Only the whole blocks of the range.
  Task<> trim(std::uint64_t offset, std::uint64_t length, bool fua);
  Task<> flush();
  // Flushes, and disconnects.
  Task<> close();

 private:
  static Task<> flush_in_time(std::shared_ptr<Disk> self);
  static Task<> follow_changes(std::shared_ptr<Disk> self);
  void take_change(const nvmf::NamespaceChange& change);

  // `partial` is the window of an extent whose first or last block is not all given.
  Task<> change(Extent extent, bool fua, const Window* partial = nullptr);
  Task<bool> fill_edges(const Window& window);
  Task<bool> fetch(std::uint64_t offset, std::span<std::byte> into);
  Task<> send(Extent extent, bool fua);
  Task<> send_zeroes_as_data(Extent extent, bool fua);
  Task<> restore();
  Task<> send_in_turn(const std::vector<Extent>& extents, std::size_t& next,
                      std::exception_ptr& failure);
  // The times that the target may have lost what it had acknowledged.
  [[nodiscard]] std::uint64_t losses() const {
    return initiator_.lost_caches(info_.id) + failed_flushes_;
  }

  Worker& worker_;
  nvmf::Initiator initiator_;
  nvmf::NamespaceInfo info_;
  DiskOptions options_;
  RangeLock lock_;
  RangeLock flush_lock_{worker_};
  Unflushed unflushed_;
  Condition has_work_;  // for `flush_in_time`
  std::uint64_t failed_flushes_ = 0;
  std::uint64_t losses_restored_ = 0;
  bool is_closing_ = false;
  std::exception_ptr failure_;
  Instant next_log_ = Instant::min();
};

}  // namespace manaq::nbd
