#include "perf/session.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "common/cpus.hpp"
#include "common/program.hpp"
#include "manaq/inspection.hpp"
#include "manaq/runtime.hpp"
#include "perf/handshake.hpp"
#include "perf/loops.hpp"
#include "perf/result.hpp"
#include "perf/table.hpp"

namespace manaq::perf {
namespace {

std::uint64_t retransmits_of(const Device& device) {
  return inspect::counters(device)["retransmits"];
}

// As in perftest: half a round trip, but a whole one for READ and atomics.
double latency_ns_per_tick(const Plan& plan) {
  return app::nanoseconds_per_tick() / (plan.fetches() ? 1 : 2);
}

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    app::fail_system_call("write the results");
  }
}

// The device, opened for the API to measure.
class OpenDevice {
 public:
  OpenDevice(Config config, Api api) {
    config.workers.count = 1;
    if (api == Api::async) {
      runtime_.emplace(config);
    } else {
      context_.emplace(device_.emplace(config));
      domain_.emplace(*device_);
    }
  }

  [[nodiscard]] Device& device() { return runtime_ ? runtime_->device() : *device_; }
  [[nodiscard]] DeviceHandles handles_for(const IpAddress& peer, std::uint8_t ack_timeout) {
    Worker* worker = runtime_ ? &runtime_->worker() : nullptr;
    return {.device = device(),
            .domain = worker != nullptr ? worker->domain() : *domain_,
            .context = context_ ? &*context_ : nullptr,
            .worker = worker,
            .peer = peer,
            .ack_timeout = ack_timeout};
  }

 private:
  std::optional<Runtime> runtime_;
  std::optional<Device> device_;
  std::optional<Context> context_;
  std::optional<ProtectionDomain> domain_;
};

class Session {
 public:
  Session(const Options& options, const Role& role, Control& control, OpenDevice& opened)
      : options_(options),
        work_(options.workload),
        role_(role),
        control_(control),
        peers_(exchange_peer_info(control, opened.device(), options)),
        plans_(make_plans(work_, peers_.mine.capacity.shared_with(peers_.theirs.capacity))),
        handles_(opened.handles_for(peers_.theirs.address,
                                    options.ack_timeout.value_or(ConnectOptions{}.timeout))) {}

  void run() {
    if (role_.prints && peers_.share_a_cpu()) {
      fmt::print(stderr, "{}: both ends share one CPU, so these figures measure the scheduler\n",
                 kProgram);
    }
    if (role_.prints && !options_.json) {
      print(table_heading(work_, plans_.front(), peers_.mine, peers_.theirs));
    }
    for (const Plan& plan : plans_) run_size(plan);
  }

 private:
  void run_size(const Plan& plan) {
    QpGroup group(handles_, plan, control_);
    Phase phase{.label = label(plan, ", warming up"),
                .requests = role_.leads || work_.bidirectional,
                .first_number = 0,
                .count = plan.warm_up,
                .duration = work_.duration,
                .timeout = options_.timeout,
                .shares_cpu = peers_.share_a_cpu()};
    if (app::Histogram unused; plan.warm_up != 0) run_phase(group, phase, unused);

    phase.label = label(plan, "");
    phase.first_number = plan.warm_up;
    phase.count = plan.count;
    app::Histogram round_trips;
    const Stats mine = run_phase(group, phase, round_trips);
    const Stats theirs = control_.exchange(mine);
    const Result result = role_.leads ? combine(plan, mine, theirs) : combine(plan, theirs, mine);

    if (role_.prints) show(plan, result, round_trips);
    if (result.errors == 0) return;
    throw Error(std::errc::bad_message,
                {.action = "verify the data",
                 .cause = fmt::format("{} of the {}-byte messages went wrong; first, {}",
                                      result.errors, plan.size, result.first_error)});
  }

  Stats run_phase(QpGroup& group, const Phase& phase, app::Histogram& round_trips) {
    const std::uint64_t earlier_retransmits = retransmits_of(handles_.device);
    group.begin(phase.first_number);
    start_together();
    Stats stats = run_loop(group, phase, round_trips);
    stats.retransmits = retransmits_of(handles_.device) - earlier_retransmits;
    stats.latency_ns = round_trips.percentiles(latency_ns_per_tick(group.plan()));
    return stats;
  }

  Stats run_loop(QpGroup& group, const Phase& phase, app::Histogram& round_trips) {
    Monitor monitor(control_, phase);
    const std::uint64_t requested = group.plan().measure == Measure::latency
                                        ? run_latency(group, phase, monitor, round_trips)
                                        : run_bandwidth(group, phase, monitor);
    Stats stats = group.stats();
    stats.requested = requested;
    stats.nanoseconds = app::to_nanoseconds(monitor.elapsed());
    return stats;
  }

  // Neither end needs the other's adapter here. The follower speaks last, so that it is awake and
  // polling when the leader's clock starts.
  void start_together() {
    if (role_.leads) control_.send(Ready{});
    control_.receive<Ready>();
    if (!role_.leads) control_.send(Ready{});
  }

  [[nodiscard]] std::string label(const Plan& plan, std::string_view suffix) const {
    return role_.prints ? fmt::format("{}, {} bytes{}", work_.test_name(), plan.size, suffix) : "";
  }

  void show(const Plan& plan, const Result& result, const app::Histogram& round_trips) const {
    print(options_.json ? to_json(work_, result) + '\n' : table_row(plan, result));
    if (!options_.json && plans_.size() == 1 && round_trips.count() != 0) {
      print(draw(round_trips, latency_ns_per_tick(plan)));
    }
    if (result.lost + result.duplicates != 0) {
      fmt::print(stderr, "{}: {} of {} lost; {} repeated or late datagrams ignored\n", kProgram,
                 result.lost, result.lost + result.messages, result.duplicates);
    }
  }

  const Options& options_;
  const Workload& work_;
  const Role& role_;
  Control& control_;
  Peers peers_;
  std::vector<Plan> plans_;
  DeviceHandles handles_;
};

}  // namespace

void run_session(const Options& options, Socket socket, const Role& role) {
  Control control(std::move(socket), options.timeout);
  std::optional<OpenDevice> device;  // stays on the link until the peer has stopped polling
  try {
    agree_on_workload(control, options.workload);
    device.emplace(agree_on_link(control, options.config, role.link), options.api);
    if (role.cpu) app::move_to_cpu(*role.cpu);
    Session(options, role, control, *device).run();
  } catch (const std::exception& failure) {
    control.report(failure);
    control.hang_up();
    throw;
  }
  control.hang_up();
}

}  // namespace manaq::perf
