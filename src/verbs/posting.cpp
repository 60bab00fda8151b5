// Lists of work requests become the driver's batches.
#include <algorithm>
#include <array>

#include "verbs/address_handle.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/receive_lists.hpp"

namespace manaq::verbs {
inline int Qp::translate(const ibv_send_wr& from, std::size_t place) noexcept {
  auto& made_sges = shard_.batch().made_sges;
  SendRequest& to = shard_.batch().sends[place];
  to.wr_id = from.wr_id;
  to.sges = sges_of(from);
  to.opcode = from.opcode;
  to.flags = from.send_flags;
  to.imm_data = from.imm_data;
  if (qp_base.qp_type == IBV_QPT_UD) {
    if (from.wr.ud.ah == nullptr) return EINVAL;
    if (from.opcode != IBV_WR_SEND && from.opcode != IBV_WR_SEND_WITH_IMM) return EINVAL;
    to.to = static_cast<const Ah*>(from.wr.ud.ah)
                ->native.to(from.wr.ud.remote_qpn, from.wr.ud.remote_qkey);
  } else {
    to.remote = {from.wr.rdma.remote_addr, from.wr.rdma.rkey};
  }

  switch (from.opcode) {
    case IBV_WR_SEND_WITH_INV: to.remote.rkey = from.invalidate_rkey; [[fallthrough]];
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      if ((to.flags & IBV_SEND_INLINE) == 0 || device_takes_inline_) return 0;
      if (from.num_sge < 0) return EINVAL;
      if (std::ranges::all_of(to.sges, [](const ibv_sge& part) { return part.length == 0; })) {
        to.sges = {};
      } else {
        const auto copy = bounce_ ? bounce_->copy(place, to.sges) : std::nullopt;
        if (!copy) return EINVAL;
        to.sges = {&(made_sges[place] = *copy), 1};
      }
      break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      to.remote = {from.wr.atomic.remote_addr, from.wr.atomic.rkey};
      to.compare_add = from.wr.atomic.compare_add;
      to.swap = from.wr.atomic.swap;
      break;
    case IBV_WR_LOCAL_INV:
      to.remote.rkey = from.invalidate_rkey;
      to.sges = {};
      break;
    case IBV_WR_BIND_MW: {
      const ibv_mw_bind_info& part = from.bind_mw.bind_info;
      if (from.bind_mw.mw == nullptr || !is_bindable(part)) return EINVAL;
      made_sges[place] = {part.addr, static_cast<std::uint32_t>(part.length),
                          part.mr != nullptr ? part.mr->lkey : 0};
      to.sges = {&made_sges[place], 1};
      to.remote = {part.addr, static_cast<const Mw*>(from.bind_mw.mw)->key_like(from.bind_mw.rkey)};
      to.access = part.mw_access_flags;
      break;
    }
    case IBV_WR_RDMA_READ: break;
    default: return EINVAL;
  }
  to.flags &= ~IBV_SEND_INLINE;  // the data has been copied, or there is none
  return 0;
}

inline int Qp::post_batches(ibv_send_wr* next, ibv_send_wr** bad) noexcept {
  while (next != nullptr) {
    ibv_send_wr* const first = next;
    std::size_t count = 0;
    int error = 0;
    for (; next != nullptr && count < Shard::kBatch; next = next->next, ++count) {
      error = translate(*next, count);
      if (error != 0) [[unlikely]]
        break;
    }
    const Posted posted = native_->post_send({shard_.batch().sends.data(), count});
    if (bounce_) bounce_->advance(posted.count);
    if (!posted) [[unlikely]]
      return refused(first, posted, bad);
    if (error != 0) [[unlikely]] {
      *bad = next;
      return error;
    }
  }
  return 0;
}

// The one that is to fail gets a key that the device refuses when its turn comes. So all before it
// end as they would have, in every run.
[[gnu::noinline]] int Qp::post_counted(ibv_send_wr* next, ibv_send_wr** bad) noexcept {
  ibv_sge nowhere{.addr = 0, .length = 1, .lkey = 0};
  for (; next != nullptr; next = next->next) {
    ibv_send_wr one = *next;
    one.next = nullptr;
    const injection::Failure failure = injection::count_request();
    if (failure != injection::Failure::none) {
      one.opcode = IBV_WR_SEND;
      one.send_flags = IBV_SEND_SIGNALED | (qp_base.qp_type == IBV_QPT_RC ? IBV_SEND_FENCE : 0);
      one.sg_list = &nowhere;
      one.num_sge = 1;
    }
    if (const int number = post_batches(&one, bad); number != 0) {
      injection::take_back_request();
      *bad = next;
      return number;
    }
    if (failure != injection::Failure::none) send_cq_.expect(failure, qp_base.qp_num);
  }
  return 0;
}

[[gnu::flatten]] int Qp::post(ibv_send_wr* next, ibv_send_wr** bad, std::size_t whole) noexcept {
  if (const int number = refusal_of(Verb::post_send); number != 0) [[unlikely]] {
    *bad = next;
    return number;
  }
  const Uncancellable uncancellable(port_may_call_kernel);
  const std::scoped_lock lock(shard_);
  shard_.note_use();
  if (whole != 0 && !native_->has_room_for(whole)) return ENOMEM;
  if (injection::counts_requests.load(std::memory_order_relaxed)) [[unlikely]]
    return post_counted(next, bad);
  return post_batches(next, bad);
}

[[gnu::flatten]] int Qp::post(ibv_recv_wr* next, ibv_recv_wr** bad) noexcept {
  return post_receives(*this, Verb::post_recv, shard_, *native_, next, bad);
}

void install_posting(ibv_context_ops& table) noexcept {
  table.post_send = [](ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
    return Qp::of(qp).post(first, bad);
  };
  table.post_recv = [](ibv_qp* qp, ibv_recv_wr* first, ibv_recv_wr** bad) {
    return Qp::of(qp).post(first, bad);
  };
}

}  // namespace manaq::verbs
