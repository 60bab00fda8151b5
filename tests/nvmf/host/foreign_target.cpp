#include "nvmf/host/foreign_target.hpp"

#include <optional>
#include <utility>

#include "nvmf/pages.hpp"

namespace manaq::test {
namespace {

constexpr std::size_t kCapsuleBytes = sizeof(nvmf::Command) + 4096;

template <class Page>
std::string page_of(const Page& page) {
  std::string text(reinterpret_cast<const char*>(&page), sizeof page);
  text.resize(nvmf::kIdentifyBytes);
  return text;
}

}  // namespace

struct ForeignTarget::Queue {
  void respond(const nvmf::Command& command, nvmf::Code code = {}, std::uint64_t result = 0) {
    const nvmf::Response response{
        .result = result, .command_id = command.id, .status = nvmf::Response::status_for(code)};
    connection.send(connection.worker().buffer(sizeof response).assign(bytes_of(response)))
        .detach();
  }
  void deliver(const nvmf::Command& command, std::string_view data) {
    const Buffer copy = connection.worker().buffer(data.size()).assign(data);
    connection.write(copy, command.sgl.remote()).detach();
    respond(command);
  }
  void send_event() {
    if (!has_event || is_masked || !event_request) return;
    has_event = false;
    is_masked = true;
    respond(*std::exchange(event_request, {}), {}, 0x04'00'02);
  }

