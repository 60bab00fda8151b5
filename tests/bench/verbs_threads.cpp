// A plain verbs program, for manaq-run. Each of N threads sends 64-byte messages between two QPs of
// its own. It prints the rate of all, in millions a second.
#include <fmt/core.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::uint32_t kDepth = 32;
constexpr std::uint32_t kBytes = 64;

void check(bool holds, const char* what) {
  if (holds) return;
  fmt::print(stderr, "verbs_threads: cannot {}\n", what);
  std::_Exit(1);
}

void connect(ibv_qp* qp, const ibv_qp* peer) {
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_INIT;
  attr.port_num = attr.ah_attr.port_num = attr.ah_attr.is_global = 1;
  attr.path_mtu = IBV_MTU_1024;
  attr.dest_qp_num = peer->qp_num;
  attr.timeout = 14;
  attr.retry_cnt = attr.rnr_retry = 7;
  check(ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) == 0, "read the GID");
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0, "connect a QP");
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

// Closing the context destroys its objects.
class Loopback {
 public:
  explicit Loopback(ibv_pd* pd) : cq_(ibv_create_cq(pd->context, 2 * kDepth, nullptr, nullptr, 0)) {
    const ibv_mr* region = ibv_reg_mr(pd, memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE);
    check(cq_ != nullptr && region != nullptr, "make a CQ and a region");
    lkey_ = region->lkey;
    ibv_qp_init_attr shape{nullptr, cq_, cq_, nullptr, {kDepth, kDepth, 1, 1, 0}, IBV_QPT_RC, 1};
    sender_ = ibv_create_qp(pd, &shape);
    receiver_ = ibv_create_qp(pd, &shape);
    check(sender_ != nullptr && receiver_ != nullptr, "make two QPs");
    connect(sender_, receiver_);
    connect(receiver_, sender_);
  }

  // One post a message, as most programs do.
  void send_some() {
    ibv_sge from{reinterpret_cast<std::uintptr_t>(memory_.data()), kBytes, lkey_};
    ibv_sge into{from.addr + kBytes, kBytes, lkey_};
    ibv_recv_wr receive{0, nullptr, &into, 1};
    ibv_send_wr send{};
    send.sg_list = &from;
    send.num_sge = 1;
    send.opcode = IBV_WR_SEND;
    for (std::uint32_t i = 0; i < kDepth; ++i) {
      ibv_recv_wr* bad_receive = nullptr;
      ibv_send_wr* bad_send = nullptr;
      check(ibv_post_recv(receiver_, &receive, &bad_receive) == 0 &&
                ibv_post_send(sender_, &send, &bad_send) == 0,
            "post");
    }
    std::array<ibv_wc, std::size_t{2} * kDepth> done{};
    for (int left = done.size(); left != 0;) {
      const int count = ibv_poll_cq(cq_, left, done.data());
      check(count >= 0, "poll");
      for (int i = 0; i < count; ++i) check(done.at(i).status == IBV_WC_SUCCESS, "send");
      left -= count;
    }
  }

 private:
  std::array<std::byte, std::size_t{2} * kBytes> memory_{};
  ibv_cq* cq_;
  std::uint32_t lkey_ = 0;
  ibv_qp* sender_ = nullptr;
  ibv_qp* receiver_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  check(argc == 2, "tell how many threads to run");
  ibv_device** devices = ibv_get_device_list(nullptr);
  check(devices != nullptr && *devices != nullptr, "find a device");
  ibv_context* context = ibv_open_device(*devices);
  ibv_pd* pd = context == nullptr ? nullptr : ibv_alloc_pd(context);
  check(pd != nullptr, "open the device");

  constexpr std::chrono::duration<double> kTime{0.5};
  std::vector<std::jthread> threads(std::stoul(argv[1]));
  std::barrier start(std::ssize(threads));
  std::atomic<std::uint64_t> messages = 0;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Loopback loopback(pd);
      start.arrive_and_wait();
      std::uint64_t count = 0;
      for (const auto end = std::chrono::steady_clock::now() + kTime;
           std::chrono::steady_clock::now() < end; count += kDepth)
        loopback.send_some();
      messages += count;
    });
  }
  threads.clear();
  fmt::print("{}\n", static_cast<double>(messages) / kTime.count() / 1e6);
  return ibv_close_device(context);
}
