#include "nvmf/raw_host.hpp"

#include "nvmf/names.hpp"

namespace manaq::test {
namespace {

Connection open_queue(Fabric& fabric, std::uint16_t id, std::uint16_t entries,
                      ConnectionOptions options) {
  const QueueRequest request{.queue_id = id,
                             .receive_entries = entries,
                             .last_send_entry = static_cast<std::uint16_t>(entries - 1)};
  options.private_data = bytes_of(request);
  return fabric.run(fabric.a(), fabric.a().connect(fabric.address, options));
}

}  // namespace

RawQueue::RawQueue(Fabric& owner, std::uint16_t queue_id, const ConnectionOptions& options,
                   std::uint16_t depth)
    : fabric(owner),
      id(queue_id),
      entries(depth),
      connection(open_queue(owner, queue_id, depth, options)),
      memory(owner.run(owner.a(), owner.a().expose(2 << 20))),
      reply(owner.a().buffer(sizeof(Response))) {}

ConnectData RawQueue::greeting(std::uint16_t controller_id, std::string_view nqn,
                               std::string_view host_nqn) {
  ConnectData data{};
  data.cntlid = controller_id;
  put_text(data.subnqn, nqn, '\0');
  put_text(data.hostnqn, host_nqn, '\0');
  return data;
}

Operation RawQueue::post(const Command& command, std::string_view in_capsule) {
  const std::string capsule = std::string(as_text(command)) + std::string(in_capsule);
  Operation response = connection.receive(reply);
  connection.send(fabric.a().buffer(capsule.size()).assign(capsule)).detach();
  return response;
}

Response RawQueue::call(const Command& command, std::string_view in_capsule) {
  EXPECT_EQ(fabric.run(post(command, in_capsule)).check(), sizeof(Response));
  return load<Response>(reply.bytes().data());
}

Code RawQueue::code_of(Command command, const Sgl& sgl, std::string_view in_capsule) {
  command.sgl = sgl;
  return call(command, in_capsule).code();
}

Response RawQueue::connect(const ConnectData& data, std::optional<ConnectTerms> terms) {
  Command command = terms.value_or(ConnectTerms{.queue_id = id, .entries = entries}).command();
  memory.assign(bytes_of(data));
  command.sgl = keyed(sizeof data);
  return call(command);
}

std::uint16_t RawQueue::enable(std::string_view nqn, std::uint32_t keep_alive_ms) {
  const Response connected = connect(greeting(kAnyController, nqn),
                                     {{.entries = entries, .keep_alive_ms = keep_alive_ms}});
  EXPECT_EQ(connected.code(), Code::success);
  EXPECT_EQ(call(set_configuration(kPlainConfiguration | kEnable)).code(), Code::success);
  return static_cast<std::uint16_t>(connected.result);
}

RawHost::RawHost(Fabric& fabric, const ConnectionOptions& io_options, std::uint32_t keep_alive_ms)
    : admin(fabric, kAdminQueue),
      controller_id(admin.enable(kNqn, keep_alive_ms)),
      io(fabric, 1, io_options) {
  EXPECT_EQ(io.connect(RawQueue::greeting(controller_id)).code(), Code::success);
}

}  // namespace manaq::test
