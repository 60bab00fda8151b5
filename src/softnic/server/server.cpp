#include "softnic/server/server.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "softnic/engine/service_pace.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxCallers = 8;

void report(const std::exception& failure) noexcept {
  const auto* error = dynamic_cast<const Error*>(&failure);
  if (error != nullptr && (error->code() == std::errc::connection_reset ||
                           error->code() == std::errc::operation_canceled)) {
    log::info("a client has left");
  } else {
    log::warning("dropped a client: {}", failure.what());
  }
}

}  // namespace

Server::Server(const Config& config, const std::string& path)
    : timeout_(config.device.command_timeout), listener_(path), pci_(config) {}

void Server::cause(HostAction action) {
  const std::scoped_lock lock(mutex_);
  caused_.push_back(action);
  has_caused_.signal();
}

void Server::run() {
  ServicePace pace(pci_.function().port().link());
  for (Ready ready; !ready.stop;) {
    // A caller may have come just after an action that the wait missed.
    if (ready.actions || ready.callers) carry_out_actions();
    serve_session();
    if (ready.callers) serve_callers();
    if (ready.port) pci_.function().serve_port();
    Duration pause = pace.pause_after(pci_.serve());
    if (session_ && session_->client().connection().is_in_mid_message())
      pause = std::min<Duration>(pause, timeout_ / 8);
    const bool goes_on = pause == 0ns || (session_ && session_->client().needs_attention()) ||
                         !pci_.function().let_adapter_sleep();
    ready = wait(goes_on ? 0ns : pause);
  }
  session_.reset();
  callers_.clear();
}

Server::Ready Server::wait(std::chrono::nanoseconds limit) noexcept {
  std::array<pollfd, 7 + kMaxCallers> watched{};
  std::size_t count = 0;
  const auto watch = [&](int descriptor) { watched[count++] = {descriptor, POLLIN, 0}; };
  watch(stop_.get());
  watch(session_ ? session_->client().connection().socket().get() : -1);
  for (const int event : pci_.function().port().event_fds()) watch(event);
  watch(has_caused_.get());
  watch(control_ ? control_->get() : -1);
  const Duration until_listening = listen_from_ - std::chrono::steady_clock::now();
  watch(until_listening <= 0ns ? listener_.get() : -1);
  for (const vfio_user::Connection& caller : callers_) watch(caller.socket().get());

  wait_for_any(std::span(watched).first(count),
               until_listening > 0ns ? std::min(limit, until_listening) : limit);
  return {.stop = watched[0].revents != 0,
          .port = watched[2].revents != 0 || watched[3].revents != 0,
          .actions = watched[4].revents != 0 || watched[5].revents != 0,
          .callers = std::any_of(watched.begin() + 6, watched.end(),
                                 [](const pollfd& one) { return one.revents != 0; })};
}

void Server::carry_out_actions() {
  std::vector<HostAction> caused;
  {
    const std::scoped_lock lock(mutex_);
    has_caused_.clear();
    caused.swap(caused_);
  }
  for (const HostAction action : caused) carry_out(action);
  if (!control_) return;
  for (const HostAction action : control_->read()) carry_out(action);
}

void Server::carry_out(HostAction action) noexcept {
  switch (action) {
    case HostAction::suspend: pci_.function().set_rdma_suspended(true); break;
    case HostAction::resume: pci_.function().set_rdma_suspended(false); break;
    case HostAction::reset: pci_.function().request_reset(); break;
    case HostAction::remove:
      is_removed_ = true;
      session_.reset();
      break;
    case HostAction::add: is_removed_ = false; break;
  }
  log::info("the host's action is done: {}", name_of(action));
}

void Server::serve_session() noexcept {
  try {
    if (session_) session_->serve();
  } catch (const std::exception& failure) {
    report(failure);
    session_.reset();
  }
}

void Server::serve_callers() noexcept {
  try {
    if (Descriptor socket = listener_.accept()) {
      if (callers_.size() == kMaxCallers) callers_.pop_front();
      callers_.emplace_back(std::move(socket), timeout_, &stop_);
    }
  } catch (const Error& error) {
    report(error);
    // That caller stays in the queue, and would be met again at once.
    if (error.code() == std::errc::too_many_files_open)
      listen_from_ = std::chrono::steady_clock::now() + 1s;
  } catch (const std::exception& failure) {
    report(failure);
  }
  callers_.remove_if([this](vfio_user::Connection& caller) { return answer(caller); });
}

// Returns false while the caller is silent.
bool Server::answer(vfio_user::Connection& caller) noexcept {
  try {
    const std::optional<vfio_user::Message> greeting = caller.try_receive();
    if (!greeting) return false;
    if (greeting->header.command != vfio_user::Command::version) {
      vfio_user::fail_protocol("its first message is not its version");
    }
    // The last client may have left commands behind it that are still to be read.
    if (session_ && session_->client().connection().peer_has_closed()) session_.reset();
    if (is_removed_) {
      log::info("refused a client: the function is removed");
      caller.refuse(greeting->header, std::errc::no_such_device);
    } else if (session_) {
      log::warning("refused a client: another has the adapter");
      caller.refuse(greeting->header, std::errc::device_or_resource_busy);
    } else {
      session_.emplace(pci_, std::move(caller), *greeting);
      log::info("a client has the adapter");
    }
  } catch (const std::exception& failure) {
    report(failure);
  }
  return true;
}

}  // namespace manaq::softnic
