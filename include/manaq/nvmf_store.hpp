#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

#include "manaq/buffer.hpp"
#include "manaq/task.hpp"
#include "manaq/worker.hpp"

namespace manaq::nvmf {

/// Keeps the blocks of a target's namespace.
///
/// Each call is a task of the worker that has the host's queue, so it must not block. Many are
/// under way at once, on every worker of the runtime. Offsets and lengths are in bytes, and are
/// whole blocks within the namespace. What a task throws fails that one command, with a status that
/// follows from the code of an Error or a `std::system_error`:
///
/// - `no_space_on_device`, `file_too_large` or EDQUOT: capacity exceeded.
/// - `read_only_file_system`: the namespace is write protected.
/// - `resource_unavailable_try_again` or `not_enough_memory`: not ready, and the host may retry.
/// - anything else: a read error, or a write fault.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  virtual ~Store() = default;

  /// Fills all of `into`, which has other hosts' data in it until then.
  virtual Task<> read(Worker& worker, std::uint64_t offset, Buffer into) = 0;
  /// Ends when a read on any worker would see the data. The bytes of `from` are reused after that.
  virtual Task<> write(Worker& worker, std::uint64_t offset, Buffer from) = 0;
  /// Makes all writes that have ended durable, those of other workers too. It also follows each
  /// command with FUA, and is the last call, which may come on a worker that is stopping.
  virtual Task<> flush(Worker& worker) = 0;
  /// By default, it writes them.
  virtual Task<> write_zeroes(Worker& worker, std::uint64_t offset, std::uint64_t bytes);
  /// The host no longer needs these blocks. By default, they stay as they are.
  virtual Task<> deallocate(Worker& worker, std::uint64_t offset, std::uint64_t bytes);

  /// Where these blocks lie in registered memory, if they do, for as long as the store lives. The
  /// target then moves data straight between there and the host, with no call of `read` or `write`.
  /// It takes no lock, so it asks only if there is one worker or the namespace is read-only.
  [[nodiscard]] virtual std::optional<ibv_sge> in_place(std::uint64_t offset,
                                                        std::uint32_t bytes) const noexcept;
};

}  // namespace manaq::nvmf
