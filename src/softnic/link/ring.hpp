// A ring of frames with one writer and one reader, which need not trust each other. Neither uses an
// atomic instruction, and a writer that dies leaves only bytes that were never published.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"
#include "base/prefetch.hpp"
#include "softnic/link/frame.hpp"

namespace manaq::softnic {

// A page for the reader's position, and then records, each of which starts on a cache line:
//
//   word (32 bits)   lines (16 bits)   the frame
//
// The writer publishes a burst of records by storing the first one's word last. Only there do the
// lap and `lines`, the length of the burst, count.
namespace ring {

inline constexpr std::uint32_t kLine = kCacheLineBytes;
inline constexpr std::uint32_t kHeaderBytes = 6;
inline constexpr std::uint32_t kLinesOffset = 4;
// The writer alone decides where to wrap. Pages that it never touches cost nothing.
inline constexpr std::uint32_t kSmallBytes = 32 << 10;
// More than a core's own cache holds. The reader then gets a stream's lines from the shared one,
// which is half as fast again as taking each from the writer.
inline constexpr std::uint32_t kLargeBytes = 2 << 20;
inline constexpr std::size_t kMappedBytes = kPageBytes + kLargeBytes;

using Lap = std::uint16_t;
inline constexpr std::uint32_t kLengthMask = 0x3FFF;
inline constexpr std::uint32_t kIcrcOmitted = 0x4000;
inline constexpr std::uint32_t kWrap = 0x8000;  // no frame: the next lap starts at offset 0
inline constexpr unsigned kLapShift = 16;

// The reader has dealt with all before this.
struct Position {
  friend bool operator==(Position, Position) = default;
  [[nodiscard]] bool is_at_or_after(Position other) const noexcept {
    return laps == other.laps ? offset >= other.offset
                              : static_cast<std::int32_t>(laps - other.laps) > 0;
  }

  std::uint32_t offset = 0;
  std::uint32_t laps = 0;
};

// Never 0, which a new page holds.
[[nodiscard]] constexpr Lap lap_after(std::uint32_t laps) noexcept {
  return static_cast<Lap>(laps | 0x8000);
}
[[nodiscard]] constexpr std::uint32_t record_bytes(std::uint32_t frame) noexcept {
  return round_up(kHeaderBytes + frame, kLine);
}
[[nodiscard]] inline std::atomic_ref<std::uint32_t> word_at(std::byte* record) noexcept {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(record));
}
[[nodiscard]] inline std::atomic_ref<std::uint64_t> position_before(std::byte* records) noexcept {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(records - kPageBytes));
}

}  // namespace ring

class RingWriter {
 public:
  // `memory` is kMappedBytes of zeros.
  explicit RingWriter(std::byte* memory) noexcept : records_(memory + kPageBytes) {}

  // Whether `reserve` is sure to find room. The line behind a record is needed too, for the word of
  // the next.
  [[nodiscard]] bool has_room(std::uint32_t frame) const noexcept {
    return tail_ + ring::record_bytes(frame) < limit_;
  }
  // Where to build a frame of so many bytes, or null. Nothing is kept until `push`.
  [[nodiscard]] std::byte* reserve(std::uint32_t frame) noexcept {
    if (!has_room(frame) && !make_room(frame)) [[unlikely]]
      return nullptr;
    return records_ + tail_ + ring::kHeaderBytes;
  }
  void push(std::uint32_t frame, bool icrc_omitted) noexcept {
    const std::uint32_t word = frame | (icrc_omitted ? ring::kIcrcOmitted : 0);
    if (tail_ == published_) {
      first_word_ = word;
    } else {
      store(records_ + tail_, word);
      prefetch_for_stream();
    }
    tail_ += ring::record_bytes(frame);
  }
  // The reader has the lines ahead in its cache, and each store would wait for one in turn.
  void prefetch_for_stream() const noexcept {
    constexpr std::uint32_t kAhead = 8 * ring::kLine;
    if (tail_ + kAhead + 2 * ring::kLine >= limit_) return;
    prefetch_to_write(address_of(records_) + tail_ + kAhead);
    prefetch_to_write(address_of(records_) + tail_ + kAhead + ring::kLine);
  }
  [[nodiscard]] std::uint32_t unpublished_bytes() const noexcept { return tail_ - published_; }
  // Publishes all that has been pushed.
  void commit() noexcept {
    if (tail_ == published_) return;
    // An old payload lies where the reader will look next, and may happen to show this lap.
    const std::uint32_t lap = std::uint32_t{ring::lap_after(laps_)} << ring::kLapShift;
    const auto next = ring::word_at(records_ + tail_);
    if ((next.load(std::memory_order_relaxed) ^ lap) >> ring::kLapShift == 0) [[unlikely]]
      next.store(~lap, std::memory_order_relaxed);
    std::byte* first = records_ + published_;
    store(first + ring::kLinesOffset,
          static_cast<std::uint16_t>(unpublished_bytes() / ring::kLine));
    ring::word_at(first).store(first_word_ | lap, std::memory_order_release);
    published_ = tail_;
  }

