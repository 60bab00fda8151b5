// Greets echo_server and prints the reply.
#include <iostream>
#include <manaq/manaq.hpp>

namespace {

manaq::Task<> greet(manaq::Worker& worker) {
  manaq::Connection peer = co_await worker.connect("192.0.2.1", 7471);
  const manaq::Buffer request = worker.buffer(64);
  const manaq::Buffer reply = worker.buffer(64);

  const manaq::Operation answer = peer.receive(reply);  // first, so that the echo finds a buffer
  (co_await peer.send(request.assign("hello"))).check();
  const std::uint32_t bytes = (co_await answer.within(std::chrono::seconds(5))).check();

  std::cout << reply.first(bytes).text() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  manaq::Config defaults;
  defaults.set("device.addresses", "auto");
  defaults.set("device.reserved", "192.0.2.1");  // the server may start later
  return manaq::Runtime::main(argc, argv, greet, defaults);
}
