// Runs one part of replicated_store.hpp:
//   replicated_store backup
//   replicated_store primary BACKUP BACKUP
//   replicated_store ask PRIMARY KEY[=VALUE]
#include "replicated_store.hpp"

#include <iostream>

namespace {

manaq::Task<> ask_once(manaq::Worker& worker, std::string address, std::string request) {
  manaq::Connection primary = co_await worker.connect(address, store::kPort, store::kOptions);
  const std::string answer = co_await store::ask(primary, request);
  std::cout << answer << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  manaq::Runtime runtime(argc, argv);
  const std::vector<std::string>& words = runtime.arguments();
  store::Log log;
  store::Primary primary(runtime.worker(), log);
  return runtime.on_each_worker([&](manaq::Worker& worker) -> manaq::Task<> {
    if (worker.index() != 0) co_return;
    if (words.size() == 1 && words[0] == "backup") {
      co_await store::backup(worker, log);
    } else if (words.size() == 3 && words[0] == "primary") {
      co_await primary.run(words[1], words[2]);
    } else if (words.size() == 3 && words[0] == "ask") {
      co_await ask_once(worker, words[1], words[2]);
    } else {
      throw manaq::Error(
          std::errc::invalid_argument,
          {.action = "read the command line",
           .cause = "it is none of: backup; primary BACKUP BACKUP; ask PRIMARY KEY[=VALUE]"});
    }
  });
} catch (const manaq::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
