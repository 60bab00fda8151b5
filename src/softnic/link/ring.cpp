#include "softnic/link/ring.hpp"

namespace manaq::softnic {

bool RingWriter::make_room(std::uint32_t frame) noexcept {
  const ring::Position reader = read_position();
  const bool same_lap = reader.laps == laps_;
  broken_ |= same_lap ? reader.offset > published_
                      : reader.laps + 1 != laps_ || reader.offset >= ring::kLargeBytes;
  if (broken_) return false;
  limit_ = same_lap ? bytes_ : std::min(bytes_, round_down(reader.offset, ring::kLine));
  if (has_room(frame) || !same_lap) return has_room(frame);

  commit();
  ring::word_at(records_ + tail_)
      .store(ring::kWrap | std::uint32_t{ring::lap_after(laps_)} << ring::kLapShift,
             std::memory_order_release);
  ++laps_;
  tail_ = published_ = 0;
  limit_ = std::min(bytes_, round_down(reader.offset, ring::kLine));
  return has_room(frame);
}

}  // namespace manaq::softnic
