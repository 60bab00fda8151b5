#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "manaq/linger.hpp"
#include "smcr/clc.hpp"
#include "smcr/llc.hpp"
#include "smcr/node.hpp"
#include "smcr/rdma_channel.hpp"
#include "smcr/receives.hpp"

namespace manaq::smcr {

enum class Role : std::uint8_t { client, server };

// The connections to one peer, and the one RC queue pair that they share. Its node keeps it until
// it ends, and a task from then until the device has let go.
class LinkGroup : public std::enable_shared_from_this<LinkGroup>, Immovable {
 public:
  // Who it is with.
  struct Key {
    friend bool operator==(const Key&, const Key&) = default;

    Role role = Role::client;  // of this end
    unsigned version = 2;
    clc::PeerId peer = {};
    IpAddress peer_gid = {};
  };
  enum class State : std::uint8_t { forming, active, ended };

  static std::shared_ptr<LinkGroup> create(const std::shared_ptr<Node>& node, const Key& key,
                                           const clc::Terms& terms);
  LinkGroup(std::shared_ptr<Node> node, const Key& key, const clc::Terms& terms);

  // link_group.cpp: its life, and its connections.
  Task<> open();
  Task<> connect(clc::Offer peer);
  [[nodiscard]] std::shared_ptr<RdmaChannel> join(const Buffer& rmb, const Socket& socket);
  // A connection is over at both ends.
  void retire(std::uint32_t token);
  // A connection needs the link, even if the stack closes or the worker stops; and then no longer.
  void hold();
  void release();
  // Dissolves it, as soon as no connection holds it.
  void leave(const std::string& why);
  // Fails its connections, and tells the peer.
  void dissolve(const std::string& why);
  // Linux wakes only for a solicited message.
  Operation send_in_place(const Payload& message) {
    return link_->send(message, {.solicited = true});
  }
  // A message has been acknowledged, and its answer is likely still on its way.
  void use_pause() {
    if (receives_.unposted() >= kReceiveBatch) post_receives();
  }

  // link_group_llc.cpp: what the ends say about it.
  void ask_to_confirm_link();
  Task<> offer_second_link(clc::Element element, Instant deadline);
  // Returns whether the peer has taken the RMB.
  Task<bool> confirm_rkey(RemoteMemory rmb, Instant deadline);
  // The peer's adapter acknowledges it only while the peer lives.
  Operation test_link();
  // Why a connection cannot use this element of the peer's, or nothing.
  [[nodiscard]] std::optional<std::string> objection_to(const clc::Element& element) const;

  // The link's part of an Accept or a Confirm.
  [[nodiscard]] clc::Offer offer() const;
  [[nodiscard]] bool is_link_to(const clc::Offer& peer) const noexcept;
  [[nodiscard]] bool has_room() const noexcept;
  [[nodiscard]] const Key& key() const noexcept { return key_; }
  [[nodiscard]] const clc::Terms& terms() const noexcept { return terms_; }
  [[nodiscard]] State state() const noexcept { return state_; }
  // It may have ended since, with data for its first connection to read.
  [[nodiscard]] bool was_confirmed() const noexcept { return confirmed_; }
  [[nodiscard]] Wait changed(Instant deadline) noexcept { return changed_.wait(deadline); }
  [[nodiscard]] const std::shared_ptr<Node>& node() const noexcept { return node_; }
  [[nodiscard]] Worker& worker() const noexcept { return node_->worker; }
  [[nodiscard]] Connection& link() noexcept { return *link_; }
  void add_to(Counters& counters) const;

 private:
  // Receives are posted again in a pause, or else once twice as many have been used.
  static constexpr std::uint32_t kReceiveBatch = 8;

  void post_receives();
  void on_receive(const Result& result);
  [[gnu::cold]] void on_receive_after_end(const Result& result);
  void take_cdc(std::size_t bytes);
  void on_tick();
  void plan_tick();
  void end(const std::string& why, std::optional<Operation> farewell = {});
  void linger();
  void end_streams(const std::string& why);
  void close_link(std::optional<Operation> farewell = {});
  static Task<> tear_down(std::shared_ptr<LinkGroup> self, std::optional<Operation> farewell);

  [[gnu::cold]] void take_llc(std::size_t bytes);
  Operation send(std::span<const std::byte> message);
  void take_response(const llc::Any& response);
  void answer(llc::Any message, std::uint8_t flags = 0);
  void count_answer(const Operation& sending);
  void answer_confirm_link(const llc::ConfirmLink& request);
  void answer_delete_link(const llc::DeleteLink& request);
  void answer_confirm_rkey(const llc::ConfirmRkey& request);
  void answer_delete_rkey(std::span<const std::byte> request);
  void send_confirm_link(std::uint8_t flags);
  Operation send_delete_link(std::uint8_t link, std::uint8_t flags, std::uint32_t reason);
  Task<bool> await_turn(Instant deadline);
  // A long request could overwrite an earlier one that the peer has yet to read.
  [[nodiscard]] bool may_ask_at_length() const noexcept { return unanswered_ == 0; }
  Task<std::optional<llc::Any>> ask(std::span<const std::byte> request, Instant deadline);
  static Task<> delete_retired(std::shared_ptr<LinkGroup> self);
  [[nodiscard]] llc::Header header(llc::Type type, std::uint8_t flags = 0,
                                   std::size_t bytes = kMessageBytes) const noexcept {
    return llc::Header::of(type, key_.version, flags, bytes);
  }

  std::shared_ptr<Node> node_;
  Key key_;
  clc::Terms terms_;
  State state_ = State::forming;
  bool confirmed_ = false;
  Receives receives_;
  std::optional<Connection> link_;
  std::unordered_map<std::uint32_t, std::shared_ptr<RdmaChannel>> channels_;  // by token
  std::uint32_t last_token_ = 0;
  bool heard_ = false;  // since the last tick

  std::uint32_t psn_;
  std::uint8_t link_number_ = 1;
  std::optional<clc::Offer> peer_;
  std::map<std::uint32_t, std::uint64_t> peer_rmbs_;  // addresses by key
  std::vector<std::uint32_t> retired_;                // tokens whose RMB the peer still knows
  std::optional<llc::Any> asked_;                     // one request at a time
  std::optional<llc::Any> response_;
  std::uint32_t unanswered_ = 0;
  std::uint32_t answers_in_flight_ = 0;
  Instant last_used_;
  Condition changed_;
  Condition may_ask_;
  Timer tick_;

  std::uint32_t holds_ = 0;
  std::optional<Linger> linger_;            // while there are any, or it waits for the peer's end
  std::shared_ptr<LinkGroup> self_;         // while one of the next two waits
  std::optional<std::string> why_leaving_;  // it waits for the connections that hold it
  bool awaits_peers_end_ = false;           // it has ended, and keeps its link a little longer
  std::uint32_t silent_ticks_ = 0;          // in a row, since its worker stopped
  bool has_said_why_it_stays_ = false;
};

}  // namespace manaq::smcr
