#pragma once

#include <coroutine>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "nvmf/host/request.hpp"

namespace manaq::nvmf::host {

// What an Initiator stands for: one worker's requests, and its I/O queue on each path of a group.
// It outlasts its queues, and a task of its own keeps it until every request has ended.
class Session final : public Group::Observer, Immovable {
 public:
  Session(Worker& worker, std::shared_ptr<Group> group);

  // session.cpp: the I/O path. The data is `one`, unless there is a list.
  Task<> perform(Order order, Segment one = Buffer(), std::span<const Segment> list = {});
  Task<> flush(std::uint32_t namespace_id);

  // session_life.cpp. `start` enters the group.
  static void start(const std::shared_ptr<Session>& self);
  Task<> await_paths();
  static Task<std::vector<NamespaceChange>> next_changes(std::shared_ptr<Session> self);
  void adopt(const NamespaceChange& change);
  static Task<> disconnect(std::shared_ptr<Session> self);
  void abort() noexcept;

  [[nodiscard]] const std::shared_ptr<Group>& group() const noexcept { return group_; }
  [[nodiscard]] const Namespaces& namespaces() const noexcept { return namespaces_; }
  [[nodiscard]] std::vector<PathInfo> paths() const;
  [[nodiscard]] std::uint64_t reconnects() const noexcept { return reconnects_; }

 private:
  // While it is `flushing`, only `disconnect` makes new requests.
  enum class State : std::uint8_t { open, flushing, leaving, aborted, ended };
  // Time-outs, and errors that the target calls passing.
  static constexpr std::uint8_t kMaxSetbacks = 3;

  // The session's side of one path.
  struct Channel {
    [[nodiscard]] bool has_room() const noexcept { return is_ready && queue->has_room(); }
    [[nodiscard]] Fence fence(Instant until) const noexcept {
      return {path, controller->id, controller->cache_id.has_value(), until};
    }

    std::size_t path = 0;
    bool is_ready = false;
    bool was_ready = false;
    std::optional<Queue> queue;
    std::shared_ptr<const ControllerInfo> controller;
    Cache cache;
    Buffer scratch;                      // for Connect, and then for ranges to deallocate, by tag
    std::vector<Part> in_flight;         // by tag
    std::deque<HeldPart> bound;          // which wait for this queue alone
    Instant inherited = Instant::min();  // the end of the fences that it has upheld
    std::uint64_t commands = 0;
    std::uint64_t last_turn = 0;
  };
  class Completion final : public std::suspend_always, detail::Cancellable {
   public:
    Completion(Session& session, Request& request) noexcept
        : session_(session), request_(request) {}

    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> task) {
      detail::throw_if_cancelled(detail::scope_of(task));
      request_.task = task;
      enter(detail::scope_of(task));
      session_.enqueue(request_);
    }
    void await_resume() const noexcept { leave(); }

   private:
    void on_cancel() noexcept override {
      request_.is_cancelled = true;
      session_.reviewer_.start({});
    }

    Session& session_;
    Request& request_;
  };

  // session.cpp.
  static void check_range(const Order& order, const Space& space);
  void check_state(const Order& order, const Space& space) const;
  [[nodiscard]] static Error replacement_error(const Order& order);
  Task<> flush(Space& space, bool leaves);
  void enqueue(Request& request);
  void issue_waiting();
  void issue_bound(Channel& channel);
  [[nodiscard]] Channel* least_busy(const Space& space) noexcept;
  [[nodiscard]] Part cut_part(const Channel& channel);
  [[nodiscard]] static std::optional<Part> split(Part& part, const Channel& channel);
  void issue(Channel& channel, const Part& given);
  void on_response(Channel& channel, Tag tag, const Response& response);
  void settle(Request& request);

  // session_paths.cpp: queues that come and go, and the parts that they leave.
  Task<> follow(Channel& channel);
  Task<> use_queue(Channel& channel, std::uint16_t id);
  Task<> connect_queue(Channel& channel, std::uint16_t id);
  void age_parts(Duration round);
  void take_back_parts(Channel& channel);
  void review_waiting();
  // Returns false if the part is done with, for better or for worse.
  [[nodiscard]] bool place(const HeldPart& held);
  [[nodiscard]] bool gives_up(Request& request) const;

  // session_life.cpp.
  void refresh();
  void on_change() override;
  static Task<> supervise(std::shared_ptr<Session> self);
  Task<> do_chores();
  Task<> leave();
  Task<std::exception_ptr> flush_all();
  // With no failure, it is cancelled.
  void fail(const std::exception_ptr& failure) noexcept;
  [[nodiscard]] bool is_connected() const noexcept { return state_ <= State::flushing; }
  [[noreturn]] void refuse(const std::string& action) const;

  Worker& worker_;
  std::shared_ptr<Group> group_;
  GroupState group_state_;
  Condition changed_;
  Timer reviewer_;
  Namespaces namespaces_;
  Staging staging_;
  bool wants_staging_ = false;
  std::vector<Channel> channels_;  // by path
  std::uint64_t turns_ = 0;

  Request* first_waiting_ = nullptr;
  Request** waiting_end_ = &first_waiting_;
  std::deque<Part> to_repeat_;  // on any path
  std::vector<HeldPart> held_;
  std::size_t requests_ = 0;

  State state_ = State::open;
  std::exception_ptr failure_;
  std::uint64_t reconnects_ = 0;
  std::size_t failed_joins_ = 0;
};

}  // namespace manaq::nvmf::host
