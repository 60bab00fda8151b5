// One end lends its memory; the other WRITEs to it and READs it back, with no help from the first.
#include <cstring>
#include <iostream>
#include <manaq/manaq.hpp>

namespace {

manaq::Task<> lend(manaq::Worker& worker, manaq::Listener listener) {
  const manaq::Buffer memory = co_await worker.expose(4096);
  const manaq::RemoteMemory where = memory.remote();
  const manaq::Connection peer =
      co_await listener.accept({.private_data = std::as_bytes(std::span(&where, 1))});
  co_await peer.closed();
}

manaq::Task<> borrow(manaq::Worker& worker) {
  worker.spawn(lend(worker, worker.listen(7471)));
  manaq::Connection peer = co_await worker.connect("127.0.0.1", 7471);
  manaq::RemoteMemory where;
  std::memcpy(&where, peer.private_data().data(), sizeof where);

  const manaq::Buffer out = worker.buffer(64).assign("written, then read");
  const manaq::Buffer in = worker.buffer(out.size());
  const manaq::Operation written = peer.write(out, where);
  const manaq::Operation read = peer.read(in, where);  // both go out with one doorbell
  (co_await manaq::all(written, read)).check();
  std::cout << in.text() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return manaq::Runtime::main(argc, argv, borrow); }
