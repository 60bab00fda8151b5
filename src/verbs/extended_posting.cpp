// `ibv_wr_start` and its kin build an ordinary list of work requests, and post it whole.
#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "verbs/queue_pair.hpp"

namespace manaq::verbs {
namespace {

std::uint64_t operations_of(ibv_qp_type type, const Limits& limits) noexcept {
  std::uint64_t all = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  if (type == IBV_QPT_UD) return all;
  all |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
  if (type == IBV_QPT_UC) return all;
  all |= IBV_QP_EX_WITH_RDMA_READ;
  if (limits.atomics)
    all |= IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  if (limits.max_mw != 0) all |= IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;
  if (limits.send_with_invalidate) all |= IBV_QP_EX_WITH_SEND_WITH_INV;
  return all;
}

PendingRequest& pending_of(ibv_qp_ex* qp) noexcept { return *Qp::of(qp).pending(); }

void spoil(PendingRequest& pending, int error) noexcept {
  if (pending.error == 0) pending.error = error;
}

// The vectors have a spare place at the end, which the requests that do not fit share.
ibv_send_wr& newest(ibv_qp_ex* qp) noexcept {
  PendingRequest& pending = pending_of(qp);
  if (pending.count == 0) spoil(pending, EINVAL);
  return pending.requests[std::clamp<std::size_t>(pending.count, 1, pending.requests.size()) - 1];
}

std::size_t place_of(ibv_qp_ex* qp, const ibv_send_wr& request) noexcept {
  return &request - pending_of(qp).requests.data();
}

ibv_send_wr& begin(ibv_qp_ex* qp, ibv_wr_opcode opcode) noexcept {
  PendingRequest& pending = pending_of(qp);
  // The flags of the operations lie in the order of their opcodes.
  if ((pending.operations >> opcode & 1) == 0) spoil(pending, EINVAL);
  if (++pending.count >= pending.requests.size()) spoil(pending, ENOMEM);
  ibv_send_wr& request = newest(qp);
  request = {};
  request.wr_id = qp->wr_id;
  request.opcode = opcode;
  request.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;
  return request;
}
static_assert(IBV_QP_EX_WITH_RDMA_WRITE == 1 << IBV_WR_RDMA_WRITE &&
              IBV_QP_EX_WITH_SEND_WITH_INV == 1 << IBV_WR_SEND_WITH_INV);

ibv_send_wr& begin_remote(ibv_qp_ex* qp, ibv_wr_opcode opcode, std::uint32_t rkey,
                          std::uint64_t address) noexcept {
  ibv_send_wr& request = begin(qp, opcode);
  request.wr.rdma = {address, rkey};
  return request;
}

void set_sges(ibv_qp_ex* qp, std::size_t count, const ibv_sge* sges) noexcept {
  const std::uint32_t most = Qp::of(qp).capacity().max_send_sge;
  if (count > most) return spoil(pending_of(qp), EINVAL);
  ibv_send_wr& request = newest(qp);
  request.sg_list = &pending_of(qp).sges[place_of(qp, request) * most];
  request.num_sge = static_cast<int>(count);
  std::copy_n(sges, count, request.sg_list);
}

void set_inline_data(ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* buffers) noexcept {
  const std::uint32_t most = Qp::of(qp).capacity().max_inline_data;
  ibv_send_wr& request = newest(qp);
  std::byte* const start = pending_of(qp).inline_data.data() + place_of(qp, request) * most;
  ibv_sge copy{.addr = address_of(start), .length = 0, .lkey = 0};
  for (const ibv_data_buf& buffer : std::span(buffers, count)) {
    if (buffer.length > most - copy.length) return spoil(pending_of(qp), EINVAL);
    std::copy_n(static_cast<const std::byte*>(buffer.addr), buffer.length, start + copy.length);
    copy.length += static_cast<std::uint32_t>(buffer.length);
  }
  set_sges(qp, copy.length != 0 ? 1 : 0, &copy);
  if (copy.length != 0) request.send_flags |= IBV_SEND_INLINE;
}

// What the driver would refuse only after it had posted the requests before.
bool is_sound(const ibv_send_wr& request, const Qp& qp) noexcept {
  constexpr unsigned kFlags =
      IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  const Limits& limits = Context::unchecked(qp.qp_base.context).device().limits();
  std::uint64_t length = 0;
  for (int i = 0; i < request.num_sge; ++i) length += request.sg_list[i].length;
  if ((request.send_flags & ~kFlags) != 0) return false;
  if (qp.qp_base.qp_type == IBV_QPT_UD)
    return request.wr.ud.ah != nullptr && length <= mtu_bytes(limits.active_mtu);
  if (request.opcode == IBV_WR_BIND_MW)
    return request.bind_mw.mw != nullptr && is_bindable(request.bind_mw.bind_info);
  const bool is_atomic =
      request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  return is_atomic ? length == sizeof(std::uint64_t) : length <= limits.max_msg_sz;
}

void start_draft(ibv_qp_ex* qp) {
  PendingRequest& pending = pending_of(qp);
  pending.mutex.lock();
  pending.count = 0;
  pending.error = Qp::of(qp).tag().is_inherited() ? EIO : 0;
}

int post_draft(ibv_qp_ex* qp) {
  PendingRequest& pending = pending_of(qp);
  const std::scoped_lock lock(std::adopt_lock, pending.mutex);
  if (pending.error != 0 || pending.count == 0) return pending.error;
  for (std::size_t i = 0; i < pending.count; ++i) {
    if (!is_sound(pending.requests[i], Qp::of(qp))) return EINVAL;
    if (i != 0) pending.requests[i - 1].next = &pending.requests[i];
  }
  ibv_send_wr* bad = nullptr;
  return Qp::of(qp).post(pending.requests.data(), &bad, pending.count);
}

void install_builders(ibv_qp_ex& table) noexcept {
  using std::uint32_t, std::uint64_t;
  table.wr_send = [](ibv_qp_ex* qp) { begin(qp, IBV_WR_SEND); };
  table.wr_send_imm = [](ibv_qp_ex* qp, __be32 data) {
    begin(qp, IBV_WR_SEND_WITH_IMM).imm_data = data;
  };
  table.wr_send_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    begin(qp, IBV_WR_SEND_WITH_INV).invalidate_rkey = rkey;
  };
  table.wr_local_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    begin(qp, IBV_WR_LOCAL_INV).invalidate_rkey = rkey;
  };
  table.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    begin_remote(qp, IBV_WR_RDMA_READ, rkey, address);
  };
  table.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    begin_remote(qp, IBV_WR_RDMA_WRITE, rkey, address);
  };
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 data) {
    begin_remote(qp, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = data;
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
    begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, add, 0, rkey};
  };
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t rkey, const ibv_mw_bind_info* to) {
    begin(qp, IBV_WR_BIND_MW).bind_mw = {window, rkey, *to};
  };
}

