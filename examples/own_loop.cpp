// A worker inside a loop that the program already has, with callbacks for the operations.
#include <iostream>
#include <manaq/manaq.hpp>
#include <optional>

namespace {

manaq::Task<> store(manaq::Task<manaq::Connection> making, std::optional<manaq::Connection>& end) {
  end = co_await making;
}

}  // namespace

int main(int argc, char** argv) try {
  const manaq::Runtime runtime(argc, argv);
  manaq::Worker& worker = runtime.worker();
  manaq::Listener listener = worker.listen(7471);
  std::optional<manaq::Connection> server;
  std::optional<manaq::Connection> client;
  worker.spawn(store(listener.accept(), server));
  worker.spawn(store(worker.connect("127.0.0.1", 7471), client));
  while (!server || !client) worker.poll();

  int unread = 3;
  for (const char* word : {"one", "two", "three"}) {
    const manaq::Buffer buffer = worker.buffer(64);
    server->receive(buffer).then([buffer, &unread](const manaq::Result& got) {
      std::cout << buffer.first(got.check()).text() << '\n';
      --unread;
    });
    client->send(worker.buffer(64).assign(word)).detach();
  }
  while (unread != 0) worker.poll();  // the program's other work goes here
} catch (const manaq::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
