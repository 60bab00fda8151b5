#include "nvmf/serve.hpp"

#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "common/command_line.hpp"
#include "common/values.hpp"
#include "manaq/shortage.hpp"
#include "nvmf/client.hpp"
#include "nvmf/commands.hpp"
#include "nvmf/exports.hpp"
#include "nvmf/service.hpp"

namespace manaq::storage {
namespace {

using ReadyCallback = std::function<void(const nvmf::TargetConfig&, const Endpoint&)>;

// It blocks, and throws Error.
using Reread = std::function<std::vector<nvmf::SubsystemConfig>()>;

Task<> reload(Worker& worker, nvmf::Target& target, const Reread& reread) {
  notify_reloading();
  std::string text;
  try {
    std::vector<nvmf::SubsystemConfig> subsystems = co_await worker.offload(reread);
    const nvmf::Reloaded reloaded = co_await target.reload(std::move(subsystems));
    text = reloaded.changes.empty() ? "reloaded, with no change" : "reloaded";
    for (const std::string& change : reloaded.changes) text += fmt::format("\n  {}", change);
    for (const std::string& name : reloaded.unflushed)
      text += fmt::format("\n  could not flush {}, which may have lost writes", name);
  } catch (const std::exception& failure) {
    if (worker.stopping()) throw;
    text = fmt::format("not reloaded, and serving as before: {}", describe(failure));
  }
  app::log_line(kProgram, text);
  notify_ready(text);
}

// With no `reread`, it is no service: it neither reloads nor notifies.
Task<> serve_until_stopped(Worker& worker, nvmf::Target& target, const nvmf::TargetConfig& exports,
                           const ReadyCallback& on_ready, const Reread& reread) {
  try {
    // The device has said so. Hosts would reach the other process, so it must not say that it
    // listens.
    while (worker.device().address_is_taken())
      co_await worker.sleep(std::chrono::milliseconds(250));
    Endpoint local = co_await target.start();
    if (local.address == IpAddress{}) local.address = worker.device().addresses().front();
    on_ready(exports, local);
    while (!reread) co_await worker.sleep(std::chrono::hours(1));
    for (;;) {
      co_await next_hangup(worker);
      co_await reload(worker, target, reread);
    }
  } catch (const Error&) {
    if (!worker.stopping()) throw;
  }
  if (reread) notify_stopping();
  co_await target.stop();
}

void announce(const nvmf::TargetConfig& exports, const Endpoint& local) {
  std::string text;
  for (const nvmf::SubsystemConfig& subsystem : exports.subsystems) {
    text += fmt::format(
        "\n  {}, for {}", subsystem.nqn,
        subsystem.hosts || !subsystem.secrets.empty() ? "the listed hosts" : "any host");
    for (const nvmf::NamespaceConfig& one : subsystem.namespaces) {
      text += fmt::format("\n    {}{}",
                          one.path.empty() ? app::size_text(one.bytes) + " of RAM" : one.path,
                          one.read_only ? ", read-only" : "");
    }
  }
  app::log_line(kProgram, fmt::format("listening on {}{}", local.to_string(), text));
  notify_ready("listening on " + local.to_string());
}

// The options that describe one subsystem.
struct OneSubsystem {
  void declare(app::CommandLine& line) {
    using Text = const std::string&;
    line.section("One subsystem");
    line.option({"--nqn", "NQN", "Its name [one made from what it serves]"},
                [this](Text text) { config.nqn = text; });
    line.repeatable({"--file", "PATH", "Serve a raw image or a block device; may be repeated"},
                    [this](Text text) {
                      if (text.empty()) throw app::BadValue("it is empty");
                      config.namespaces.push_back({.path = text});
                    });
    line.option({"--create", "SIZE", "Create a missing --file, and refuse one of another size"},
                [this](Text text) { create_bytes = app::read_capacity(text); });
    line.repeatable(
        {"--ram", "SIZE", "Serve RAM, after the files; may be repeated"},
        [this](Text text) { config.namespaces.push_back({.bytes = app::read_capacity(text)}); });
    line.option({"--block-size", "BYTES", "512, 1024, 2048 or 4096 [512]"},
                [this](Text text) { block_bytes = app::read_bytes(text); });
    line.flag("--read-only", "Refuse writes", read_only);
    line.flag("--buffered", "Use the page cache, not O_DIRECT", buffered);
    line.repeatable({"--allow", "HOST-NQN", "Serve only this host; may be repeated"},
                    [this](Text text) {
                      if (!config.hosts) config.hosts.emplace();
                      config.hosts->push_back(text);
                    });
    line.flag("--allow-any-host", "Serve every host [the default on the local link]",
              config.allow_any_host);
    line.exclusive("--allow", "--allow-any-host");
    secret_files.declare(line, "With which each --allow host must authenticate");
  }