void install_setters(ibv_qp_ex& table) noexcept {
  using std::uint32_t, std::uint64_t;
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    newest(qp).wr.ud = {ah, qpn, qkey};
  };
  table.wr_set_sge_list = set_sges;
  table.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
    const ibv_sge sge{address, length, lkey};
    set_sges(qp, 1, &sge);
  };
  table.wr_set_inline_data_list = set_inline_data;
  table.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, std::size_t length) {
    const ibv_data_buf buffer{address, length};
    set_inline_data(qp, 1, &buffer);
  };
}

}  // namespace

std::unique_ptr<PendingRequest> install_extended_posting(Qp& qp, std::uint64_t operations) {
  const Limits& limits = Context::unchecked(qp.qp_base.context).device().limits();
  require_support((operations & ~operations_of(qp.qp_base.qp_type, limits)) == 0,
                  "create a queue pair", "one of its send_ops_flags");
  const std::size_t places = qp.capacity().max_send_wr + 1;
  auto pending = std::make_unique<PendingRequest>();
  pending->operations = operations;
  pending->requests.resize(places);
  pending->sges.resize(places * qp.capacity().max_send_sge);
  pending->inline_data.resize(places * qp.capacity().max_inline_data);
  qp.wr_start = start_draft;
  qp.wr_complete = post_draft;
  qp.wr_abort = [](ibv_qp_ex* of) { pending_of(of).mutex.unlock(); };
  install_builders(qp);
  install_setters(qp);
  return pending;
}

}  // namespace manaq::verbs
