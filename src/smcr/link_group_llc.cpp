// What the two ends of a link group say about it. Linux's counterpart is net/smc/smc_llc.c.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <set>

#include "base/scope_exit.hpp"
#include "smcr/link_group.hpp"

namespace manaq::smcr {
namespace {

// More than any link group has connections, and a bound on what a peer can make this end hold.
constexpr std::size_t kMostPeerRmbs = 1 << 17;
// A peer that asks and takes no answers must not make them pile up here.
constexpr std::uint32_t kMostAnswersInFlight = 1024;

bool overlap(const clc::Element& one, const clc::Element& other) noexcept {
  return one.rmb.rkey == other.rmb.rkey && one.start() < other.start() + other.bytes &&
         other.start() < one.start() + one.bytes;
}

}  // namespace

Operation LinkGroup::send(std::span<const std::byte> message) {
  return send_in_place(worker().buffer(message.size()).assign(message));
}

// Linux: smc_llc_event_handler.
void LinkGroup::take_llc(std::size_t bytes) {
  Node::Stats& stats = node_->stats;
  if (bytes < kMessageBytes || answers_in_flight_ == kMostAnswersInFlight) {
    ++stats.dropped_messages;
    return;
  }
  const auto message = load<llc::Any>(receives_.start());
  const std::optional<std::vector<std::byte>> whole = receives_.whole(bytes);
  if (bytes > kMessageBytes) ++(whole ? stats.long_messages : stats.overwritten_messages);
  if (message.header.has(llc::kResponse)) return take_response(message);
  switch (message.header.type()) {
    case llc::Type::confirm_link:
      return answer_confirm_link(std::bit_cast<llc::ConfirmLink>(message));
    case llc::Type::add_link: ++stats.add_links_rejected; return answer(message, llc::kRejected);
    case llc::Type::request_add_link: return answer(message);  // which refuses it
    case llc::Type::test_link: ++stats.link_tests_answered; return answer(message);
    case llc::Type::delete_link: return answer_delete_link(std::bit_cast<llc::DeleteLink>(message));
    case llc::Type::confirm_rkey:
      return answer_confirm_rkey(std::bit_cast<llc::ConfirmRkey>(message));
    case llc::Type::delete_rkey:
      return answer_delete_rkey(whole ? std::span<const std::byte>(*whole) : bytes_of(message));
  }
  ++stats.dropped_messages;
}

void LinkGroup::answer(llc::Any message, std::uint8_t flags) {
  message.header = header(message.header.type(), llc::kResponse | flags);
  if (flags == llc::kRejected && key_.version == 1) message.header.length[1] = llc::kNoOtherPath;
  count_answer(send(bytes_of(message)));
}

void LinkGroup::count_answer(const Operation& sending) {
  ++answers_in_flight_;
  sending.then([this](const Result&) { --answers_in_flight_; });
}

// Linux: smc_llc_rx_response.
void LinkGroup::take_response(const llc::Any& response) {
  const llc::Type type = response.header.type();
  if (type == llc::Type::test_link || type == llc::Type::delete_link) return;
  if (type == llc::Type::confirm_link) {
    if (state_ != State::forming || key_.role != Role::server) return;
    state_ = State::active;
    confirmed_ = true;
  } else if (unanswered_ != 0 && --unanswered_ == 0 && asked_ && asked_->header.type() == type) {
    response_ = response;  // earlier ones were for requests that had been given up
  } else if (asked_ && asked_->header.type() == type && asked_->body == response.body) {
    response_ = response;  // so the peer has skipped those
    unanswered_ = 0;
  }
  changed_.notify_all();
}

// Ends when no other request is under way. Whoever has its turn must call `ask` at once.
Task<bool> LinkGroup::await_turn(Instant deadline) {
  for (bool in_time = true; asked_ && state_ != State::ended;
       in_time = co_await may_ask_.wait(deadline)) {
    if (!in_time) co_return false;
  }
  co_return state_ != State::ended;
}

Task<std::optional<llc::Any>> LinkGroup::ask(std::span<const std::byte> request, Instant deadline) {
  const bool has_turn = co_await await_turn(deadline);
  if (!has_turn) co_return std::nullopt;
  if (request.size() > kMessageBytes && !may_ask_at_length()) {
    may_ask_.notify_one();
    co_return std::nullopt;
  }
  asked_ = load<llc::Any>(request.data());
  ++unanswered_;
  const ScopeExit pass_turn([this] {
    asked_.reset();
    response_.reset();
    may_ask_.notify_one();
  });
  send(request).detach();
  for (bool in_time = true; in_time && !response_ && state_ != State::ended;)
    in_time = co_await changed_.wait(deadline);
  co_return response_;
}

// Linux: smc_llc_send_confirm_link.
void LinkGroup::send_confirm_link(std::uint8_t flags) {
  const llc::ConfirmLink message{
      .header = header(llc::Type::confirm_link, flags | llc::kNoEyecatcher),
      .mac = node_->identity.mac,
      .gid = node_->identity.gid,
      .qpn = link_->number(),
      .link = link_number_,
      .link_uid = link_->number() << 8 | link_number_,
      .max_links = terms_.release != 0 ? terms_.max_links : std::uint8_t{2},
      .max_connections = terms_.max_connections};
  send(bytes_of(message)).detach();
}

void LinkGroup::ask_to_confirm_link() {
  if (state_ == State::forming) send_confirm_link(0);
}

void LinkGroup::answer_confirm_link(const llc::ConfirmLink& request) {
  if (state_ != State::forming || key_.role != Role::client) return;
  link_number_ = request.link;
  state_ = State::active;
  confirmed_ = true;
  send_confirm_link(llc::kResponse);
  changed_.notify_all();
}

// Where no limit of one link was agreed, a client waits for this. It offers the first link's path
// again, which a client rejects unless it has a second device. Linux: smc_llc_srv_add_link.
Task<> LinkGroup::offer_second_link(clc::Element element, Instant deadline) {
  const auto second = static_cast<std::uint8_t>(link_number_ + 1);
  const std::size_t bytes = key_.version == 1 ? kMessageBytes : sizeof(llc::LongAddLink);
  const llc::LongAddLink request{.start = {.header = header(llc::Type::add_link, 0, bytes),
                                           .mac = node_->identity.mac,
                                           .gid = node_->identity.gid,
                                           .qpn = link_->number(),
                                           .link = second,
                                           .mtu = static_cast<std::uint8_t>(offer().mtu),
                                           .psn = psn_},
                                 .direct = 0x80,
                                 .peer_gid = key_.peer_gid,
                                 .rkey = element.rmb.rkey,
                                 .new_rkey = element.rmb.rkey,
                                 .new_address = element.rmb.address};
  const std::optional<llc::Any> response = co_await ask(bytes_of(request).first(bytes), deadline);
  if (response && !response->header.has(llc::kRejected) && state_ == State::active)
    send_delete_link(second, llc::kOrderly, llc::kLostPath).detach();
}

Operation LinkGroup::send_delete_link(std::uint8_t link, std::uint8_t flags, std::uint32_t reason) {
  const llc::DeleteLink message{header(llc::Type::delete_link, flags), link, reason};
  return send(bytes_of(message));
}

// Linux: smc_llc_process_cli_delete_link.
void LinkGroup::answer_delete_link(const llc::DeleteLink& request) {
  const std::uint32_t reason = request.reason;
  const std::string why = fmt::format("the peer has deleted the RDMA link ({:#010x})", reason);
  if (request.header.has(llc::kAllLinks)) {
    // A peer that still listens for our streams need not wait.
    const bool peer_waits =
        request.header.has(llc::kOrderly) &&
        std::ranges::any_of(channels_, [](const auto& entry) { return entry.second->may_send(); });
    return peer_waits ? end(why, send_delete_link(0, llc::kAllLinks | llc::kResponse, reason))
                      : end(why);
  }
  if (request.link == link_number_)
    return end(why, send_delete_link(request.link, llc::kResponse, reason));
  count_answer(send_delete_link(request.link, llc::kResponse, llc::kNoSuchLink));
}

Operation LinkGroup::test_link() {
  const llc::Any request{header(llc::Type::test_link)};
  ++node_->stats.link_tests;
  return send(bytes_of(request));
}

// Linux: smc_llc_do_confirm_rkey.
Task<bool> LinkGroup::confirm_rkey(RemoteMemory rmb, Instant deadline) {
  const llc::ConfirmRkey request{
      .header = header(llc::Type::confirm_rkey), .rkey = rmb.rkey, .address = rmb.address};
  const std::optional<llc::Any> response = co_await ask(bytes_of(request), deadline);
  co_return response && !response->header.has(llc::kNegative) && state_ == State::active;
}

// Linux: smc_llc_rmt_conf_rkey.
void LinkGroup::answer_confirm_rkey(const llc::ConfirmRkey& request) {
  const bool full = peer_rmbs_.size() >= kMostPeerRmbs;
  if (!full) peer_rmbs_[request.rkey] = request.address;
  answer(std::bit_cast<llc::Any>(request), full ? llc::kNegative : 0);
}

// A WRITE with a key that the peer does not have would break the link for every connection.
std::optional<std::string> LinkGroup::objection_to(const clc::Element& element) const {
  const auto known = peer_rmbs_.find(element.rmb.rkey);
  if (known == peer_rmbs_.end() || known->second != element.rmb.address)
    return fmt::format("it names the RMB {:#x}, which it has not confirmed", element.rmb.rkey);
  for (const auto& [token, channel] : channels_) {
    const clc::Element* target = channel->target();
    if (target == nullptr) continue;
    if (overlap(*target, element)) return "its ring is another connection's";
    if (target->token == element.token)
      return fmt::format("its token {:#x} is another connection's", element.token);
  }
  return std::nullopt;
}

// Keys that are counted but have not arrived are answered as unknown.
// Linux: smc_llc_rmt_delete_rkey.
void LinkGroup::answer_delete_rkey(std::span<const std::byte> request) {
  llc::DeleteRkey message;
  const std::size_t bytes = std::min(request.size(), sizeof message);
  std::ranges::copy(request.first(bytes), writable_bytes_of(message).begin());
  const std::size_t present = (bytes - llc::DeleteRkey::kKeysOffset) / sizeof(Big<4>);
  const std::size_t most = key_.version == 1 ? llc::DeleteRkey::kMostKeysV1 : message.count;
  std::set<std::uint32_t> deleted;
  message.unknown = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(message.count, most); ++i) {
    if (i < present && peer_rmbs_.erase(message.rkeys[i]) != 0) {
      deleted.insert(message.rkeys[i]);
    } else {
      const int mark = key_.version == 1 ? 0x80 >> i : 1;
      message.unknown = static_cast<std::uint8_t>(message.unknown + mark);
    }
  }
  for (const auto& [token, channel] : channels_) {
    if (const clc::Element* target = channel->target();
        target && deleted.contains(target->rmb.rkey))
      channel->reject("it has deleted the RMB of an open connection");
  }
  answer(load<llc::Any>(bytes_of(message).data()), message.unknown != 0 ? llc::kNegative : 0);
}