  Connection connection;
  std::uint16_t port;
  bool is_admin;
  std::optional<nvmf::Command> event_request = {};
  bool wants_events = false;
  bool has_event = false;
  bool is_masked = false;
  std::uint32_t status = nvmf::kReady;
};

ForeignTarget::ForeignTarget(WorkerRig& rig, std::size_t bytes) : rig_(rig) {
  volumes[1] = {{{1}}, std::string(bytes, '\0')};
  for (const Endpoint& address : addresses()) rig.b().spawn(listen(address.port));
}

ForeignTarget::~ForeignTarget() { rig_.runtime_b.reset(); }

std::vector<Endpoint> ForeignTarget::addresses() {
  std::vector<Endpoint> all;
  for (std::uint16_t port = 1; port <= kPorts; ++port) all.push_back({address_of(2), port});
  return all;
}

void ForeignTarget::drop(std::uint16_t port) {
  for (const std::shared_ptr<Queue>& queue : queues_) {
    if (queue->port == port) queue->connection.close();
  }
}

void ForeignTarget::crash() {
  for (const Endpoint& address : addresses()) drop(address.port);
  for (auto& [id, volume] : volumes) volume.cached = volume.durable;
  next_controller_id = 1;
}

void ForeignTarget::announce_change() {
  for (const std::shared_ptr<Queue>& queue : queues_) {
    queue->has_event = queue->wants_events;
    queue->send_event();
  }
}

Task<> ForeignTarget::listen(std::uint16_t port) {
  Listener& listener = listeners_.emplace_back(rig_.b().listen(port));
  for (;;) {
    ConnectionRequest request = co_await listener.next_request();
    if (closed_ports.contains(port)) {
      request.reject();
      continue;
    }
    const bool is_admin = load<nvmf::QueueRequest>(request.private_data().data()).queue_id == 0;
    Connection connection = co_await request.accept(rig_.b());
    queues_.push_back(std::make_shared<Queue>(Queue{std::move(connection), port, is_admin}));
    rig_.b().spawn(serve(queues_.back()));
  }
}

Task<> ForeignTarget::serve(std::shared_ptr<Queue> queue) {
  Worker& worker = queue->connection.worker();
  std::list<std::pair<Buffer, Operation>> receives;
  for (;; receives.pop_front()) {
    while (receives.size() < 20) {
      const Buffer capsule = worker.buffer(kCapsuleBytes);
      receives.emplace_back(capsule, queue->connection.receive(capsule));
    }
    const Result got = co_await receives.front().second;
    if (!got || !queue->connection.is_open()) co_return;
    worker.spawn(execute(queue, receives.front().first.first(got.bytes)));
  }
}

Task<> ForeignTarget::execute(std::shared_ptr<Queue> queue, Buffer capsule) {
  using nvmf::Opcode;
  const auto command = load<nvmf::Command>(capsule.bytes().data());
  if (command.is(nvmf::Fabrics::connect))
    co_return queue->respond(command, {}, queue->is_admin ? next_controller_id++ : 0);
  if (queue->is_admin) co_return administer(*queue, command);
  if (!volumes.contains(command.namespace_id))
    co_return queue->respond(command, nvmf::Code::invalid_namespace);
  if (command.opcode == Opcode::flush) co_return flush(*queue, command);
  if (command.opcode != Opcode::read && command.opcode != Opcode::write)
    co_return queue->respond(command, nvmf::Code::invalid_opcode);

  sgls.push_back(command.sgl);
  Volume& volume = volumes.at(command.namespace_id);
  const std::size_t offset = command.first_block() * 512;
  const std::size_t bytes = command.blocks() * 512;
  if (command.opcode == Opcode::read)
    co_return queue->deliver(command, volume.cached.substr(offset, bytes));
  Buffer data = capsule.part(sizeof command, capsule.size() - sizeof command);
  if (data.size() == 0) {
    data = queue->connection.worker().buffer(bytes);
    const Result got = co_await queue->connection.read(data, command.sgl.remote());
    if (!got) co_return;
  }
  const bool fua = (command.dword12 & nvmf::kForceUnitAccess) != 0;
  const auto land = [&volume, offset, fua, text = std::string(data.text())] {
    volume.cached.replace(offset, text.size(), text);
    if (fua) volume.durable.replace(offset, text.size(), text);
  };
  if (stalling_ports.contains(queue->port)) {
    stalled.emplace_back(land);
  } else {
    land();
    queue->respond(command);
  }
}

void ForeignTarget::flush(Queue& queue, const nvmf::Command& command) {
  Volume& volume = volumes.at(command.namespace_id);
  ++flushes[queue.port];
  if (flushes_to_fail != 0) {
    --flushes_to_fail;
    volume.cached = volume.durable;
    return queue.respond(command, nvmf::Code::write_fault);
  }
  volume.durable = volume.cached;
  queue.respond(command);
}

void ForeignTarget::administer(Queue& queue, const nvmf::Command& command) {
  using nvmf::Opcode;
  if (command.is(nvmf::Fabrics::get_property))
    return queue.respond(command, {}, command.dword11 == 0 ? 16 : queue.status);
  if (command.is(nvmf::Fabrics::set_property) && (command.dword12 & nvmf::kShutDown) != 0)
    queue.status |= nvmf::kHasShutDown;
  if (command.opcode == Opcode::identify) return queue.deliver(command, identity(command));
  if (command.opcode == Opcode::request_event) {
    queue.event_request = command;
    return queue.send_event();
  }
  if (command.opcode == Opcode::get_log_page && (command.dword10 & 0x80FF) == 0x04) {
    queue.is_masked = false;
    return queue.deliver(command, page_of(~0U));  // too many to list
  }
  if (command.opcode == Opcode::set_features && command.dword10 == 0x0B)
    queue.wants_events = (command.dword11 & 0x100) != 0;
  queue.respond(command, {}, (most_queues - 1) * 0x1'0001);
}

std::string ForeignTarget::identity(const nvmf::Command& command) const {
  const auto subject = static_cast<nvmf::Subject>(command.dword10);
  if (subject == nvmf::Subject::controller) {
    nvmf::ControllerPage page{};
    page.mdts = 5;
    page.ctratt = 0x40;
    page.kas = 10;
    page.vwc = 1;
    page.sgls = nvmf::ControllerPage::kDataInCapsule;
    page.ioccsz = kCapsuleBytes / 16;
    std::string text = page_of(page);
    text[93] = 1;                      // OAES: namespace events
    text.replace(386, 2, "\xD0\x07");  // CQT: 2,000 ms
    return text;
  }
  if (subject == nvmf::Subject::namespace_list) {
    nvmf::NamespaceList list{};
    std::size_t count = 0;
    for (const auto& [id, volume] : volumes) list.at(count++) = id;
    return page_of(list);
  }
  const auto found = volumes.find(command.namespace_id);
  if (found == volumes.end()) return page_of(0);
  if (subject == nvmf::Subject::namespace_names)
    return page_of(
        nvmf::NamespaceName{nvmf::NamespaceName::Type::uuid, 16, {}, found->second.uuid});
  nvmf::NamespacePage page{};
  page.nsze = page.ncap = found->second.cached.size() / 512;
  page.lbaf[0].lbads = 9;
  return page_of(page);
}

}  // namespace manaq::test
