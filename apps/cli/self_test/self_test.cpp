#include "cli/self_test/self_test.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <map>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>

#include "cli/machine_info.hpp"
#include "cli/self_test/connections.hpp"
#include "cli/self_test/runner.hpp"
#include "cli/self_test/traffic.hpp"
#include "common/peer_config.hpp"
#include "manaq/inspection.hpp"

namespace manaq::cli {
namespace {

using namespace std::chrono_literals;

template <class Object>
const Object& need(const std::optional<Object>& object, std::string_view name) {
  if (!object) throw Skipped(fmt::format("it needs {}", name));
  return *object;
}

// The steps, and what they hand on to each other.
class SelfTest {
 public:
  explicit SelfTest(Config config) : config_(std::move(config)) {
    app::take_client_addresses(config_);
  }

  [[nodiscard]] std::vector<Step> steps() {
    std::vector<Step> steps;
    const auto ask = [&](const char* name, std::string (SelfTest::*query)()) {
      steps.push_back({name, [this, query] { return (this->*query)(); }});
    };
    const auto act = [&](const std::string& name, const std::function<void()>& action) {
      steps.push_back({name, [action] {
                         action();
                         return std::string();
                       }});
    };
    act("open", [this] { device_.emplace(config_); });
    ask("limits", &SelfTest::limits);
    ask("MAC and addresses", &SelfTest::addresses);
    act("link", [this] { await_link(); });
    act("protection domain", [this] { domain_.emplace(device()); });
    act("memory region", [this] { MemoryRegion::allocate(domain(), 1, IBV_ACCESS_LOCAL_WRITE); });
    act("context", [this] { context_.emplace(device()); });
    act("completion queue", [this] { const CompletionQueue cq(context(), 1); });
    act("RC queue pairs", [this] { const Loopback link(fixture(), IBV_QPT_RC, 1); });
    act("UD queue pairs", [this] { const Loopback link(fixture(), IBV_QPT_UD, 1); });
    const std::vector<Traffic> traffic = all_traffic();
    for (const Traffic& each : traffic) act(each.name, [this, each] { each.run(fixture()); });
    act("connection manager", [this] { connect_to_self(fixture()); });
    ask("counters", &SelfTest::counters);
    ask("events", &SelfTest::events);
    act("close", [this] { close(); });
    act("reopen, send and close", [this, simplest = traffic.front()] { reopen(simplest); });
    return steps;
  }

 private:
  [[nodiscard]] const Device& device() const { return need(device_, "the device"); }
  [[nodiscard]] const ProtectionDomain& domain() const { return need(domain_, "the domain"); }
  [[nodiscard]] const Context& context() const { return need(context_, "the context"); }
  [[nodiscard]] Fixture fixture() const {
    return {device(), domain(), context(), device().addresses().at(0)};
  }

  std::string limits() {
    const Limits& limits = device().limits();
    return fmt::format(
        "{} QPs of {} requests, {} CQs of {} entries, {} MRs, {} PDs\n"
        "SGEs: {} to send, {} to receive; READs: {} in, {} out; MTU {}",
        limits.max_qp, limits.max_qp_wr, limits.max_cq, limits.max_cqe, limits.max_mr,
        limits.max_pd, limits.max_send_sge, limits.max_recv_sge, limits.max_qp_rd_atom,
        limits.max_qp_init_rd_atom, mtu_bytes(limits.active_mtu));
  }

  std::string addresses() {
    std::string text = device().mac().to_string();
    for (const IpAddress& address : device().addresses()) text += ", " + address.to_string();
    for (const inspect::Vport& port : inspect::vports(device())) {
      text += fmt::format("\nvport {}: {}{}", port.mac.to_string(),
                          port.has_rdma ? "RDMA" : "no RDMA", port.in_use ? ", in use" : "");
    }
    return text;
  }

