#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "nvmf/fixture.hpp"
#include "nvmf/host/foreign_target.hpp"

namespace manaq::test {

// Initiators on host 1, for manaq's target on host 2 or a foreign one.
struct HostRig : WorkerRig {
  using WorkerRig::WorkerRig;

  // At both of the host's addresses.
  void serve(const TargetConfig& exports) {
    if (target) run(b(), target->stop());
    target.reset();
    target.emplace(*runtime_b, opened(exports));
    run(b(), target->start());
    paths = {{address_of(2), kDefaultPort}, {address_of(2, Family::ipv6), kDefaultPort}};
  }
  [[nodiscard]] NamespaceConfig image() const {
    return {.path = folder.path() + "/disk.img", .bytes = kVolumeBytes};
  }

  Initiator host(const InitiatorOptions& options = {}) {
    return run(a(), Initiator::connect(a(), paths, kNqn, options));
  }
  Task<> writing(Initiator& host, std::uint64_t offset, std::string data, std::uint32_t id = 1) {
    const Segment segment(std::as_writable_bytes(std::span(data)));
    co_await host.writev(id, offset, std::span(&segment, 1));
  }
  void write(Initiator& host, std::uint64_t offset, const std::string& data, std::uint32_t id = 1) {
    run(a(), writing(host, offset, data, id));
  }
  std::string read(Initiator& host, std::uint64_t offset, std::size_t bytes, std::uint32_t id = 1) {
    const Buffer buffer = a().buffer(bytes);
    run(a(), host.read(id, offset, buffer));
    return std::string(buffer.text());
  }
  [[nodiscard]] bool finishes(const std::vector<Background>& tasks) {
    const auto has_succeeded = [](const Background& task) { return task.failure().empty(); };
    return run_until([&] { return std::ranges::all_of(tasks, &Background::ended); }) &&
           std::ranges::all_of(tasks, has_succeeded);
  }

  ScratchFolder folder;
  std::optional<Target> target;
  std::vector<Endpoint> paths = ForeignTarget::addresses();
};

}  // namespace manaq::test
