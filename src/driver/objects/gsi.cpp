#include "driver/objects/gsi.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace manaq::driver {
namespace {

// The context's other polls run the embedded adapter. This is for when there are none.
constexpr std::uint32_t kIdlePollsPerTurn = 16;
constexpr std::size_t kSendsAtOnce = 16;

ibv_qp_attr gsi_attributes(std::uint16_t pkey_index) noexcept {
  ibv_qp_attr attributes{};
  attributes.qkey = hw::kGsiQkey;
  attributes.pkey_index = pkey_index;
  return attributes;
}

}  // namespace

GsiQueuePair::Claim::Claim(Device& device) : device_(device) {
  device.require_datagrams("create the GSI queue pair");
  if (!device.gsi_is_open().exchange(true)) return;
  throw Error(std::errc::device_or_resource_busy,
              {.action = "create the GSI queue pair",
               .cause = "a device has one, and it is in use",
               .remedy = "share it, or destroy it first; a connection manager holds it too"});
}

GsiQueuePair::GsiQueuePair(std::shared_ptr<ProtectionDomain> domain,
                           const std::shared_ptr<Context>& context, const GsiOptions& options)
    : domain_(std::move(domain)),
      claim_(domain_->device()),
      options_{.type = IBV_QPT_UD,
               .max_send_wr = std::max(options.max_send_wr, 1U),
               .max_recv_wr = options.max_recv_wr,
               .max_send_sge = options.max_send_sge,
               .max_recv_sge = options.max_recv_sge,
               .sq_sig_all = true},
      send_cq_(std::make_shared<CompletionQueue>(context, options.max_send_wr)),
      recv_cq_(std::make_shared<CompletionQueue>(context, options.max_recv_wr)),
      receiver_(domain_, send_cq_, recv_cq_, options_,
                domain_->device().pkeys().size() > 1 ? QueuePair::Role::gsi_receiver
                                                     : QueuePair::Role::gsi),
      order_(options_.max_send_wr, hw::kGsiQpn) {
  receiver_.bring_up(gsi_attributes(0));
  if (PkeyTable& pkeys = domain_->device().pkeys(); pkeys.size() > 1)
    watch_.emplace(pkeys, [this](std::uint16_t index) { make_sender(index); });
}

// It lasts: the device looks its P_Key up for each packet, and sends nothing while there is none.
void GsiQueuePair::make_sender(std::uint16_t pkey_index) {
  Sender& sender = senders_[pkey_index];
  if (sender.made) return;
  QueuePairOptions options = options_;
  options.max_recv_wr = 0;
  auto qp = std::make_unique<QueuePair>(domain_, send_cq_, send_cq_, options,
                                        QueuePair::Role::gsi_sender);
  qp->bring_up(gsi_attributes(pkey_index));
  sender.qp = std::move(qp);
  sender.made = true;
}

QueuePair* GsiQueuePair::sender_for(std::uint16_t pkey_index) noexcept {
  if (!watch_) return &receiver_;
  Sender& sender = senders_[pkey_index];
  if (!sender.made) return nullptr;
  try {
    if (!sender.adopted) sender.qp->adopt();
  } catch (const std::exception&) {
    return nullptr;
  }
  sender.adopted = true;
  return sender.qp.get();
}

Posted GsiQueuePair::post_send(std::span<const GsiSend> requests) noexcept {
  Posted posted;
  while (posted && posted.count < requests.size()) {
    if (order_.room() == 0) return {posted.count, PostStatus::queue_full};
    const Posted run = post_run(requests.subspan(posted.count));
    posted = {posted.count + run.count, run.status};
  }
  return posted;
}

// Posts the first request, and those behind it that have its P_Key, with one doorbell.
Posted GsiQueuePair::post_run(std::span<const GsiSend> requests) noexcept {
  const std::uint16_t pkey_index = requests.front().pkey_index;
  const bool has_pkey = domain_->device().pkeys().has(pkey_index);
  QueuePair* sender = has_pkey ? sender_for(pkey_index) : nullptr;
  if (sender == nullptr) {
    complete_unsent(requests.front(), has_pkey ? queues::kNoSender : hw::Fault::none);
    return {1, PostStatus::ok};
  }
  std::array<SendRequest, kSendsAtOnce> run;
  std::size_t count = 0;
  for (const GsiSend& request :
       requests.first(std::min({requests.size(), run.size(), order_.room()}))) {
    if (request.pkey_index != pkey_index) break;
    run[count] = {.wr_id = order_.next_ticket() + count, .sges = request.sges, .to = request.to};
    ++count;
  }
  const Posted posted = sender->queues().post_send(std::span(run).first(count));
  for (const GsiSend& request : requests.first(posted.count)) order_.add(request.wr_id);
  return posted;
}

void GsiQueuePair::complete_unsent(const GsiSend& request, hw::Fault fault) noexcept {
  ibv_wc completion{};
  completion.wr_id = order_.next_ticket();
  completion.opcode = IBV_WC_SEND;
  order_.add(request.wr_id);
  order_.note(fault == hw::Fault::none ? completion : queues::failure(completion.wr_id, 0, fault));
  wake_for_unsent();
}

// No CQE announces what the driver has completed by itself.
void GsiQueuePair::wake_for_unsent() noexcept {
  if (order_.has_completion() && std::exchange(armed_, false))
    send_cq_->context().wakeup().signal();
}

void GsiQueuePair::collect_sends() noexcept {
  std::array<ibv_wc, kSendsAtOnce> sent;  // NOLINT(*-member-init): poll() fills it
  while (!send_cq_->queue().idle()) {
    const std::size_t count = send_cq_->queue().poll(sent);
    for (const ibv_wc& completion : std::span(sent).first(count)) order_.note(completion);
    if (count < sent.size()) break;
  }
}

std::size_t GsiQueuePair::poll(std::span<ibv_wc> completions) noexcept {
  std::size_t count = 0;
  if (!order_.empty()) {
    collect_sends();
    count = order_.release(completions);
  }
  queues::CompletionQueue& receives = recv_cq_->queue();
  if (receives.idle() && ++idle_polls_ % kIdlePollsPerTurn != 0) return count;
  return count + receives.poll(completions.subspan(count));
}

void GsiQueuePair::arm() noexcept {
  collect_sends();  // a queue with a flush to finish would wake the context for nothing
  send_cq_->arm();
  recv_cq_->arm();
  armed_ = true;
  wake_for_unsent();
}

}  // namespace manaq::driver
