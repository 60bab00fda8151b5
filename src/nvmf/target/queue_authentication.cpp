// How a queue's host proves its name. Linux: drivers/nvme/target/fabrics-cmd-auth.c.
#include <chrono>
#include <utility>

#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "nvmf/auth/credentials.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf::target {

// A reload may have given the host a secret since its Connect.
bool Queue::is_let_in_by(const Subsystem& subsystem) const noexcept {
  const std::string& host = connect_request_.host_nqn;
  return subsystem.allows(host) && (has_authenticated_ || subsystem.secrets_of(host) == nullptr);
}

Task<std::optional<auth::Credentials>> Queue::current_credentials() {
  const auto look_up = [this]() -> std::optional<auth::Credentials> {
    const std::string& host = connect_request_.host_nqn;
    const std::string& nqn = connect_request_.subsystem_nqn;
    const std::shared_ptr<const Subsystem> subsystem = owner_.find_subsystem(nqn);
    const HostSecrets* secrets = subsystem != nullptr ? subsystem->secrets_of(host) : nullptr;
    if (secrets == nullptr) return std::nullopt;
    return auth::credentials_of(host, nqn, secrets->host, secrets->controller);
  };
  co_return co_await worker_.call(owner_.home(), look_up);
}

Task<Code> Queue::take_authentication_step(Slot& slot) {
  const std::uint32_t bytes = slot.command.dword11;
  if (slot.command.dword10 != auth::kCommandDword10 || bytes == 0 || bytes > auth::kMessageRoom)
    co_return Code::invalid_field;
  if (slot.command.is(Fabrics::authentication_receive)) {
    auth::Bytes message(bytes);
    Code code = check_data(slot, bytes, Direction::to_host);
    if (code == Code::success) code = authenticator_->on_receive(message);
    co_return code == Code::success ? deliver(slot, message) : code;
  }
  const Buffer message = worker_.buffer(bytes);
  const Code code = co_await fetch(slot, message);
  if (code != Code::success) co_return code;
  std::optional<auth::Credentials> credentials = co_await current_credentials();
  if (credentials) authenticator_->replace(std::move(*credentials));
  const auto take = [&] { authenticator_->on_send(message.bytes()); };
  co_await worker_.offload(take);
  co_return Code::success;
}

// A queue that is connected stays so during a further transaction, until that fails.
Task<Answer> Queue::authenticate(Slot& slot) {
  // For the host to fetch the news, and for that to arrive.
  constexpr Duration kTimeAfterFailure = std::chrono::seconds(1);
  if (std::exchange(is_in_authentication_step_, true)) co_return Code::command_sequence;
  const ScopeExit end_step([this] { is_in_authentication_step_ = false; });
  const bool had_failed = authenticator_->failure().has_value();
  const Code code = co_await take_authentication_step(slot);
  if (authenticator_->failure() && !had_failed) {
    log::warning("{:?} at {} has failed to authenticate to {}: {}", connect_request_.host_nqn,
                 connection_.peer().to_string(), connect_request_.subsystem_nqn,
                 authenticator_->failure()->what());
    state_ = State::authenticating;
    connect_deadline_.start(kTimeAfterFailure);
  } else if (authenticator_->is_authenticated() && !has_authenticated_.exchange(true) &&
             is_open()) {
    const Answer answer = co_await establish();
    if (answer.code == Code::success) {
      finish_connecting();
    } else {
      expel("its controller or its right has gone while it authenticated");
    }
  }
  co_return code;
}

}  // namespace manaq::nvmf::target