  [[nodiscard]] nvmf::SubsystemConfig finish() {
    if (config.namespaces.empty()) {
      app::refuse({.action = "start the target",
                   .cause = "there is nothing to serve",
                   .remedy = "give --file PATH, --ram SIZE or --exports FILE"});
    }
    if (create_bytes != 0 && config.namespaces.front().path.empty())
      app::refuse({.action = "use --create", .cause = "there is no --file"});
    for (nvmf::NamespaceConfig& one : config.namespaces) {
      if (!one.path.empty()) one.bytes = create_bytes;
      one.block_bytes = block_bytes;
      one.read_only = read_only;
      one.direct = !buffered;
    }
    const nvmf::HostSecrets secrets = secret_files.read();
    if (secrets.host && !config.hosts)
      app::refuse(
          {.action = "use --secret-file", .cause = "there is no --allow that names its host"});
    for (std::size_t i = 0; secrets.host && i < config.hosts->size(); ++i)
      config.secrets[(*config.hosts)[i]] = secrets;
    return config;
  }

  nvmf::SubsystemConfig config;
  SecretFiles secret_files;
  std::uint64_t create_bytes = 0;
  std::uint32_t block_bytes = nvmf::NamespaceConfig{}.block_bytes;
  bool read_only = false;
  bool buffered = false;
};

std::vector<nvmf::SubsystemConfig> load_exports_again(const std::string& path) {
  std::error_code unread;
  if (std::filesystem::is_other(path, unread)) {
    app::refuse({.action = fmt::format("read {} again", path),
                 .cause = "it is a pipe or a device",
                 .remedy = "start the target with a file"});
  }
  return load_exports(path);
}

void serve_and_reload(const Config& config, nvmf::TargetConfig exports,
                      const ReadyCallback& on_ready, const Reread& reread) {
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go away
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is a full disk
  Runtime runtime(config);
  nvmf::Target target(runtime, exports);
  const std::vector<std::string> nqns = target.nqns();
  for (std::size_t i = 0; i < nqns.size(); ++i) exports.subsystems[i].nqn = nqns[i];
  run_to_end(runtime, [&](Worker& worker) {
    return serve_until_stopped(worker, target, exports, on_ready, reread);
  });
}

}  // namespace

void serve(const Config& config, nvmf::TargetConfig exports, const ReadyCallback& on_ready) {
  serve_and_reload(config, std::move(exports), on_ready, {});
}

app::Exit run_target(Words words) {
  using Text = const std::string&;
  catch_hangups();
  Config config;
  nvmf::TargetConfig exports;
  OneSubsystem one;
  std::optional<std::string> exports_file;
  app::CommandLine line(kProgram,
                        "manaq-nvmf target: serves NVMe over Fabrics until Ctrl-C. SIGHUP reloads.",
                        config);
  one.declare(line);
  line.section("Several subsystems");
  line.option({"--exports", "FILE", "Read them from a TOML file; see docs/storage.md"},
              [&](Text text) { exports_file = text; });
  for (const char* other :
       {"--nqn", "--file", "--create", "--ram", "--block-size", "--read-only", "--buffered",
        "--allow", "--allow-any-host", "--secret-file", "--controller-secret-file"})
    line.exclusive("--exports", other);
  line.section("Transport");
  line.option({"--port", "PORT", "The port, on each of the device's addresses [4420]"},
              [&](Text text) { exports.local.port = app::read_number<std::uint16_t>(text); });
  line.option({"--queue-depth", "COUNT", "The entries of an I/O queue [128]"},
              [&](Text text) { exports.queue_depth = app::read_number<std::uint32_t>(text); });
  line.option({"--in-capsule", "BYTES", "The largest write that comes with its command [4096]"},
              [&](Text text) { exports.in_capsule_bytes = app::read_bytes(text); });
  line.option({"--max-transfer", "BYTES", "The largest read or write [1MiB]"},
              [&](Text text) { exports.max_transfer_bytes = app::read_bytes(text); });
  line.option({"--max-queues", "COUNT", "The most queues of all hosts together [1024]"},
              [&](Text text) { exports.max_queues = app::read_number<std::uint32_t>(text); });
  line.option({"--ooo", "WANT", "Out-of-order delivery: no, preferred or required [preferred]"},
              [&](Text text) { exports.out_of_order = read_want(text); });
  line.setting({"--workers", "COUNT", "The workers that share the I/O queues [1]"},
               "workers.count");
  if (!line.parse(words)) return app::Exit::success;

  exports.subsystems = exports_file ? load_exports(*exports_file) : std::vector{one.finish()};
  one.create_bytes =
      0;  // a reload takes any size, and makes no file in place of one that has moved
  exports.on_host = [](const nvmf::HostEvent& event) {
    app::log_line(kProgram, event.to_string());
  };
  // With no exports file, a reload finds the files' new sizes, and new secrets.
  serve_and_reload(config, exports, announce, [&] {
    return exports_file ? load_exports_again(*exports_file) : std::vector{one.finish()};
  });
  return app::Exit::success;
}

}  // namespace manaq::storage
