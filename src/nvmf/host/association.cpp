#include "nvmf/host/association.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/fail.hpp"
#include "nvmf/host/host_wire.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf::host {
namespace {

using namespace std::chrono_literals;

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

// NVMe's TP 4129: a controller notices a lost host within twice its keep-alive time, or three times
// if any traffic feeds its timer, and then needs its quiesce time. It rounds the first up to its
// granularity.
Duration fence_time(const ControllerPage& page, Duration keep_alive) {
  const Duration grain = std::max<Duration>(page.kas * 100ms, 1ms);
  const Duration rounded = (keep_alive + grain - 1ns) / grain * grain;
  return ((page.ctratt & kTrafficKeepsAlive) != 0 ? 3 : 2) * rounded + quiesce_time(page);
}

}  // namespace

Task<> Association::open(Duration connect_limit) {
  page_ = co_await worker_.expose(kIdentifyBytes);
  const QueuePlan plan{.terms = terms_, .address = address_};
  Connection connection = co_await plan.open(worker_, connect_limit);
  admin_.emplace(std::move(connection), plan.depth, 0, changed_);
  if (aborted_) admin_->abort(kClosedHere);
  controller_id_ = co_await plan.establish(*admin_, page_, refused_);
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

Task<ControllerInfo> Association::prepare_for_io() {
  const Buffer data = co_await read("identify the controller", identify(Subject::controller));
  const auto page = load<ControllerPage>(data.bytes().data());
  ControllerInfo controller{.id = controller_id_,
                            .subsystem = info_from(page),
                            .fence_time = fence_time(page, terms_.options.keep_alive)};
  if (page.mark == ControllerPage::kMark) controller.cache_id = page.cache_id;
  withholds_new_disks_ = controller.cache_id.has_value();
  const Limits& limits = worker_.device().limits();
  std::uint32_t& depth = controller.subsystem.queue_depth;
  depth = std::min({depth, terms_.options.queue_depth, Queue::kMaxDepth,
                    std::max(static_cast<std::uint32_t>(capabilities_ & 0xFFFF), 1U),
                    limits.max_qp_wr / 2, limits.max_cqe / 2});
  co_await reserve_queues();
  // First, so that no change falls between the list and the request.
  if ((page.oaes & kNamespacesChanged.bit) != 0) co_await enable_events();
  controller.subsystem.namespaces = co_await list_namespaces();
  co_await keep_alive();
  co_return controller;
}

Task<> Association::reserve_queues() {
  const std::uint32_t wanted = terms_.options.queues;
  const std::uint64_t answer = co_await command("ask for I/O queues", set_queue_count(wanted));
  const std::uint64_t granted = std::min(answer & 0xFFFF, answer >> 16 & 0xFFFF) + 1;
  if (granted >= wanted) co_return;
  throw Error(std::errc::resource_unavailable_try_again,
              {.action = "connect to " + terms_.name(address_),
               .cause = fmt::format("it grants {} of {} I/O queues", granted, wanted),
               .remedy = "ask for fewer, or let the target have more"});
}

Task<> Association::enable_events() {
  co_await command("ask for events", enable_namespace_events());
  admin_->listen([this](Tag, const Response& response) {
    // A controller that fails the request would fail the next one too.
    if (response.code() != Code::success) return;
    event_ = static_cast<std::uint32_t>(response.result);
    changed_.notify_all();
  });
  request_event();
}

void Association::request_event() {
  if (admin_->has_room()) admin_->send({.opcode = Opcode::request_event}, {});
}

// Until the log is read, the controller reports no further change. It may have overflowed, so all
// namespaces are identified again. Linux: nvme_scan_work.
Task<std::optional<std::vector<NamespaceInfo>>> Association::take_event() {
  const bool is_change = is_namespace_change(*std::exchange(event_, std::nullopt));
  if (is_change) co_await read("read the changed namespaces", get_changed_namespaces());
  request_event();
  if (!is_change) co_return std::nullopt;
  co_return co_await list_namespaces();
}

Task<std::vector<NamespaceInfo>> Association::list_namespaces() {
  std::vector<NamespaceInfo> namespaces;
  Instant fed = worker_.now();
  for (std::uint32_t last = 0;;) {
    const Buffer page =
        co_await read("list the namespaces", identify(Subject::namespace_list, last));
    const auto list = load<NamespaceList>(page.bytes().data());
    for (const std::uint32_t id : list) {
      if (id <= last) {
        nguids_.clear();
        for (const NamespaceInfo& one : namespaces) nguids_[one.id] = one.nguid;
        co_return namespaces;
      }
      last = id;
      if (withholds_new_disks_ && nguids_.contains(id)) co_await require_same_disk(id);
      if (const auto one = co_await describe_namespace(id)) namespaces.push_back(*one);
      if (worker_.now() - fed < terms_.options.keep_alive / 4) continue;
      co_await keep_alive();
      fed = worker_.now();
    }
  }
}

// manaq's target keeps I/O from another disk under an old id only until Identify Namespace, and the
// queues do not know of it yet. Those of a new controller know from their start.
Task<> Association::require_same_disk(std::uint32_t id) {
  const Response names = co_await admin_->ask(identify(Subject::namespace_names, id), page_,
                                              terms_.options.command_timeout);
  if (names.code() != Code::success ||
      name_in(page_.bytes(), NamespaceName::Type::nguid) == nguids_.at(id))
    co_return;
  throw Error(
      std::errc::no_such_device,
      {.action = "keep the controller", .cause = fmt::format("namespace {} is another disk", id)});
}

Task<std::optional<NamespaceInfo>> Association::describe_namespace(std::uint32_t id) {
  const Duration limit = terms_.options.command_timeout;
  const Response found = co_await admin_->ask(identify(Subject::a_namespace, id), page_, limit);
  if (found.code() == Code::invalid_namespace) co_return std::nullopt;  // it has just gone
  if (found.code() != Code::success) throw CommandError("identify a namespace", raw(found.code()));
  const auto page = load<NamespacePage>(page_.bytes().data());
  const NamespacePage::Format format = page.lbaf[(page.flbas & 0xF) | (page.flbas & 0x60) >> 1];
  if (page.ncap == 0 || format.ms != 0 || format.lbads < 9 || format.lbads > 13 ||
      page.nsze > UINT64_MAX >> format.lbads)
    co_return std::nullopt;
  NamespaceInfo info{.id = id,
                     .bytes = page.nsze << format.lbads,
                     .block_bytes = 1U << format.lbads,
                     .read_only = (page.nsattr & 1) != 0};
  // A controller older than NVMe 1.3 has no such list.
  const Response names = co_await admin_->ask(identify(Subject::namespace_names, id), page_, limit);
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
  co_await command("shut the controller down",
                   set_configuration(kPlainConfiguration | kEnable | kShutDown));
  co_await await_status("shut the controller down", kHasShutDown);
}

void Association::abort(const std::string& why) noexcept {
  aborted_ = true;
  if (admin_) admin_->abort(why);
}

Task<> Association::close() {
  abort(kClosedHere);
  if (admin_) co_await admin_->close();
}

}  // namespace manaq::nvmf::host
