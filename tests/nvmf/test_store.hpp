#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "nvmf/fixture.hpp"

namespace manaq::test {

// Has only the calls that a store must have, and lets a test hold up or fail each.
struct TestStore final : Store {
  Task<> read(Worker& worker, std::uint64_t offset, Buffer into) override {
    co_await enter(worker, "read");
    into.assign(data.substr(offset, into.size()));
  }
  Task<> write(Worker& worker, std::uint64_t offset, Buffer from) override {
    co_await enter(worker, "write");
    data.replace(offset, from.size(), from.text());
  }
  Task<> flush(Worker& worker) override { return enter(worker, "flush"); }

  Task<> enter(Worker& worker, const char* name) {
    workers.insert(worker.index());
    for (const std::size_t number = begun++; stalled.contains(number);) co_await worker.sleep(1ms);
    if (fail) fail();
    calls.emplace_back(name);
  }
  void stall_next() { stalled.insert(begun); }

  std::string data = std::string(kVolumeBytes, '\0');
  std::size_t begun = 0;
  std::set<std::size_t> stalled;   // the calls that wait, by number
  std::vector<std::string> calls;  // those that have ended
  std::set<std::size_t> workers;
  std::function<void()> fail;
};

inline NamespaceConfig namespace_on(const std::shared_ptr<Store>& store) {
  return {.bytes = kVolumeBytes, .store = store};
}

}  // namespace manaq::test
