// Sends every message back, on as many workers as there are: try --set workers.count=2.
#include <manaq/manaq.hpp>

namespace {

manaq::Task<> echo(manaq::Connection peer) {
  while (const manaq::InboxMessage message = co_await peer.next_message())
    co_await peer.send(message.buffer);
}

manaq::Task<> serve(manaq::Worker& worker) {
  manaq::Listener listener = worker.listen(7471);
  for (;;) worker.spawn(echo(co_await listener.accept({.inbox = {.message_bytes = 4096}})));
}

}  // namespace

int main(int argc, char** argv) { return manaq::Runtime::main(argc, argv, serve); }