  // It takes the cache line from the reader, so not for every frame.
  [[nodiscard]] ring::Position read_position() const noexcept {
    return std::bit_cast<ring::Position>(
        ring::position_before(records_).load(std::memory_order_acquire));
  }
  [[nodiscard]] ring::Position end() const noexcept { return {published_, laps_}; }

  // Where it wraps: from kSmallBytes to kLargeBytes.
  [[nodiscard]] std::uint32_t bytes() const noexcept { return bytes_; }
  void resize(std::uint32_t bytes) noexcept {
    bytes_ = bytes;
    limit_ = std::min(limit_, bytes);
  }
  // The reader has named a position that it cannot have.
  [[nodiscard]] bool is_broken() const noexcept { return broken_; }

 private:
  [[nodiscard, gnu::noinline]] bool make_room(std::uint32_t frame) noexcept;

  std::byte* records_;
  std::uint32_t tail_ = 0;
  std::uint32_t published_ = 0;
  std::uint32_t limit_ = ring::kSmallBytes;  // of what is known to be free
  std::uint32_t first_word_ = 0;
  std::uint32_t laps_ = 0;
  std::uint32_t bytes_ = ring::kSmallBytes;
  bool broken_ = false;
};

class RingReader {
 public:
  // Holds the start of a record, through the longest RoCE headers.
  struct alignas(ring::kLine) Headers : std::array<std::byte, std::size_t{2} * ring::kLine> {};

  explicit RingReader(std::byte* memory) noexcept : records_(memory + kPageBytes) {}

  [[nodiscard]] bool is_ready() const noexcept {
    return head_ != burst_end_ ||
           ring::word_at(records_ + head_).load(std::memory_order_relaxed) >> ring::kLapShift ==
               lap_;
  }
  // Gives the oldest frame, if there is one. The writer may still change it, so its headers are
  // copied to `copy`, and its length is read from there.
  [[nodiscard]] bool peek(Headers& copy, RxFrame& frame) noexcept {
    if (head_ == burst_end_ && !start_burst()) return false;
    const std::byte* record = records_ + head_;
    std::memcpy(copy.data(), record, ring::kLine);
    seal(copy);
    const auto word = load<std::uint32_t>(copy.data());
    const std::uint32_t length = word & ring::kLengthMask;
    const std::uint32_t bytes = ring::record_bytes(length);
    if (bytes > burst_end_ - head_) [[unlikely]]
      return give_up();
    if (bytes > ring::kLine) {
      std::memcpy(&copy[ring::kLine], record + ring::kLine, ring::kLine);
      seal(copy);
    }
    frame = {.bytes = {record + ring::kHeaderBytes, length},
             .headers = &copy[ring::kHeaderBytes],
             .icrc_omitted = (word & ring::kIcrcOmitted) != 0};
    return true;
  }
  void pop(const RxFrame& frame) noexcept {
    head_ += ring::record_bytes(static_cast<std::uint32_t>(frame.bytes.size()));
  }
  // Gives the memory of what has been popped back to the writer.
  void release() const noexcept {
    ring::position_before(records_).store(
        std::bit_cast<std::uint64_t>(ring::Position{head_, laps_}), std::memory_order_release);
  }

  [[nodiscard]] std::uint32_t laps() const noexcept { return laps_; }
  // The writer has named a length that it cannot have. Nothing more is read.
  [[nodiscard]] bool is_broken() const noexcept { return lap_ == kNoLap; }

 private:
  static constexpr std::uint32_t kNoLap = ~0U;
  static constexpr std::uint32_t kPrefetchedBytes = 32 * ring::kLine * 2;

  // Keeps the compiler from reading the ring again in place of the copy.
  static void seal(Headers& copy) noexcept { asm("" : "+m"(copy)); }

  [[nodiscard]] bool start_burst() noexcept {
    std::uint32_t word = ring::word_at(records_ + head_).load(std::memory_order_acquire);
    if (word >> ring::kLapShift != lap_) return false;
    if ((word & ring::kWrap) != 0) [[unlikely]] {
      head_ = burst_end_ = 0;
      lap_ = ring::lap_after(++laps_);
      word = ring::word_at(records_).load(std::memory_order_acquire);
      if (word >> ring::kLapShift != lap_) return false;
    }
    const std::uint32_t bytes =
        ring::kLine *
        std::atomic_ref(*reinterpret_cast<std::uint16_t*>(records_ + head_ + ring::kLinesOffset))
            .load(std::memory_order_relaxed);
    if (bytes == 0 || head_ + bytes >= ring::kLargeBytes) [[unlikely]]
      return give_up();
    burst_end_ = head_ + bytes;
    prefetch_to_read(address_of(records_) + head_ + ring::kLine,
                     std::min(bytes, kPrefetchedBytes) - ring::kLine);
    return true;
  }
  [[nodiscard]] bool give_up() noexcept {
    burst_end_ = head_;
    lap_ = kNoLap;
    return false;
  }

  std::byte* records_;
  std::uint32_t head_ = 0;
  std::uint32_t burst_end_ = 0;
  std::uint32_t lap_ = ring::lap_after(0);
  std::uint32_t laps_ = 0;
};

}  // namespace manaq::softnic
