#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <iterator>
#include <optional>
#include <random>
#include <string>

#include "manaq/nvmf_initiator.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/disk.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/errors.hpp"
#include "support/workers.hpp"

namespace manaq::test {

using namespace std::chrono_literals;
using namespace nvmf;
using testing::HasSubstr;

inline constexpr const char* kNqn = "nqn.2026-01.com.example:disks";
inline constexpr const char* kHostNqn = "nqn.2026-01.com.example:host";
inline constexpr std::uint64_t kVolumeBytes = 4 << 20;

inline std::string noise(std::size_t bytes, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::uint64_t> words(bytes / 8 + 1);
  for (std::uint64_t& word : words) word = random();
  return {reinterpret_cast<const char*>(words.data()), bytes};
}

inline std::string file_text(const std::string& path) {
  std::string text(std::filesystem::file_size(path), '\0');
  std::ifstream(path).read(text.data(), std::streamsize(text.size()));
  return text;
}

inline TargetConfig exporting(const NamespaceConfig& one = {.bytes = kVolumeBytes}) {
  return {.subsystems = {{.nqn = kNqn, .namespaces = {one}}}};
}

// To the target, the rig's wire is a link that leaves the machine.
inline TargetConfig opened(TargetConfig config) {
  for (SubsystemConfig& one : config.subsystems)
    one.allow_any_host = !one.hosts && one.secrets.empty();
  return config;
}

// A task that goes on while the test does something else.
class Background {
 public:
  Background(Worker& worker, Task<> task) { worker.spawn(watch(std::move(task), state_)); }

  [[nodiscard]] bool ended() const noexcept { return state_->has_value(); }
  // Once it has ended: what it has thrown, or nothing.
  [[nodiscard]] const std::string& failure() const { return state_->value(); }

 private:
  using State = std::shared_ptr<std::optional<std::string>>;
  static Task<> watch(Task<> task, State state) {
    try {
      co_await task;
      *state = "";
    } catch (const Error& error) {
      *state = error.what();
    }
  }

  State state_ = std::make_shared<std::optional<std::string>>();
};

// A target on host 2, for initiators on host 1.
struct Fabric : WorkerRig {
  explicit Fabric(const Config& config = {}) : WorkerRig(config) {}
  explicit Fabric(const TargetConfig& exports, const Config& config = {}) : WorkerRig(config) {
    serve(exports);
  }

  void serve(const TargetConfig& exports) {
    if (target) run(b(), target->stop());
    target.reset();
    target.emplace(*runtime_b, opened(exports));
    run(b(), target->start());
  }
  [[nodiscard]] NamespaceConfig image() const {
    return {.path = folder.path() + "/disk.img", .bytes = kVolumeBytes};
  }
  [[nodiscard]] std::uint64_t count(const std::string& name) const {
    return target->counters().at(name);
  }

  Initiator host(const InitiatorOptions& options = {.host_nqn = kHostNqn}) {
    return run(a(), Initiator::connect(a(), address, kNqn, options));
  }
  Buffer exposed(std::string_view data) { return run(a(), a().expose(data.size())).assign(data); }
  void write(Initiator& host, std::uint64_t offset, std::string_view data, WriteOptions how = {}) {
    run(a(), host.write(1, offset, exposed(data), how));
  }
  std::string read(Initiator& host, std::uint64_t offset, std::size_t bytes) {
    const Buffer buffer = exposed(std::string(bytes, '?'));
    run(a(), host.read(1, offset, buffer));
    return std::string(buffer.text());
  }
  // The NVMe status that the task fails with, or 0.
  std::uint16_t status_of(Task<> task) {
    try {
      run(a(), std::move(task));
    } catch (const CommandError& error) {
      return error.status();
    }
    return 0;
  }

  // For a long time in which a worker is never idle.
  void hurry(Time time, const std::function<void()>& each_step = [] {}) {
    for (const Time end = rig.now + time; rig.now < end; rig.now += 1ms) {
      each_step();
      step();
    }
  }
  void cut_wire() {
    rig.meddler = [](const Host&, const Frame&) { return std::vector<Frame>{}; };
  }
  void mend_wire() { rig.meddler = {}; }

  Endpoint address{address_of(2), kDefaultPort};
  ScratchFolder folder;
  Disk disk;
  std::optional<Target> target;
};

}  // namespace manaq::test
