// `ibv_start_poll` and its kin, over ordinary polls of one completion.
#include "verbs/completion_queue.hpp"

namespace manaq::verbs {
namespace {

int next_poll(ibv_cq_ex* cq) {
  auto& [mutex, completion, stamp] = Cq::of(cq).cursor();
  const int count = Cq::of(cq).poll({&completion, 1}, &stamp);
  if (count <= 0) return count == 0 ? ENOENT : -count;
  cq->status = completion.status;
  cq->wr_id = completion.wr_id;
  return 0;
}

void end_poll(ibv_cq_ex* cq) { Cq::of(cq).cursor().mutex.unlock(); }

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) return EINVAL;
  if (Cq::of(cq).tag().is_inherited()) return EIO;
  Cq::of(cq).cursor().mutex.lock();
  const int number = next_poll(cq);
  if (number != 0) end_poll(cq);
  return number;
}

template <auto Field, class Value>
void read_with(Value (*&reader)(ibv_cq_ex*)) noexcept {
  reader = [](ibv_cq_ex* cq) -> Value { return Cq::of(cq).cursor().completion.*Field; };
}

}  // namespace

void install_extended_polling(ibv_cq_ex& cq) noexcept {
  using namespace std::chrono;
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = end_poll;
  read_with<&ibv_wc::opcode>(cq.read_opcode);
  read_with<&ibv_wc::vendor_err>(cq.read_vendor_err);
  read_with<&ibv_wc::byte_len>(cq.read_byte_len);
  read_with<&ibv_wc::qp_num>(cq.read_qp_num);
  read_with<&ibv_wc::src_qp>(cq.read_src_qp);
  read_with<&ibv_wc::wc_flags>(cq.read_wc_flags);
  read_with<&ibv_wc::slid>(cq.read_slid);
  read_with<&ibv_wc::sl>(cq.read_sl);
  read_with<&ibv_wc::dlid_path_bits>(cq.read_dlid_path_bits);
  cq.read_imm_data = [](ibv_cq_ex* of) { return Cq::of(of).cursor().completion.imm_data; };
  cq.read_completion_ts = [](ibv_cq_ex* of) -> std::uint64_t {
    return nanoseconds(Cq::of(of).cursor().stamp.time_since_epoch()).count();
  };
  cq.read_completion_wallclock_ns = [](ibv_cq_ex* of) -> std::uint64_t {
    const nanoseconds age = steady_clock::now() - Cq::of(of).cursor().stamp;
    return nanoseconds(system_clock::now().time_since_epoch() - age).count();
  };
}

}  // namespace manaq::verbs
