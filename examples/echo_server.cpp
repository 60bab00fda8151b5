// Sends every message back, on as many workers as there are: try --set workers.count=2.
#include <manaq/manaq.hpp>

namespace {

manaq::Task<> echo(manaq::Connection peer, manaq::Buffer buffer) {
  for (;;) {
    const manaq::Result got = co_await peer.receive(buffer);
    if (!got) co_return;  // peer.why_closed() says why
    co_await peer.send(buffer.first(got.bytes));
  }
}

manaq::Task<> serve(manaq::Worker& worker) {
  manaq::Listener listener = worker.listen(7471);
  for (;;) worker.spawn(echo(co_await listener.accept(), worker.buffer(4096)));
}

}  // namespace

int main(int argc, char** argv) { return manaq::Runtime::main(argc, argv, serve); }
