#include "cm/mad_queue.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "manaq/completion_queue.hpp"
#include "net/packets.hpp"

namespace manaq::cm {
namespace {

constexpr std::uint32_t kSends = 256;
constexpr std::uint32_t kReceives = 1024;
constexpr std::uint32_t kReceiveBytes = kGrhBytes + sizeof(wire::Mad);
constexpr std::size_t kMostWaiting = 16384;

GsiOptions sizes_for(const Limits& limits) noexcept {
  const std::uint32_t most = std::min(limits.max_qp_wr, limits.max_cqe / 2);
  return {.max_send_wr = std::min(kSends, most), .max_recv_wr = std::min(kReceives, most)};
}

}  // namespace

MadQueue::MadQueue(const Device& device, const Context& context, Stats& stats)
    : device_(driver_of(device)),
      stats_(stats),
      sizes_(sizes_for(device.limits())),
      domain_(device),
      outgoing_(MemoryRegion::allocate(domain_, sizes_.max_send_wr * sizeof(wire::Mad), 0)),
      incoming_(MemoryRegion::allocate(domain_, std::size_t{sizes_.max_recv_wr} * kReceiveBytes,
                                       IBV_ACCESS_LOCAL_WRITE)),
      handles_(sizes_.max_send_wr),
      qp_(domain_, context, sizes_) {
  for (std::uint64_t slot = 0; slot < sizes_.max_recv_wr; ++slot) post_receives({&slot, 1});
  if (!failure_.empty())
    throw Error(std::errc::io_error, {.action = "start the connection manager", .cause = failure_});
}

void MadQueue::send(const MadPath& mad_path, const wire::Mad& mad) {
  if (waiting_.size() == kMostWaiting) {
    ++stats_.drop_congested;
    return;
  }
  waiting_.push_back({mad_path, mad});
}

void MadQueue::post_sends() {
  while (!waiting_.empty() && in_flight() < handles_.size()) {
    const std::size_t count = std::min({kBatch, waiting_.size(), handles_.size() - in_flight()});
    std::array<ibv_sge, kBatch> sges{};
    std::array<GsiSend, kBatch> requests;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t slot = (posted_ + i) % handles_.size();
      const auto& [mad_path, mad] = waiting_[i];
      store(&outgoing_.bytes()[slot * sizeof mad], mad);
      sges[i] = outgoing_.sge(slot * sizeof mad, sizeof mad);
      requests[i] = {
          .sges = {&sges[i], 1},
          .to = {handles_[slot].emplace(device_, mad_path.path).vector(), kGsiQpn, kGsiQkey},
          .pkey_index = mad_path.pkey_index};
    }
    const Posted posted = qp_.post_send(std::span(requests).first(count));
    posted_ += posted.count;
    stats_.sent += posted.count;
    waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(posted.count));
    if (posted.status != PostStatus::queue_full) check(posted);
    if (!posted) return;
  }
}

void MadQueue::post_receives(std::span<const std::uint64_t> slots) {
  std::array<ibv_sge, kBatch> sges{};
  std::array<RecvRequest, kBatch> requests;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    sges[i] = incoming_.sge(slots[i] * kReceiveBytes, kReceiveBytes);
    requests[i] = {.wr_id = slots[i], .sges = {&sges[i], 1}};
  }
  check(qp_.post_recv(std::span(requests).first(slots.size())));
}

void MadQueue::check(const Posted& posted) {
  if (!posted && failure_.empty())
    failure_ = fmt::format("QP 1 refused a request: {}", describe(posted.status));
}

bool MadQueue::take(std::span<const ibv_wc> completions, std::vector<AddressedMad>& arrivals) {
  std::array<std::uint64_t, kBatch> slots{};
  std::size_t emptied = 0;
  for (const ibv_wc& completion : completions) {
    if (completion.status != IBV_WC_SUCCESS) {
      if (failure_.empty()) failure_ = "QP 1 failed: " + describe(completion);
      return false;
    }
    if ((completion.opcode & IBV_WC_RECV) == 0) {
      handles_[completed_++ % handles_.size()].reset();
    } else {
      read(completion, arrivals);
      slots[emptied++] = completion.wr_id;
    }
  }
  post_receives(std::span(slots).first(emptied));
  return true;
}

void MadQueue::read(const ibv_wc& completion, std::vector<AddressedMad>& arrivals) {
  ++stats_.received;
  const std::span<const std::byte> buffer =
      incoming_.bytes().subspan(completion.wr_id * kReceiveBytes, kReceiveBytes);
  const std::optional<queues::Path> path = driver::way_back(buffer.first<kGrhBytes>());
  const auto mad = load<wire::Mad>(&buffer[kGrhBytes]);
  if (completion.byte_len != kReceiveBytes || completion.src_qp != kGsiQpn || !path ||
      !net::is_unicast(path->destination) || !device_->routing().owns(path->source) ||
      path->source.is_ipv4() != path->destination.is_ipv4()) {
    ++stats_.drop_malformed;
  } else if (mad.kind.get() != wire::Mad::kCmSend) {
    ++stats_.drop_unsupported;
  } else {
    arrivals.push_back({{*path, completion.pkey_index}, mad});
  }
}

}  // namespace manaq::cm
