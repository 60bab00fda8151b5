#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/worker.hpp"
#include "nvmf/auth/controller.hpp"
#include "nvmf/pages.hpp"
#include "nvmf/target/write_order.hpp"
#include "nvmf/wire.hpp"

namespace manaq::nvmf::target {

class Subsystem;
class TargetImpl;

struct Answer {
  Answer(Code status = Code::success, std::uint64_t value = 0) noexcept
      : code(status), result(value) {}

  Code code;
  std::uint64_t result;
};

// A receive, and then the command that came in it, until that is answered.
struct Slot {
  [[nodiscard]] std::byte* data_in_capsule() const noexcept { return capsule + sizeof(Command); }

  Command command;
  std::byte* capsule = nullptr;
  std::uint32_t data_bytes = 0;  // that came in the capsule
  bool used_key = false;
  std::size_t buffered_bytes = 0;          // of its queue's allowance
  std::optional<std::uint32_t> task_view;  // how many views its queue had had when its task began
  WriteOrder::Claim claim;
};

// What the host has asked for when it opened the connection, and what it gets.
struct QueueParameters {
  // With one to spare, a response need not wait for its own slot's receive to be posted.
  [[nodiscard]] std::uint32_t slots() const noexcept { return entries + 1; }

  std::uint16_t id = 0;
  std::uint32_t entries = 0;
  std::uint32_t in_capsule_bytes = 0;
  std::uint32_t packet_bytes = 0;  // the path MTU
};

// One connection of a host: takes capsules, moves their data, and sends responses.
class Queue : Immovable {
 public:
  Queue(Connection connection, const QueueParameters& parameters, TargetImpl& target);
  virtual ~Queue() = default;

  // Ends when the connection has closed, and both the device and the stores have let go.
  Task<> serve();
  void close() noexcept { connection_.close(); }
  [[nodiscard]] bool is_open() const noexcept { return connection_.is_open(); }

 protected:
  // What a Connect says, or why it is refused.
  struct ConnectRequest {
    Answer refusal = {};
    ConnectTerms terms = {};
    std::uint16_t controller_id = 0;
    std::string subsystem_nqn = {};
    std::string host_nqn = {};
  };
  enum class Direction : std::uint8_t { to_host, from_host };

  // A refusal of Connect that points at a field of the command, or of its data.
  [[nodiscard]] static Answer bad_term(std::uint32_t offset) noexcept {
    return {Code::connect_parameter, offset};
  }
  [[nodiscard]] static Answer bad_datum(std::uint32_t offset) noexcept {
    return {Code::connect_parameter, 1U << 16 | offset};
  }

  // Gets each command once the queue is connected.
  virtual void execute(Slot& slot) = 0;
  // Says whether the host may connect, with the controller's id. It has not authenticated yet, so
  // this must change nothing for any other.
  virtual Task<Answer> admit() = 0;
  // Then it has, or need not.
  virtual Task<Answer> establish() = 0;
  [[nodiscard]] const ConnectRequest& connect_request() const noexcept { return connect_request_; }
  // For the first worker: whether the subsystem, as it is now, lets this queue's host in.
  [[nodiscard]] bool is_let_in_by(const Subsystem& subsystem) const noexcept;
  // The connection has closed, and commands may still be under way.
  virtual void on_closed() {}

  // Checks that the command's SGL describes exactly `bytes`. Data in the capsule is then at its
  // start.
  [[nodiscard]] static Code check_data(Slot& slot, std::uint64_t bytes,
                                       Direction direction) noexcept;
  void respond(Slot& slot, Answer answer);
  // Frees a slot for the next command, with no response.
  void await_capsule(Slot& slot);
  // Responds with what the task gives.
  void respond_later(Slot& slot, Task<Answer> task);
  // These two move a command's data through a copy, and give a response's code.
  Task<Code> fetch(Slot& slot, Buffer into);
  [[nodiscard]] Code deliver(Slot& slot, std::span<const std::byte> data);

  [[nodiscard]] Buffer data_in_capsule(const Slot& slot, std::size_t bytes) const {
    return capsules_.part(slot.data_in_capsule() - capsules_.bytes().data(), bytes);
  }

  // The queue stays until each hold has been released.
  void hold() noexcept { ++holds_; }
  void release() noexcept {
    if (--holds_ == 0) released_.notify_all();
  }
  // Closes it, and logs what the host has done.
  void expel(std::string_view why);

  [[nodiscard]] Worker& worker() const noexcept { return worker_; }
  [[nodiscard]] Connection& connection() noexcept { return connection_; }
  [[nodiscard]] const Connection& connection() const noexcept { return connection_; }
  [[nodiscard]] std::span<Slot> slots() noexcept { return slots_; }

 private:
  enum class State : std::uint8_t { fresh, connecting, authenticating, connected };

  void take_capsule(Slot& slot, std::uint32_t bytes);
  Task<> answer_with(Slot& slot, Task<Answer> task);
  Task<ConnectRequest> read_greeting(Slot& slot);
  Task<Answer> greet(Slot& slot);
  void finish_connecting();

  // queue_authentication.cpp.
  Task<std::optional<auth::Credentials>> current_credentials();
  Task<Answer> authenticate(Slot& slot);
  Task<Code> take_authentication_step(Slot& slot);

  Worker& worker_;
  Connection connection_;
  QueueParameters parameters_;
  bool can_invalidate_;
  State state_ = State::fresh;
  ConnectRequest connect_request_;
  ConnectTerms terms_;
  TargetImpl& owner_;
  std::optional<auth::Controller> authenticator_;
  bool is_in_authentication_step_ = false;
  std::atomic<bool> has_authenticated_ = false;
  std::uint32_t head_ = 0;

  Buffer capsules_;
  std::vector<Slot> slots_;
  // A slot takes its next command while its response is on the way, so responses have a ring.
  Buffer responses_;
  std::uint32_t responses_begun_ = 0;
  std::uint32_t responses_ended_ = 0;

  std::uint32_t holds_ = 0;
  Condition released_;
  Timer connect_deadline_;
};

inline Code Queue::check_data(Slot& slot, std::uint64_t bytes, Direction direction) noexcept {
  const Sgl& sgl = slot.command.sgl;
  if (sgl.type() == SglType::keyed || sgl.type() == SglType::keyed_invalidate) {
    slot.used_key = sgl.bytes() == bytes;
    return slot.used_key ? Code::success : Code::bad_sgl_length;
  }
  if (sgl.type() != SglType::in_capsule || direction == Direction::to_host)
    return Code::bad_sgl_type;
  if (sgl.address > slot.data_bytes) return Code::bad_sgl_offset;
  if (sgl.bytes() != bytes || bytes > slot.data_bytes - sgl.address) return Code::bad_sgl_length;
  if (sgl.address != 0)
    std::memmove(slot.data_in_capsule(), slot.data_in_capsule() + sgl.address, bytes);
  return Code::success;
}

}  // namespace manaq::nvmf::target
