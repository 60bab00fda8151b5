#include "softnic/device/ethernet_vport.hpp"

#include <rte_ether.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "base/addresses.hpp"
#include "softnic/device/ethernet_offloads.hpp"
#include "softnic/device/gdma.hpp"

namespace manaq::softnic {
namespace {

using hw::FrameStatus;
namespace tx = hw::tx;

constexpr std::uint32_t kMaxSendSges = 31;
// The most that Linux hands over for segmentation.
constexpr std::size_t kMaxPacketBytes = 512U << 10;
constexpr std::size_t kAddressesBytes = offsetof(rte_ether_hdr, ether_type);
constexpr MacAddress kBroadcast{{0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF}};

// Copies between `bytes` and those of a list from `offset` on. False if any is out of reach.
template <class Bytes>
bool copy(const DmaSpace& space, const SgeList& list, std::size_t offset, Bytes bytes) noexcept {
  for (std::uint32_t i = 0; i < list.count && !bytes.empty(); ++i) {
    const hw::Sge sge = list[i];
    const std::size_t skipped = std::min<std::size_t>(offset, sge.length);
    const Bytes part = bytes.first(std::min(bytes.size(), sge.length - skipped));
    offset -= skipped;
    bytes = bytes.subspan(part.size());
    if (sge.key != kBusAddressKey || sge.address >= DmaSpace::kBytes) return false;
    if constexpr (std::is_const_v<typename Bytes::element_type>) {
      if (!space.write(sge.address + skipped, part)) return false;
    } else {
      if (!space.read(sge.address, part)) return false;
    }
  }
  return bytes.empty();
}

hw::EthernetCounter counter_of(FrameStatus failure) noexcept {
  switch (failure) {
    case FrameStatus::bad_source: return hw::tx_bad_source;
    case FrameStatus::too_long: return hw::tx_too_long;
    case FrameStatus::bad_ether_type: return hw::tx_bad_ether_type;
    case FrameStatus::bad_vport_offset: return hw::tx_bad_vport_offset;
    case FrameStatus::bad_vlan: return hw::tx_bad_vlan;
    case FrameStatus::queue_disabled: return hw::tx_queue_errors;
    default: return hw::tx_bad_oob;
  }
}

}  // namespace

void EthernetQueue::complete(FrameStatus status, hw::FrameCqe cqe) noexcept {
  cqe.kind = raw(status) | hw::frame::IsCompletion::kMask;
  completions.push_whole(work.source(), cqe);
}

Vport::Vport(Adapter& adapter, PacketWriter& writer, std::uint16_t index)
    : adapter_(adapter),
      writer_(writer),
      index_(index),
      mac_(adapter.mac_of_vport(index)),
      packet_(kMaxPacketBytes),
      frame_(frame_bytes(adapter.port.mtu())) {
  if (is_linked()) adapter.to_host = this;
}

Vport::~Vport() {
  if (!is_linked()) return;
  adapter_.to_host = nullptr;
  adapter_.rcu.synchronize();
}

void Vport::set_queue(hw::QueueType type, std::unique_ptr<EthernetQueue> queue) noexcept {
  const std::scoped_lock lock(mutex_);
  (type == hw::QueueType::sq ? sq_ : rq_) = std::move(queue);
  if (rq_ == nullptr) receiving_ = false;
}

void Vport::set_receiving(bool receiving) noexcept {
  const std::scoped_lock lock(mutex_);
  receiving_ = receiving;
}

void Vport::fence() noexcept {
  const std::scoped_lock lock(mutex_);
  rq_->complete(FrameStatus::fence);
}

hw::EthernetCounters Vport::counters() noexcept {
  const std::scoped_lock lock(mutex_);
  return counters_;
}

void Vport::ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
  const hw::QueueId id{static_cast<std::uint32_t>(hw::doorbell::Queue::of(value))};
  const std::scoped_lock lock(mutex_);
  for (EthernetQueue* queue : {sq_.get(), rq_.get()}) {
    if (queue == nullptr || queue->completions.page() != page) continue;
    if (offset == hw::kCqDoorbell && id == queue->completions.id()) queue->completions.ring(value);
    const bool sends = queue == sq_.get();
    const bool named = sends ? offset == hw::kSqDoorbell && id == wq_id(hw::QueueType::sq)
                             : offset == hw::kRqDoorbell && id == wq_id(hw::QueueType::rq);
    if (!named || !queue->work.ring(value)) continue;
    while (sends && !queue->disabled && !queue->work.empty()) send_next();
  }
  if (!writer_.idle()) writer_.flush(true);
}

void Vport::send_next() noexcept {
  const std::uint32_t position = sq_->work.head();
  auto wqe = sq_->work.read<hw::TxWqe>(position);
  const auto oob = static_cast<hw::OobSize>(hw::wqe::Oob::of(wqe.header.shape));
  if (oob == hw::OobSize::small) wqe.tagging = wqe.long_route = 0;
  WqeExtent extent;
  const bool whole = (oob == hw::OobSize::small || oob == hw::OobSize::large) &&
                     sq_->work.measure(position, wqe.header, kMaxSendSges, extent);
  const FrameStatus status = whole ? send(wqe, extent.list) : FrameStatus::queue_disabled;
  if (whole) sq_->work.release_up_to(extent.end);
  sq_->disabled = status == FrameStatus::queue_disabled;
  if (status != FrameStatus::sent) ++counters_[counter_of(status)];
  if (status != FrameStatus::sent || tx::NoCqe::of(wqe.control) == 0)
    sq_->complete(status, {.value = position});
}

