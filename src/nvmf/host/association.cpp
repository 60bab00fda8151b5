#include "nvmf/host/association.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/fail.hpp"
#include "manaq/connection_manager.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf::host {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t kIoQueue = 1;
constexpr std::uint32_t kLargestTransfer = 1 << 20;

SubsystemInfo info_from(const ControllerPage& page) {
  const bool takes_data = (page.sgls & ControllerPage::kDataInCapsule) != 0 && page.icdoff == 0 &&
                          page.ioccsz > sizeof(Command) / 16;
  const std::uint64_t capsule_bytes = takes_data ? page.ioccsz * 16ULL - sizeof(Command) : 0;
  const bool limited = page.mdts != 0 && page.mdts < 8;
  return {.nqn = text_of(page.subnqn),
          .model = text_of(page.mn),
          .serial = text_of(page.sn),
          .firmware = text_of(page.fr),
          .max_transfer_bytes = limited ? 4096U << page.mdts : kLargestTransfer,
          .in_capsule_bytes =
              static_cast<std::uint32_t>(std::min<std::uint64_t>(capsule_bytes, kLargestTransfer)),
          .queue_depth = page.maxcmd != 0 ? page.maxcmd : Queue::kMaxDepth,
          .write_cache = (page.vwc & 1) != 0,
          .namespaces = {}};
}

std::optional<Uuid> name_in(std::span<const std::byte> names, NamespaceName::Type type) {
  while (names.size() >= sizeof(NamespaceName)) {
    const auto name = load<NamespaceName>(names.data());
    if (name.nidt == NamespaceName::Type::end) break;
    if (name.nidt == type) return name.nid;
    names = names.subspan(std::min(offsetof(NamespaceName, nid) + name.nidl, names.size()));
  }
  return std::nullopt;
}

bool is_for_lack_of_room(const Rejection& rejection) noexcept {
  return rejection.reason() == cm::Reason::consumer &&
         load<QueueRejection>(rejection.private_data().data()).objection == CmStatus::no_resources;
}

}  // namespace

Terms::Terms(const Device& device, const Endpoint& address, std::string subsystem_nqn,
             InitiatorOptions given)
    : target(address), nqn(std::move(subsystem_nqn)), options(std::move(given)) {
  if (options.host_nqn.empty()) options.host_nqn = default_host_nqn(device);
  require_nqn(nqn, "subsystem");
  require_nqn(options.host_nqn, "host");
  const auto require = [this](bool holds, const std::string& cause) {
    if (!holds) fail_invalid({.action = "connect to " + nqn, .cause = cause});
  };
  require(options.queue_depth != 0, "the queue depth is 0");
  require(options.keep_alive >= 10ms && options.keep_alive <= 24h,
          "the keep-alive time is not from 10 ms to a day");
  require(options.command_timeout >= 10ms, "the command time-out is below 10 ms");
  // So that Duration::max() can be added to a time.
  constexpr Duration kForEver = 24h * 365 * 30;
  options.command_timeout = std::min(options.command_timeout, kForEver);
  options.reconnect_for = std::min(options.reconnect_for, kForEver);
}

Task<> Association::connect(std::optional<Queue>& queue, std::uint16_t id, std::uint32_t depth,
                            std::uint32_t in_capsule_bytes, Duration limit) {
  // A queue holds one command less than it has entries.
  const QueueRequest request{
      .queue_id = id,
      .receive_entries = static_cast<std::uint16_t>(depth + 1),
      .last_send_entry = static_cast<std::uint16_t>(depth),
      .controller_id = id == kAdminQueue ? std::uint16_t{0} : controller_id_};
  std::array<std::byte, 32> private_data{};
  store(private_data.data(), request);
  const ConnectionOptions options{.queues = {.max_send_wr = 2 * depth,
                                             .max_recv_wr = Queue::receives_for(depth),
                                             .max_send_sge = 2,
                                             .out_of_order = terms_.options.out_of_order},
                                  .private_data = private_data,
                                  .initiator_depth = 0,
                                  .timeout = limit};
  try {
    Connection connection = co_await worker_.connect(terms_.target, options);
    queue.emplace(std::move(connection), depth, in_capsule_bytes, changed_);
  } catch (const Rejection& rejection) {
    if (!is_for_lack_of_room(rejection)) throw;
    throw Rejection({.action = "connect to " + terms_.target.to_string(),
                     .cause = "the target has no room for another queue"},
                    rejection.reason(), rejection.private_data());
  }
  if (aborted_) queue->abort("it was closed at this end");

  ConnectData data{};
  data.hostid = uuid_for(terms_.options.host_nqn);
  data.cntlid = controller_id_;
  put_text(data.subnqn, terms_.nqn, '\0');
  put_text(data.hostnqn, terms_.options.host_nqn, '\0');
  const ConnectTerms wish{
      .queue_id = id,
      .entries = depth + 1,
      .keep_alive_ms =
          id == kAdminQueue ? static_cast<std::uint32_t>(terms_.options.keep_alive / 1ms) : 0};
  const Buffer sent = page_.assign(bytes_of(data));
  const Response response =
      co_await queue->ask(wish.command(), sent, terms_.options.command_timeout);
  if (response.code() != Code::success) {
    refused_ = id == kAdminQueue && !response.may_retry();
    throw CommandError(fmt::format("connect to {} at {}", terms_.nqn, terms_.target.to_string()),
                       raw(response.code()),
                       response.code() == Code::connect_host
                           ? fmt::format("add {} to its allowed hosts", terms_.options.host_nqn)
                           : "");
  }
  if (id == kAdminQueue) controller_id_ = static_cast<std::uint16_t>(response.result);
}

