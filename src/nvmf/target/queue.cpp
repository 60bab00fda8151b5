#include "nvmf/target/queue.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "base/log.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf::target {
namespace {

// Data in a capsule starts at a multiple of this, so that it can go to a disk as it is.
constexpr std::size_t kDataAlignment = 512;
constexpr Duration kTimeToConnect = std::chrono::seconds(60);

std::optional<std::string> nqn_in(const Text<256>& field) {
  std::string text(field.begin(), std::ranges::find(field, '\0'));
  return is_nqn(text) ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace

Queue::Queue(Connection connection, const QueueParameters& parameters, TargetImpl& target)
    : worker_(connection.worker()),
      connection_(std::move(connection)),
      parameters_(parameters),
      can_invalidate_(worker_.device().limits().send_with_invalidate),
      owner_(target),
      capsules_(
          worker_.buffer(parameters.slots() * (kDataAlignment + parameters.in_capsule_bytes))),
      slots_(parameters.slots()),
      // Beyond what the device has, no more can wait than the host may have commands.
      responses_(
          worker_.buffer(std::bit_ceil(connection_.options().max_send_wr + parameters.entries) *
                         sizeof(Response))),
      released_(worker_),
      connect_deadline_(worker_, [this] {
        if (authenticator_ && !is_in_authentication_step_ && authenticator_->failure())
          return close();
        expel(state_ == State::authenticating ? "it has not authenticated"
                                              : "it has not sent Connect");
      }) {
  std::byte* next = capsules_.bytes().data() + kDataAlignment - sizeof(Command);
  for (Slot& slot : slots_)
    slot.capsule = std::exchange(next, next + kDataAlignment + parameters.in_capsule_bytes);
}

Task<> Queue::serve() {
  if (is_open()) {
    for (Slot& slot : slots_) await_capsule(slot);
    connect_deadline_.start(kTimeToConnect);
  }
  co_await connection_.closed();
  connect_deadline_.stop();
  on_closed();
  while (holds_ != 0) {
    try {
      co_await released_.wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its holders end with the worker
    }
  }
}

void Queue::expel(std::string_view why) {
  if (is_open()) log::warning("dropping the host at {}: {}", connection_.peer().to_string(), why);
  close();
}

void Queue::await_capsule(Slot& slot) {
  const ibv_sge room{.addr = address_of(slot.capsule),
                     .length = std::uint32_t{sizeof(Command)} + parameters_.in_capsule_bytes,
                     .lkey = capsules_.sge().lkey};
  connection_.receive(room).then([this, &slot](const Result& got) {
    // What is still in the queue of a host that was dropped must not reach the disk.
    if (got && is_open()) take_capsule(slot, got.written ? 0 : got.bytes);
  });
}

// Linux: nvmet_rdma_handle_command.
void Queue::take_capsule(Slot& slot, std::uint32_t bytes) {
  if (bytes < sizeof(Command)) [[unlikely]]
    return expel("it has sent a capsule that is shorter than a command");
  slot.command = load<Command>(slot.capsule);
  slot.data_bytes = bytes - std::uint32_t{sizeof(Command)};
  slot.used_key = false;
  if (slot.command.flags != kUsesSgl) [[unlikely]]
    return respond(slot, Code::invalid_field);
  if (state_ == State::connected && slot.command.opcode != Opcode::fabrics) [[likely]]
    return execute(slot);
  const bool authenticates = slot.command.is(Fabrics::authentication_send) ||
                             slot.command.is(Fabrics::authentication_receive);
  if (authenticates && authenticator_) return respond_later(slot, authenticate(slot));
  const bool connects = slot.command.is(Fabrics::connect);
  if (state_ == State::connected && !connects) return execute(slot);
  if (state_ == State::authenticating && !connects)
    return respond(slot, Code::authentication_required);
  if (state_ != State::fresh || !connects) return respond(slot, Code::command_sequence);
  state_ = State::connecting;
  respond_later(slot, greet(slot));
}

// Linux: nvmet_rdma_queue_response.
void Queue::respond(Slot& slot, Answer answer) {
  if (!is_open()) return;
  const auto room = static_cast<std::uint32_t>(responses_.size() / sizeof(Response));
  if (responses_begun_ - responses_ended_ == room) [[unlikely]]
    return expel("it sends commands, and takes no responses");
  if (++head_ >= terms_.entries) head_ = 0;
  std::byte* place = &responses_.bytes()[(responses_begun_++ & (room - 1)) * sizeof(Response)];
  store(place, Response{.result = answer.result,
                        .queue_head = static_cast<std::uint16_t>(terms_.flow_control ? head_ : ~0U),
                        .queue_id = parameters_.id,
                        .command_id = slot.command.id,
                        .status = Response::status_for(answer.code)});
  SendOptions options;
  if (slot.command.sgl.type() == SglType::keyed_invalidate && slot.used_key && can_invalidate_)
    options.invalidate = slot.command.sgl.remote().rkey;

  const ibv_sge response{address_of(place), sizeof(Response), responses_.sge().lkey};
  connection_.send(response, options).then([this](const Result& sent) {
    ++responses_ended_;
    if (sent.status == Status::refused) close();
  });
  await_capsule(slot);
}

void Queue::respond_later(Slot& slot, Task<Answer> task) {
  worker_.spawn(answer_with(slot, std::move(task)));
}

Task<> Queue::answer_with(Slot& slot, Task<Answer> task) {
  hold();
  try {
    respond(slot, co_await task);
  } catch (const Error& error) {
    worker_.stopping() ? close() : expel(error.what());
  }
  release();
}

Task<Code> Queue::fetch(Slot& slot, Buffer into) {
  const Code code = check_data(slot, into.size(), Direction::from_host);
  if (code != Code::success) co_return code;
  if (slot.used_key) {
    const Result got = co_await connection_.read(into, slot.command.sgl.remote());
    got.check();
  } else {
    into.assign({slot.data_in_capsule(), into.size()});
  }
  co_return Code::success;
}

Code Queue::deliver(Slot& slot, std::span<const std::byte> data) {
  const Code code = check_data(slot, data.size(), Direction::to_host);
  if (code == Code::success)
    connection_.write(worker_.buffer(data.size()).assign(data), slot.command.sgl.remote()).detach();
  return code;
}

Task<Queue::ConnectRequest> Queue::read_greeting(Slot& slot) {
  const Buffer buffer = worker_.buffer(sizeof(ConnectData));
  const Code fetched = co_await fetch(slot, buffer);
  ConnectRequest connect_request{.refusal = fetched, .terms = ConnectTerms::of(slot.command)};
  if (fetched != Code::success) co_return connect_request;

  const auto data = load<ConnectData>(buffer.bytes().data());
  const std::optional<std::string> subsystem = nqn_in(data.subnqn);
  const std::optional<std::string> host = nqn_in(data.hostnqn);
  if (connect_request.terms.format != 0) {
    connect_request.refusal = Code::connect_format;
  } else if (connect_request.terms.queue_id != parameters_.id) {
    connect_request.refusal = bad_term(offsetof(Command, dword10) + 2);
  } else if (connect_request.terms.entries < 2 ||
             connect_request.terms.entries > parameters_.entries) {
    connect_request.refusal = bad_term(offsetof(Command, dword11));
  } else if (!subsystem || !host) {
    connect_request.refusal =
        bad_datum(subsystem ? offsetof(ConnectData, hostnqn) : offsetof(ConnectData, subnqn));
  } else {
    connect_request.controller_id = data.cntlid;
    connect_request.subsystem_nqn = *subsystem;
    connect_request.host_nqn = *host;
  }
  co_return connect_request;
}

Task<Answer> Queue::greet(Slot& slot) {
  connect_request_ = co_await read_greeting(slot);
  Answer answer = connect_request_.refusal;
  std::optional<auth::Credentials> credentials;
  if (answer.code == Code::success && is_open()) {
    credentials = co_await current_credentials();
    answer = co_await admit();
  }
  if (answer.code == Code::success && is_open() && !credentials) answer = co_await establish();
  if (answer.code != Code::success) {
    state_ = State::fresh;
    co_return answer;
  }
  terms_ = connect_request_.terms;
  if (credentials) {
    authenticator_.emplace(std::move(*credentials));
    state_ = State::authenticating;
    answer.result |= auth::kConnectRequiresAuthentication;
  } else {
    finish_connecting();
  }
  co_return answer;
}

void Queue::finish_connecting() {
  state_ = State::connected;
  connect_deadline_.stop();
}

}  // namespace manaq::nvmf::target
