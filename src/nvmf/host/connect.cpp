#include "nvmf/host/connect.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/fail.hpp"
#include "manaq/connection_manager.hpp"
#include "nvmf/auth/credentials.hpp"
#include "nvmf/auth/host.hpp"
#include "nvmf/names.hpp"
#include "nvmf/pages.hpp"

namespace manaq::nvmf::host {
namespace {

using namespace std::chrono_literals;

bool is_for_lack_of_room(const Rejection& rejection) noexcept {
  return rejection.reason() == cm::Reason::consumer &&
         load<QueueRejection>(rejection.private_data().data()).objection == CmStatus::no_resources;
}

Task<Response> send_connect(const QueuePlan& plan, Queue& queue, const Buffer& scratch) {
  const InitiatorOptions& options = plan.terms.options;
  ConnectData data{};
  data.hostid = uuid_for(options.host_nqn);
  data.cntlid = plan.controller_id;
  put_text(data.subnqn, plan.terms.nqn, '\0');
  put_text(data.hostnqn, options.host_nqn, '\0');
  const ConnectTerms wish{
      .queue_id = plan.id,
      .entries = plan.depth + 1,
      .keep_alive_ms =
          plan.id == kAdminQueue ? static_cast<std::uint32_t>(options.keep_alive / 1ms) : 0};
  return queue.ask(wish.command(), scratch.assign(bytes_of(data)), options.command_timeout);
}

Task<> exchange_messages(const Terms& terms, Queue& queue, const Buffer& scratch,
                         auth::Host& host) {
  while (!host.has_ended()) {
    const bool sends = host.has_message();
    const Buffer data =
        sends ? scratch.assign(host.take_message()) : scratch.first(auth::kMessageRoom);
    const Command command{
        .opcode = Opcode::fabrics,
        .namespace_id = raw(sends ? Fabrics::authentication_send : Fabrics::authentication_receive),
        .dword10 = auth::kCommandDword10,
        .dword11 = static_cast<std::uint32_t>(data.size())};
    const Response response = co_await queue.ask(command, data, terms.options.command_timeout);
    if (response.code() != Code::success) throw CommandError("authenticate", raw(response.code()));
    if (sends) continue;
    // A copy, since the target can write to the buffer at any time.
    const auth::Bytes message(data.bytes().begin(), data.bytes().end());
    const auto take = [&] { host.receive(message); };
    co_await queue.worker().offload(take);
  }
}

std::string same_secrets(const InitiatorOptions& options) {
  return "give both ends the same secrets for " + options.host_nqn;
}

// Gives the cause of a failure. Linux: nvmf_connect_admin_queue, and nvme_auth_negotiate.
Task<std::optional<std::string>> authenticate(const Terms& terms, Queue& queue,
                                              const Buffer& scratch) {
  const InitiatorOptions& options = terms.options;
  if (!options.secret) co_return "it asks for authentication, and this host has no secret";
  auth::Host host(
      auth::credentials_of(options.host_nqn, terms.nqn, options.secret, options.controller_secret));
  try {
    co_await exchange_messages(terms, queue, scratch, host);
  } catch (const Error& error) {
    // At a failure, Linux closes the queue, often before its last message has left. A target that
    // has crashed looks the same, so that is no refusal.
    if (!host.failure() && error.code() != std::errc::connection_reset) throw;
    if (!host.failure()) {
      throw Error(
          error.code(),
          {.action = "connect to " + terms.nqn,
           .cause =
               "the target has hung up during authentication, as Linux's does at a wrong secret",
           .remedy = same_secrets(options)});
    }
  }
  if (host.failure()) co_return std::string("authentication has failed: ") + host.failure()->what();
  co_return std::nullopt;
}

}  // namespace

Terms::Terms(const Device& device, std::vector<Endpoint> addresses, std::string subsystem_nqn,
             InitiatorOptions given)
    : paths(std::move(addresses)), nqn(std::move(subsystem_nqn)), options(std::move(given)) {
  if (options.host_nqn.empty()) options.host_nqn = default_host_nqn(device);
  require_nqn(nqn, "subsystem");
  require_nqn(options.host_nqn, "host");
  const auto require = [this](bool holds, const std::string& cause) {
    if (!holds) fail_invalid({.action = "connect to " + nqn, .cause = cause});
  };
  require(!paths.empty() && paths.size() <= kMaxPaths,
          fmt::format("there are {} addresses, not 1 to {}", paths.size(), kMaxPaths));
  for (const Endpoint& path : paths)
    require(std::ranges::count(paths, path) == 1, path.to_string() + " is given twice");
  require(options.queues != 0 && options.queues < 0xFFFF,
          "the number of queues is not from 1 to 65,534");
  require(options.secret || !options.controller_secret,
          "there is a secret of the controller, and none of the host");
  require(options.queue_depth != 0, "the queue depth is 0");
  require(options.keep_alive >= 10ms && options.keep_alive <= 24h,
          "the keep-alive time is not from 10 ms to a day");
  require(options.command_timeout >= 10ms, "the command time-out is below 10 ms");
  // So that Duration::max() can be added to a time.
  constexpr Duration kForEver = 24h * 365 * 30;
  options.command_timeout = std::min(options.command_timeout, kForEver);
  options.reconnect_for = std::min(options.reconnect_for, kForEver);
}

std::string Terms::name(const Endpoint& address) const {
  return fmt::format("{} at {}", nqn, address.to_string());
}

Task<Connection> QueuePlan::open(Worker& worker, Duration limit) const {
  // A queue holds one command less than it has entries.
  const QueueRequest request{.queue_id = id,
                             .receive_entries = static_cast<std::uint16_t>(depth + 1),
                             .last_send_entry = static_cast<std::uint16_t>(depth),
                             .controller_id = id == kAdminQueue ? std::uint16_t{0} : controller_id};
  std::array<std::byte, 32> private_data{};
  store(private_data.data(), request);
  const ConnectionOptions options{.queues = {.max_send_wr = 2 * depth,
                                             .max_recv_wr = Queue::receives_for(depth),
                                             .max_send_sge = 2,
                                             .out_of_order = terms.options.out_of_order},
                                  .private_data = private_data,
                                  .initiator_depth = 0,
                                  .timeout = limit,
                                  .keep_alive = {}};  // NVMe has its own
  try {
    co_return co_await worker.connect(address, options);
  } catch (const Rejection& rejection) {
    if (!is_for_lack_of_room(rejection)) throw;
    throw Rejection({.action = "connect to " + address.to_string(),
                     .cause = "the target has no room for another queue"},
                    rejection.reason(), rejection.private_data());
  }
}

Task<std::uint16_t> QueuePlan::establish(Queue& queue, const Buffer& scratch,
                                         bool& is_refused) const {
  const std::string action = "connect to " + terms.name(address);
  const Response response = co_await send_connect(*this, queue, scratch);
  if (response.code() != Code::success) {
    is_refused = !response.may_retry();
    throw CommandError(action, raw(response.code()),
                       response.code() == Code::connect_host
                           ? fmt::format("add {} to its allowed hosts", terms.options.host_nqn)
                           : "");
  }
  std::optional<std::string> failure;
  if ((response.result & auth::kConnectRequiresAuthentication) != 0) {
    failure = co_await authenticate(terms, queue, scratch);
  } else if (terms.options.controller_secret && id == kAdminQueue && terms.nqn != kDiscoveryNqn) {
    // Newer versions of Linux's target authenticate no other queue.
    failure = "it does not authenticate, so it cannot prove that it has the controller's secret";
  }
  if (!failure) co_return static_cast<std::uint16_t>(response.result);
  is_refused = true;
  throw Error(std::errc::permission_denied,
              {.action = action, .cause = *failure, .remedy = same_secrets(terms.options)});
}

}  // namespace manaq::nvmf::host
