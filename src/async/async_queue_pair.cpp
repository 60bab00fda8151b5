#include "manaq/async_queue_pair.hpp"

#include <endian.h>

#include "async/async_qp.hpp"
#include "async/recipient.hpp"
#include "base/fail.hpp"

namespace manaq {
namespace {

// What a request has no form for becomes one that the driver refuses.
constexpr ibv_wr_opcode kNoSuchOperation = IBV_WR_TSO;

// Copying a constant is quicker than clearing a new request.
template <ibv_wr_opcode Opcode>
const SendRequest& blank() noexcept {
  static const SendRequest kBlank{.opcode = Opcode};
  return *opaque(&kBlank);  // or the compiler clears after all
}

inline void apply(const SendOptions& options, ibv_wr_opcode with_immediate,
                  SendRequest& posting) noexcept {
  if (options.fence) posting.flags |= IBV_SEND_FENCE;
  if (options.solicited) posting.flags |= IBV_SEND_SOLICITED;
  if (options.immediate) {
    posting.opcode = with_immediate;
    posting.imm_data = htobe32(*options.immediate);
  }
  if (options.invalidate) {
    posting.opcode = posting.opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_INV : kNoSuchOperation;
    posting.remote.rkey = *options.invalidate;
  }
}

Task<> wait_until_closed(std::shared_ptr<async::AsyncQp> queues) { co_await queues->closed(); }

Task<> connect_to(std::shared_ptr<async::AsyncQp> queues, Peer peer, ConnectOptions options) {
  const std::function<void(QueuePair&)> connect = [&](QueuePair& qp) { qp.connect(peer, options); };
  Worker& worker = queues->reactor().worker();
  try {
    // Finding the peer may take seconds, which other commands must not wait behind.
    const ibv_ah_attr way = driver_of(worker.device())->routing().attributes_for(peer.address);
    co_await async::await_neighbour(worker, peer.address,
                                    worker.device().addresses().at(way.grh.sgid_index));
    co_await queues->configure(connect);
  } catch (const std::exception& failure) {
    queues->close(failure.what());
    throw;
  }
  queues->ends.peer.address = peer.address;
  queues->allow_sends();
}

}  // namespace

AsyncQueuePair& AsyncQueuePair::operator=(AsyncQueuePair&& other) noexcept {
  if (this != &other) close();
  queues_ = std::move(other.queues_);
  return *this;
}

[[gnu::flatten]] Operation AsyncQueuePair::receive(const Payload& into) {
  return queues_->receive(into);
}

Operation AsyncQueuePair::post(const SendRequest& request) {
  const Payload payload = request.sges.size() == 1 ? Payload(request.sges[0]) : request.sges;
  return queues_->send(payload, request, [&](SendRequest& posting, async::Request&) {
    posting.flags &= ~unsigned{IBV_SEND_SIGNALED};
  });
}

void AsyncQueuePair::close() noexcept {
  if (queues_ != nullptr) queues_->close("it was closed at this end");
}

Task<> AsyncQueuePair::closed() const { return wait_until_closed(queues_); }

bool AsyncQueuePair::is_open() const noexcept { return queues_->is_open(); }

const std::string& AsyncQueuePair::why_closed() const noexcept { return queues_->why_closed(); }

Worker& AsyncQueuePair::worker() const { return queues_->reactor().worker(); }

std::uint32_t AsyncQueuePair::number() const noexcept { return queues_->number(); }

const QueuePairOptions& AsyncQueuePair::options() const noexcept { return queues_->options(); }

QueuePairCounters AsyncQueuePair::counters() const noexcept { return queues_->counters(); }

[[gnu::flatten]] Operation Connection::send(const Payload& message) {
  return queues().send(message, blank<IBV_WR_SEND>(), [](SendRequest&, async::Request&) {});
}

Operation Connection::send(const Payload& message, const SendOptions& options) {
  return queues().send(message, blank<IBV_WR_SEND>(), [&](SendRequest& posting, async::Request&) {
    apply(options, IBV_WR_SEND_WITH_IMM, posting);
  });
}

Operation Connection::write(const Payload& from, RemoteMemory to, const SendOptions& options) {
  return queues().send(from, blank<IBV_WR_RDMA_WRITE>(),
                       [&](SendRequest& posting, async::Request&) {
                         posting.remote = to;
                         apply(options, IBV_WR_RDMA_WRITE_WITH_IMM, posting);
                       });
}

Operation Connection::read(const Payload& into, RemoteMemory from, const SendOptions& options) {
  return queues().send(into, blank<IBV_WR_RDMA_READ>(), [&](SendRequest& posting, async::Request&) {
    posting.remote = from;
    apply(options, kNoSuchOperation, posting);
  });
}

Operation Connection::fetch_add(const Payload& before, RemoteMemory word, std::uint64_t addend) {
  return queues().send(before, blank<IBV_WR_ATOMIC_FETCH_AND_ADD>(),
                       [&](SendRequest& posting, async::Request&) {
                         posting.remote = word;
                         posting.compare_add = addend;
                       });
}

Operation Connection::compare_swap(const Payload& before, RemoteMemory word, std::uint64_t expected,
                                   std::uint64_t desired) {
  return queues().send(before, blank<IBV_WR_ATOMIC_CMP_AND_SWP>(),
                       [&](SendRequest& posting, async::Request&) {
                         posting.remote = word;
                         posting.compare_add = expected;
                         posting.swap = desired;
                       });
}

NextMessage Connection::next_message(Duration limit) const { return {queues().inbox(), limit}; }

void Connection::keep_alive(Duration period) { queues().keep_alive(period); }

ibv_ece Connection::ece() const noexcept { return queues().ece(); }

void Connection::set_ece(const ibv_ece& peer) { queues().set_ece(peer); }

Task<> Connection::connect(Peer peer, ConnectOptions options) {
  return connect_to(object_of(*this), peer, options);
}

const Endpoint& Connection::local() const noexcept { return queues().ends.local; }

const Endpoint& Connection::peer() const noexcept { return queues().ends.peer; }

std::span<const std::byte> Connection::private_data() const noexcept {
  return queues().ends.private_data;
}

Operation DatagramSocket::send(const Payload& datagram, const Recipient& to,
                               const SendOptions& options) {
  return queues().send(datagram, blank<IBV_WR_SEND>(),
                       [&](SendRequest& posting, async::Request& request) {
                         // On a device that has come back, an old vector's address is another's.
                         const auto& held = static_cast<async::HeldAddress&>(*to.handle_.get());
                         if (queues().is_on(held.device())) posting.to = to.destination_;
                         request.address = to.handle_;
                         request.holds_more = true;
                         apply(options, IBV_WR_SEND_WITH_IMM, posting);
                       });
}

}  // namespace manaq