// Those that retire while one request is under way go together in the next.
// Linux: smc_llc_do_delete_rkey.
Task<> LinkGroup::delete_retired(std::shared_ptr<LinkGroup> self) {
  using llc::DeleteRkey;
  std::vector<std::uint32_t>& retired = self->retired_;
  co_await self->worker().sleep({});
  while (!retired.empty() && self->state_ == State::active) {
    const bool has_turn = co_await self->await_turn(Instant::max());
    if (!has_turn) break;
    const bool may_be_long = self->key_.version == 2 && self->may_ask_at_length();
    const std::size_t count =
        std::min(retired.size(), may_be_long ? DeleteRkey::kMostKeysV2 : DeleteRkey::kMostKeysV1);
    const std::size_t bytes = std::max(kMessageBytes, DeleteRkey::kKeysOffset + 4 * count);
    DeleteRkey request{.header = self->header(llc::Type::delete_rkey, 0, bytes),
                       .count = static_cast<std::uint8_t>(count)};
    for (std::size_t i = 0; i < count; ++i)
      request.rkeys[i] = self->channels_.at(retired[i])->element().rmb.rkey;
    const Instant deadline = self->worker().now() + self->node_->options.handshake_timeout;
    co_await self->ask(bytes_of(request).first(bytes), deadline);
    for (std::size_t i = 0; i < count; ++i) self->channels_.erase(retired[i]);
    retired.erase(retired.begin(), retired.begin() + static_cast<std::ptrdiff_t>(count));
  }
}

}  // namespace manaq::smcr