Task<> Association::open(Duration connect_limit) {
  page_ = co_await worker_.expose(kIdentifyBytes);
  co_await connect(admin_, kAdminQueue, kAdminEntries - 1, 0, connect_limit);
  capabilities_ = co_await command("read the capabilities", get_property(Property::capabilities));
  co_await command("enable the controller", set_configuration(kPlainConfiguration | kEnable));
  co_await await_status("enable the controller", kReady);
}

Task<> Association::await_status(const char* action, std::uint32_t wanted) {
  const Instant deadline = worker_.now() + terms_.options.command_timeout;
  for (;;) {
    const std::uint64_t status = co_await command(action, get_property(Property::status));
    if ((status & kFatal) != 0)
      throw Error(std::errc::io_error, {.action = action, .cause = "it reports a fatal error"});
    if ((status & wanted) != 0) co_return;
    if (worker_.now() > deadline)
      throw Error(std::errc::timed_out, {.action = action, .cause = "it takes too long"});
    co_await worker_.sleep(2ms);
  }
}

Task<SubsystemInfo> Association::open_for_io() {
  const Buffer page = co_await read("identify the controller", identify(Subject::controller));
  const auto controller = load<ControllerPage>(page.bytes().data());
  if (controller.mark == ControllerPage::kMark) cache_id_ = controller.cache_id;
  SubsystemInfo info = info_from(controller);
  const Limits& limits = worker_.device().limits();
  info.queue_depth = std::min({info.queue_depth, terms_.options.queue_depth, Queue::kMaxDepth,
                               std::max(static_cast<std::uint32_t>(capabilities_ & 0xFFFF), 1U),
                               limits.max_qp_wr / 2, limits.max_cqe / 2});
  info.namespaces = co_await list_namespaces();
  const Command one_queue{.opcode = Opcode::set_features, .dword10 = raw(Feature::queue_count)};
  co_await command("ask for an I/O queue", one_queue);
  co_await keep_alive();
  co_await connect(io_, kIoQueue, info.queue_depth, info.in_capsule_bytes,
                   ConnectionOptions{}.timeout);
  info.out_of_order = io_->out_of_order();
  co_return info;
}

Task<std::vector<NamespaceInfo>> Association::list_namespaces() {
  std::vector<NamespaceInfo> namespaces;
  Instant fed = worker_.now();
  for (std::uint32_t last = 0;;) {
    const Buffer page =
        co_await read("list the namespaces", identify(Subject::namespace_list, last));
    const auto list = load<NamespaceList>(page.bytes().data());
    for (const std::uint32_t id : list) {
      if (id <= last) co_return namespaces;
      last = id;
      if (const auto one = co_await describe_namespace(id)) namespaces.push_back(*one);
      if (worker_.now() - fed < terms_.options.keep_alive / 4) continue;
      co_await keep_alive();
      fed = worker_.now();
    }
  }
}

Task<std::optional<NamespaceInfo>> Association::describe_namespace(std::uint32_t id) {
  const Buffer data = co_await read("identify a namespace", identify(Subject::a_namespace, id));
  const auto page = load<NamespacePage>(data.bytes().data());
  const NamespacePage::Format format = page.lbaf[(page.flbas & 0xF) | (page.flbas & 0x60) >> 1];
  if (page.ncap == 0 || format.ms != 0 || format.lbads < 9 || format.lbads > 13 ||
      page.nsze > UINT64_MAX >> format.lbads)
    co_return std::nullopt;
  NamespaceInfo info{.id = id,
                     .bytes = page.nsze << format.lbads,
                     .block_bytes = 1U << format.lbads,
                     .read_only = (page.nsattr & 1) != 0};
  // A controller older than NVMe 1.3 has no such list.
  const Response names = co_await admin_->ask(identify(Subject::namespace_names, id), page_,
                                              terms_.options.command_timeout);
  if (names.code() == Code::success) {
    info.uuid = name_in(page_.bytes(), NamespaceName::Type::uuid);
    info.nguid = name_in(page_.bytes(), NamespaceName::Type::nguid);
  }
  if (page.nguid != Uuid{}) info.nguid = page.nguid;
  if (!info.uuid) info.uuid = info.nguid;
  co_return info;
}

Task<std::uint64_t> Association::command(const char* action, Command command, Buffer data) {
  const Response response = co_await admin_->ask(command, data, terms_.options.command_timeout);
  if (response.code() != Code::success) throw CommandError(action, raw(response.code()));
  co_return response.result;
}

Task<Buffer> Association::read(const char* action, Command asking, std::uint32_t bytes) {
  const Buffer data = page_.first(bytes);
  co_await command(action, asking, data);
  co_return data;
}

Task<> Association::keep_alive() {
  const Command command{.opcode = Opcode::keep_alive};
  const Buffer none;
  const Response response = co_await admin_->ask(command, none, terms_.options.keep_alive);
  if (response.code() != Code::success)
    throw CommandError("keep the controller alive", raw(response.code()));
}

Task<> Association::shut_down() {
  if (io_) co_await io_->close();
  co_await command("shut the controller down",
                   set_configuration(kPlainConfiguration | kEnable | kShutDown));
  co_await await_status("shut the controller down", kHasShutDown);
}

void Association::abort(const std::string& why) noexcept {
  aborted_ = true;
  if (io_) io_->abort(why);
  if (admin_) admin_->abort(why);
}

Task<> Association::close() {
  abort("it was closed at this end");
  if (io_) co_await io_->close();
  if (admin_) co_await admin_->close();
}

}  // namespace manaq::nvmf::host
