#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/prefetch.hpp"
#include "manaq/memory.hpp"
#include "manaq/nvmf_store.hpp"

namespace manaq::nvmf::target {

// The blocks of a namespace in RAM. Where threads share them, each block is copied under a lock, so
// that none is torn.
class Ram final : public Store {
 public:
  enum class Sharing : std::uint8_t { none, between_threads };

  Ram(const ProtectionDomain& domain, std::uint64_t bytes, Sharing sharing);
  // It has the very memory of `smaller`, so I/O may go on through either.
  Ram(const Ram& smaller, const ProtectionDomain& domain, std::uint64_t more_bytes);

  Task<> read(Worker& worker, std::uint64_t offset, Buffer into) override;
  Task<> write(Worker& worker, std::uint64_t offset, Buffer from) override;
  Task<> flush(Worker& worker) override;
  Task<> write_zeroes(Worker& worker, std::uint64_t offset, std::uint64_t bytes) override;
  Task<> deallocate(Worker& worker, std::uint64_t offset, std::uint64_t bytes) override {
    return write_zeroes(worker, offset, bytes);
  }
  [[nodiscard]] std::optional<ibv_sge> in_place(std::uint64_t offset,
                                                std::uint32_t bytes) const noexcept override;

  void copy_out(std::uint64_t offset, std::span<std::byte> into) const;
  void copy_in(std::uint64_t offset, std::span<const std::byte> from) const;
  void zero(std::uint64_t offset, std::size_t bytes) const;

 private:
  struct alignas(kCacheLineBytes) Lock {
    std::mutex mutex;
  };

  struct Segment {
    [[nodiscard]] std::uint64_t end() const noexcept { return start + region->bytes().size(); }

    std::uint64_t start;
    std::shared_ptr<const MemoryRegion> region;
  };

  void append(const ProtectionDomain& domain, std::uint64_t bytes);
  [[nodiscard]] const Segment& segment_at(std::uint64_t offset) const noexcept;
  template <class Action>
  void for_each_stripe(std::uint64_t offset, std::size_t bytes, const Action& action) const;

  std::vector<Segment> segments_;
  std::shared_ptr<std::vector<Lock>> locks_;  // the stripes take them in turn; null if not shared
};

}  // namespace manaq::nvmf::target
