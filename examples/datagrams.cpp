// Finds a UD socket by its port, sends it a datagram, and gets an answer.
#include <iostream>
#include <manaq/manaq.hpp>

namespace {

using manaq::DatagramSocket;

manaq::Task<> answer(manaq::Worker& worker, DatagramSocket socket) {
  const manaq::Buffer buffer = worker.buffer(manaq::kGrhBytes + 64);
  const manaq::Result got = co_await socket.receive(buffer);
  std::cout << DatagramSocket::datagram(buffer, got).text() << '\n';
  const manaq::Recipient sender = co_await socket.sender(buffer, got);
  co_await socket.send(buffer.assign("pong"), sender);
}

manaq::Task<> ask(manaq::Worker& worker) {
  DatagramSocket server = co_await worker.open_datagram_socket();
  co_await server.publish(7471);
  worker.spawn(answer(worker, std::move(server)));

  DatagramSocket socket = co_await worker.open_datagram_socket();
  const manaq::Recipient to = co_await worker.look_up({worker.device().addresses()[0], 7471});
  const manaq::Buffer reply = worker.buffer(manaq::kGrhBytes + 64);
  const manaq::Operation got = socket.receive(reply).within(std::chrono::seconds(5));
  socket.send(worker.buffer(64).assign("ping"), to).detach();  // the send keeps its buffer
  std::cout << DatagramSocket::datagram(reply, co_await got).text() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return manaq::Runtime::main(argc, argv, ask); }