bool Vport::is_for_this_queue(const hw::TxWqe& wqe) const noexcept {
  const bool large = hw::wqe::Oob::of(wqe.header.shape) == raw(hw::OobSize::large);
  return tx::Format::of(wqe.control) == (large ? 1 : 0) &&
         tx::Cq::of(wqe.control) == raw(sq_->completions.id()) &&
         tx::SqFrame::of(wqe.route) == raw(wq_id(hw::QueueType::sq)) >> tx::kSqFrameShift;
}

FrameStatus Vport::send(const hw::TxWqe& wqe, const SgeList& list) noexcept {
  if (!is_for_this_queue(wqe)) return FrameStatus::bad_oob;
  // An offset that fits the short field may stay there in a large OOB.
  const std::uint32_t given = tx::LongVportOffset::of(wqe.long_route);
  if ((given != 0 ? given : tx::ShortVportOffset::of(wqe.route)) != offset())
    return FrameStatus::bad_vport_offset;

  const std::uint64_t bytes = list.length();
  if (bytes > packet_.all().size()) return FrameStatus::too_long;
  const std::span packet = packet_.all().first(bytes);
  if (!copy(adapter_.dma, list, 0, packet)) return FrameStatus::queue_disabled;

  const OutgoingFrames frames(wqe, packet, std::min<std::size_t>(list[0].length, bytes),
                              adapter_.port.mtu());
  if (frames.status() != FrameStatus::sent) return frames.status();
  if (load<MacAddress>(&packet[offsetof(rte_ether_hdr, src_addr)]) != mac_)
    return FrameStatus::bad_source;
  emit(frames);
  return FrameStatus::sent;
}

// What finds no room is lost, as it would be further along a congested path.
void Vport::emit(const OutgoingFrames& frames) noexcept {
  for (std::size_t i = 0; i < frames.count(); ++i) {
    const std::size_t bytes = frames.write(i, frame_.data());
    if (is_linked() && !writer_.relay(std::span(frame_).first(bytes))) {
      counters_[hw::tx_queue_errors] += frames.count() - i;
      return;
    }
    count(hw::tx_all_bytes, hw::tx_by_destination, load<MacAddress>(packet_.all().data()), bytes);
  }
}

bool Vport::deliver(std::span<const std::byte> frame) noexcept {
  if (frame.size() < sizeof(rte_ether_hdr)) return false;
  const auto destination = load<MacAddress>(frame.data());
  if (destination != mac_ && !is_group(destination)) return false;

  const std::scoped_lock lock(mutex_);
  if (!receiving_ || rq_->disabled || rq_->work.empty()) {
    ++counters_[receiving_ ? hw::rx_no_buffer : hw::rx_vport_off];
    return false;
  }
  if (!receive(frame)) return false;
  count(hw::rx_all_bytes, hw::rx_by_destination, destination, frame.size());
  return true;
}

// A VLAN tag goes into the CQE: buffers have no room for it.
bool Vport::receive(std::span<const std::byte> frame) noexcept {
  hw::FrameCqe cqe{.receive_position = rq_->work.head()};
  std::span rest = frame.subspan(kAddressesBytes);
  if (rest.size() >= sizeof(rte_vlan_hdr) + sizeof(rte_be16_t) &&
      load<rte_be16_t>(rest.data()) == swap16(RTE_ETHER_TYPE_VLAN)) {
    cqe.vlan = hw::frame::TagRemoved::kMask |
               hw::frame::Vlan::of(swap16(load<rte_be16_t>(&rest[sizeof(rte_be16_t)])));
    rest = rest.subspan(sizeof(rte_vlan_hdr));
  }
  cqe.value = static_cast<std::uint32_t>(kAddressesBytes + rest.size());

  WqeExtent extent;
  rq_->disabled = !rq_->work.measure_receive(rq_->work.head(), hw::kMaxRecvSges, extent);
  const bool fits = !rq_->disabled && extent.list.length() >= cqe.value;
  if (fits) {
    rq_->disabled = !copy(adapter_.dma, extent.list, 0, frame.first(kAddressesBytes)) ||
                    !copy(adapter_.dma, extent.list, kAddressesBytes, rest);
  }
  if (rq_->disabled) {
    ++counters_[hw::rx_no_buffer];
    return false;
  }
  rq_->work.release_up_to(extent.end);
  rq_->complete(fits ? FrameStatus::received : FrameStatus::truncated, cqe);
  return fits;
}

void Vport::count(hw::EthernetCounter all_bytes, hw::EthernetCounter by_destination,
                  const MacAddress& destination, std::size_t bytes) noexcept {
  const std::size_t group = destination == kBroadcast ? 1 : 2;
  const std::size_t packets = by_destination + 2 * (is_group(destination) ? group : 0);
  counters_[all_bytes] += bytes;
  ++counters_[packets];
  counters_[packets + 1] += bytes;
}

}  // namespace manaq::softnic
