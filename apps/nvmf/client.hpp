#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/command_line.hpp"
#include "manaq/nvmf_initiator.hpp"
#include "manaq/runtime.hpp"
#include "nvmf/secret_files.hpp"

namespace manaq::storage {

// Runs `main` on the first worker, and throws what it throws. Ctrl-C cancels its waits.
void run_to_end(Runtime& runtime, const std::function<Task<>(Worker&)>& main);

// "no", "preferred" or "required". Throws BadValue.
[[nodiscard]] Want read_want(std::string_view text);

// What the commands that are hosts have in common.
struct Client {
  // The options that choose a target, then also a subsystem, then also a namespace.
  enum class Scope : std::uint8_t { target, subsystem, name_space };

  Client();
  void declare(app::CommandLine& line, Scope scope);
  void declare_reconnect(app::CommandLine& line, std::chrono::seconds usually);
  // Fits `config` to the target. Throws Error if there is none.
  void settle();
  // Then opens the device, and runs `main`.
  void run(const std::function<Task<>(Worker&)>& main);

  // From the first path that answers.
  [[nodiscard]] Task<std::vector<nvmf::DiscoveredSubsystem>> discover(Worker& worker) const;
  // With no --nqn, to the target's only subsystem.
  [[nodiscard]] Task<nvmf::Initiator> connect(Worker& worker) const;
  // With no --namespace, the only one.
  [[nodiscard]] const nvmf::NamespaceInfo& pick(const nvmf::Initiator& initiator) const;

  Config config;
  std::vector<Endpoint> paths;
  std::optional<std::string> nqn;
  std::optional<std::uint32_t> namespace_id;
  nvmf::InitiatorOptions options;
  SecretFiles secret_files;
};

}  // namespace manaq::storage
