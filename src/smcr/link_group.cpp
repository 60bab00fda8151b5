#include "smcr/link_group.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "smcr/cdc.hpp"

namespace manaq::smcr {
namespace {

constexpr std::uint32_t kSendDepth = 256;
// 268 ms a try, so a peer that has died is given up after about 2 s.
constexpr std::uint8_t kAckTimeout = 16;
// For a group with no connection. As on Linux, the server ends it first.
constexpr Duration kIdleLife = std::chrono::seconds(600);
constexpr Duration kClientsExtraLife = std::chrono::seconds(60);
constexpr Duration kFarewellTimeout = std::chrono::milliseconds(200);
// A stopped worker no longer watches TCP, so only tests of the link tell of a peer that has gone.
constexpr Duration kTickWhenStopped = std::chrono::seconds(1);
constexpr Duration kWaitForPeersEnd = std::chrono::seconds(1);
constexpr std::uint32_t kMostSilentTicks = 5;

Layout layout_for(const Node& node, unsigned version) noexcept {
  if (version == 1) return Layout::short_only;
  const std::uint32_t sges =
      std::min(node.options.max_recv_sge, node.worker.device().limits().max_recv_sge);
  return sges >= 2 ? Layout::shared_tail : Layout::full_size;
}

}  // namespace

std::shared_ptr<LinkGroup> LinkGroup::create(const std::shared_ptr<Node>& node, const Key& key,
                                             const clc::Terms& terms) {
  node->require_open();
  return node->groups.emplace_back(std::make_shared<LinkGroup>(node, key, terms));
}

LinkGroup::LinkGroup(std::shared_ptr<Node> node, const Key& key, const clc::Terms& terms)
    : node_(std::move(node)),
      key_(key),
      terms_(terms),
      receives_(worker(), layout_for(*node_, key.version)),
      psn_(node_->random() & 0xFF'FFFF),
      last_used_(worker().now()),
      changed_(worker()),
      may_ask_(worker()),
      tick_(worker(), [this] { on_tick(); }) {}

Task<> LinkGroup::open() {
  const QueuePairOptions queues{
      .max_send_wr = kSendDepth, .max_recv_wr = Receives::kCount, .max_recv_sge = receives_.sges()};
  Connection opened = co_await worker().open(queues);
  node_->require_open();
  link_ = std::move(opened);
  post_receives();
}

Task<> LinkGroup::connect(clc::Offer peer) {
  if (peer.from.gid == node_->identity.gid && peer.from.mac != node_->identity.mac) {
    fail_invalid({.action = "reach the peer's device",
                  .cause = "both devices have the address " + peer.from.gid.to_string(),
                  .remedy = "give each end its own device.addresses"});
  }
  peer_ = peer;
  peer_rmbs_[peer.element.rmb.rkey] = peer.element.rmb.address;
  const Peer other{.address = peer.from.gid, .qpn = peer.qpn, .psn = peer.psn};
  const ConnectOptions options{.psn = psn_,
                               .access = IBV_ACCESS_REMOTE_WRITE,
                               .path_mtu = std::min(peer.mtu, offer().mtu),
                               .timeout = kAckTimeout};
  co_await link_->connect(other, options);
  if (state_ != State::ended) plan_tick();
}

clc::Offer LinkGroup::offer() const {
  return {.version = key_.version,
          .first_contact = state_ == State::forming,
          .from = node_->identity,
          .qpn = link_->number(),
          .psn = psn_,
          .mtu = worker().device().limits().active_mtu,
          .eid = node_->eid,
          .terms = terms_};
}

bool LinkGroup::is_link_to(const clc::Offer& peer) const noexcept {
  return peer_ && peer.version == key_.version && peer.from.gid == peer_->from.gid &&
         peer.qpn == peer_->qpn;
}

bool LinkGroup::has_room() const noexcept {
  return channels_.size() <
         (terms_.release != 0 ? terms_.max_connections : node_->options.max_connections);
}

std::shared_ptr<RdmaChannel> LinkGroup::join(const Buffer& rmb, const Socket& socket) {
  do {
    ++last_token_;
  } while (last_token_ == 0 || channels_.contains(last_token_));
  auto channel = std::make_shared<RdmaChannel>(
      *this, last_token_, rmb,
      smc::Transport{.version = key_.version, .local = socket.local(), .peer = socket.peer()});
  return channels_[last_token_] = std::move(channel);
}

void LinkGroup::retire(std::uint32_t token) {
  last_used_ = worker().now();
  retired_.push_back(token);
  if (retired_.size() == 1) worker().spawn(delete_retired(shared_from_this()));
}

void LinkGroup::post_receives() {
  while (receives_.unposted() != 0)
    receives_.post(*link_).then([this](const Result& result) { on_receive(result); });
}

void LinkGroup::on_receive(const Result& result) {
  if (state_ == State::ended) [[unlikely]]
    return on_receive_after_end(result);
  if (!result) [[unlikely]]
    return end("its RDMA link has failed: " + link_->why_closed());
  heard_ = true;
  if (result.bytes != 0 && *receives_.start() == std::byte{cdc::kType}) [[likely]] {
    take_cdc(result.bytes);
  } else {
    take_llc(result.bytes);
  }
  receives_.pop();
  if (receives_.unposted() == 2 * kReceiveBatch && state_ != State::ended) post_receives();
}

void LinkGroup::on_receive_after_end(const Result& result) {
  if (!awaits_peers_end_) return;
  if (!result) return close_link();
  const auto message = load<llc::Any>(receives_.start());
  if (result.bytes >= kMessageBytes && message.header.type() == llc::Type::delete_link &&
      message.header.has(llc::kResponse))
    return close_link();
  receives_.pop();
  post_receives();
}

inline void LinkGroup::take_cdc(std::size_t bytes) {
  const auto message = load<cdc::Message>(receives_.start());
  const auto found = channels_.find(message.token);
  if (found == channels_.end() || bytes < offsetof(cdc::Message, producer)) [[unlikely]] {
    ++node_->stats.dropped_messages;
  } else if (bytes != kMessageBytes || message.length != kMessageBytes) [[unlikely]] {
    found->second->reject(
        fmt::format("a CDC message of {} bytes claims to have {}", bytes, message.length));
  } else {
    found->second->take(message);
  }
}

void LinkGroup::on_tick() {
  if (state_ == State::ended) return close_link();
  const Duration life = kIdleLife + (key_.role == Role::client ? kClientsExtraLife : Duration());
  if (channels_.empty() && worker().now() - last_used_ >= life) return dissolve("it is unused");
  const bool silent = !std::exchange(heard_, false);
  if (worker().stopping() && holds_ != 0) {
    silent_ticks_ = silent ? silent_ticks_ + 1 : 0;
    if (silent_ticks_ > kMostSilentTicks) return end("the peer no longer answers");
    for (const auto& [token, channel] : channels_) channel->stop_reading();
    if (!std::exchange(has_said_why_it_stays_, true)) {
      log::warning("waiting for {} to read the streams that have been closed",
                   key_.peer_gid.to_string());
    }
  }
  if (silent && state_ == State::active) test_link().detach();
  plan_tick();
}

void LinkGroup::plan_tick() {
  tick_.start(worker().stopping() ? kTickWhenStopped : node_->options.keepalive);
}

void LinkGroup::hold() {
  if (holds_++ == 0) linger();
}

void LinkGroup::linger() {
  linger_.emplace(*link_, [this] {
    plan_tick();
    leave("its worker has stopped");
  });
}

void LinkGroup::release() {
  if (--holds_ != 0) return;
  why_leaving_ ? dissolve(std::string(*why_leaving_)) : linger_.reset();
}

void LinkGroup::leave(const std::string& why) {
  if (holds_ == 0) return dissolve(why);
  self_ = shared_from_this();
  why_leaving_ = why;
  for (const auto& [token, channel] : channels_) channel->refuse_writes(why);
}

// Linux then sends a CDC message for each stream that it has open, and waits for its ACK with the
// socket locked: on rxe, for ever. So the queue pair stays for a while, unless the peer answers.
void LinkGroup::dissolve(const std::string& why) {
  if (state_ != State::active) return end(why);
  for (const auto& [token, channel] : channels_) channel->report_last();
  Operation farewell = send_delete_link(0, llc::kAllLinks | llc::kOrderly, llc::kProgramEnds);
  const bool peer_may_send = std::ranges::any_of(
      channels_, [](const auto& entry) { return entry.second->peer_may_send(); });
  if (!peer_may_send || (worker().stopping() && !linger_)) return end(why, std::move(farewell));
  farewell.detach();
  self_ = shared_from_this();
  awaits_peers_end_ = true;
  if (!linger_) linger();
  end_streams(why);
  tick_.start(kWaitForPeersEnd);
}

void LinkGroup::end(const std::string& why, std::optional<Operation> farewell) {
  if (state_ == State::ended) return;
  const std::shared_ptr<LinkGroup> self = shared_from_this();
  end_streams(why);
  close_link(std::move(farewell));
}

void LinkGroup::end_streams(const std::string& why) {
  state_ = State::ended;
  log::info("the link group with {} ends: {}", key_.peer_gid.to_string(), why);
  std::erase(node_->groups, shared_from_this());
  for (const auto& [token, channel] : channels_) channel->lose_link(why);
  changed_.notify_all();
  may_ask_.notify_all();
  holds_ = 0;
}

void LinkGroup::close_link(std::optional<Operation> farewell) {
  const std::shared_ptr<LinkGroup> self = shared_from_this();
  tick_.stop();
  worker().spawn(tear_down(self, std::move(farewell)));
  linger_.reset();
  awaits_peers_end_ = false;
  why_leaving_.reset();
  self_.reset();
}

Task<> LinkGroup::tear_down(std::shared_ptr<LinkGroup> self, std::optional<Operation> farewell) {
  if (farewell) co_await farewell->within(kFarewellTimeout);
  if (!self->link_) co_return;
  self->link_->close();
  co_await self->link_->closed();
}

void LinkGroup::add_to(Counters& counters) const {
  counters["connections"] += channels_.size();
  counters["receive_memory"] += receives_.bytes();
  if (!link_) return;
  counters["sends"] += link_->counters().sends;
  counters["send_doorbells"] += link_->counters().send_doorbells;
}

}  // namespace manaq::smcr