  void await_link() const {
    if (config_.device.name == "soft" && config_.port.kind == PortKind::none) {
      throw Skipped("the software adapter has no port");
    }
    constexpr auto kLinkTimeout = 3s;
    const auto deadline = std::chrono::steady_clock::now() + kLinkTimeout;
    while (!device().link_up()) {
      if (std::chrono::steady_clock::now() > deadline) {
        throw std::runtime_error(fmt::format(
            "it is still down after {} s, as the local link is until a second process comes",
            kLinkTimeout.count()));
      }
      std::this_thread::sleep_for(10ms);
    }
  }

  std::string counters() {
    const Counters all = device().counters();
    if (all.empty()) throw Skipped("this kernel shows none; Linux 6.15 does");
    std::string text;
    for (const auto& [name, value] : all) {
      if (value != 0) text += fmt::format("{} {}\n", name, value);
    }
    return text.empty() ? "all are zero" : text;
  }

  std::string events() {
    if (!device_) throw Skipped("it needs the device");
    std::string text;
    while (const auto event = device_->next_event()) {
      if (event->type == IBV_EVENT_DEVICE_FATAL) throw std::runtime_error("the device was lost");
      text += ibv_event_type_str(event->type);
      text += event->qp_num != 0 ? fmt::format(", QP {}\n", event->qp_num) : "\n";
    }
    return text;
  }

  void close() {
    if (!device_) throw Skipped("it needs the device");
    context_.reset();
    domain_.reset();
    device_.reset();
    closed_ = true;
  }

  void reopen(const Traffic& traffic) {
    if (!closed_) throw Skipped("it needs the device");
    device_.emplace(config_);
    domain_.emplace(device());
    context_.emplace(device());
    traffic.run(fixture());
    close();
  }

  Config config_;
  std::optional<Device> device_;
  std::optional<ProtectionDomain> domain_;
  std::optional<Context> context_;
  bool closed_ = false;
};

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return lines;
}

void print_step(const Step& step, const Outcome& outcome) {
  if (outcome.verdict == Verdict::skipped) {
    fmt::print("skipped   {}: {}\n", step.name, outcome.text);
    return;
  }
  const bool passed = outcome.verdict == Verdict::passed;
  fmt::print("{:<10}{:<34}{:>6} ms\n", passed ? "ok" : "FAILED", step.name, outcome.time.count());
  for (const std::string& line : lines_of(outcome.text)) fmt::print("{:12}{}\n", "", line);
  for (std::string line : lines_of(outcome.log)) {
    // The log has gone to a socket, so its lines start with a time.
    if (const std::size_t blank = line.find(' '); blank != 0 && line.find("Z manaq: ") == blank - 1)
      line.erase(0, blank + 1);
    const bool routine = line.starts_with("manaq: debug:") || line.starts_with("manaq: info:");
    if (!passed || !routine) fmt::print("{:12}| {}\n", "", line);
  }
  std::fflush(stdout);
}

}  // namespace

app::Exit self_test(Config config) {
  const std::vector<DeviceInfo> devices = list_devices();
  fmt::print("Self-test of the device {}\n\n{}\n{}\n", config.device.name,
             describe_machine(devices), describe_devices(devices));

  // Only for a hang: a step's own time-outs come first, and say more.
  const auto limit = 60s + 4 * config.device.command_timeout;
  config.log.level = LogLevel::debug;
  SelfTest test(std::move(config));
  std::map<Verdict, unsigned> counts;
  run_steps(test.steps(), limit, [&](const Step& step, const Outcome& outcome) {
    ++counts[outcome.verdict];
    print_step(step, outcome);
  });

  fmt::print("{}", kernel_messages());
  const unsigned failed = counts[Verdict::failed] + counts[Verdict::refused];
  fmt::print("\n{} passed, {} failed, {} skipped\n", counts[Verdict::passed], failed,
             counts[Verdict::skipped]);
  if (failed == 0) return app::Exit::success;
  const bool misconfigured = counts[Verdict::passed] == 0 && counts[Verdict::refused] != 0;
  return misconfigured ? app::Exit::bad_usage : app::Exit::failed_run;
}

}  // namespace manaq::cli
