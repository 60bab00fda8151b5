#pragma once

#include <coroutine>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/immovable.hpp"
#include "nvmf/host/association.hpp"

namespace manaq::nvmf::host {

// What a caller asks for.
struct Order {
  Opcode opcode = Opcode::flush;
  bool fua = false;
  std::uint32_t namespace_id = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// What an Initiator stands for. It outlasts its associations, and a task of its own keeps it until
// every request has ended.
class Session : Immovable {
 public:
  Session(Worker& worker, Terms terms)
      : worker_(worker), terms_(std::move(terms)), changed_(worker) {}

  // session.cpp: the I/O path.
  Task<> perform(Order order, Buffer data);
  Task<> flush(std::uint32_t namespace_id);
  [[nodiscard]] const NamespaceInfo& find(std::uint32_t namespace_id) const;

  // session_life.cpp.
  static Task<> open(std::shared_ptr<Session> self);
  static Task<> disconnect(std::shared_ptr<Session> self);
  void abort() noexcept;

  [[nodiscard]] const SubsystemInfo& info() const noexcept { return info_; }
  [[nodiscard]] std::uint64_t reconnects() const noexcept { return reconnects_; }

 private:
  // While it is `flushing`, only `disconnect` makes new requests.
  enum class State : std::uint8_t { open, flushing, leaving, aborted, ended };

  // What a flush of a namespace can vouch for.
  struct FlushState {
    std::uint64_t written = 0;  // commands that went into the target's cache
    std::uint64_t flushed = 0;
    std::uint64_t doubts = 0;  // caches that may have been lost with some of those
    std::uint64_t doubts_told = 0;
  };
  // A namespace, as it was at the first connection.
  struct Space {
    const NamespaceInfo* info = nullptr;
    bool replaced = false;  // the target now has another under its id, or none
    bool changed = false;   // by this host
    FlushState flush_state = {};
  };
  // An order under way. It lives in its task's frame.
  struct Request : std::suspend_always {
    void await_suspend(std::coroutine_handle<> waiter) {
      task = waiter;
      session.enqueue(*this);
    }

    Session& session;
    const Order& order;
    const Buffer& data;
    Space& space;
    std::uint64_t bytes_cut = 0;  // into parts
    std::uint32_t parts = 1;      // those not done, and one more until all are cut
    std::exception_ptr failure = {};
    std::coroutine_handle<> task = {};
    Request* next = nullptr;
  };
  // As much of a request as one command holds.
  struct Part {
    Request* request = nullptr;
    std::uint64_t start = 0;
    std::uint32_t bytes = 0;
    std::uint8_t setbacks = 0;
    std::uint32_t age = 0;    // in rounds of `watch`
    std::uint8_t losses = 0;  // of the connection, while it was in flight
  };

  [[nodiscard]] Space& space_of(std::uint32_t namespace_id);
  void check(const Order& order, const Buffer& data, const Space& space) const;
  [[nodiscard]] static Error replacement_error(const Order& order);
  [[nodiscard]] static std::string action_of(const Order& order);
  // Throws Error, once, if writes may have been lost since the ledger was as `before`.
  static void tell_doubts(const Order& order, FlushState& flush_state, const FlushState& before);
  Task<> flush_to_leave(Space& space);
  void enqueue(Request& request);
  void issue_waiting();
  [[nodiscard]] Part cut_part();
  void issue(const Part& part);
  void on_response(Tag tag, const Response& response);
  void settle(Request& request);
  void take_back_parts();
  // Ends each waiting request for which `failure_of` gives a failure.
  void fail_waiting(const std::function<std::exception_ptr(const Request&)>& failure_of);

  static Task<> supervise(std::shared_ptr<Session> self);
  Task<> associate(Duration connect_limit);
  Task<> dissociate();
  Task<std::exception_ptr> flush_all();
  Task<std::string> watch();
  [[nodiscard]] bool age_parts(Duration round);
  Task<> reconnect(std::string why_lost);
  void adopt(SubsystemInfo now);
  void recut_parts(std::uint32_t most);

  Worker& worker_;
  Terms terms_;
  Condition changed_;
  SubsystemInfo info_;
  std::vector<Space> spaces_;  // one for each of `info_.namespaces`
  std::optional<Association> association_;
  std::optional<Uuid> cache_id_;  // at the last connection
  Queue* io_ = nullptr;           // while it takes commands
  Buffer ranges_;                 // for deallocating, by tag

  Request* first_waiting_ = nullptr;
  Request** waiting_end_ = &first_waiting_;
  std::deque<Part> to_repeat_;
  std::vector<Part> in_flight_;  // by tag
  std::size_t requests_ = 0;

  State state_ = State::open;
  std::exception_ptr failure_;
  std::uint64_t reconnects_ = 0;
};

}  // namespace manaq::nvmf::host
