#include "verbs/stack.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"
#include "verbs/injection.hpp"

namespace manaq::verbs {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Never destroyed: the program's exit code may still use it. A child makes one of its own, and
// leaves its parent's alone.
struct StackPlace {
  std::atomic<std::shared_ptr<Stack>> stack = {};
  const StackPlace* parents = nullptr;
};

std::atomic<StackPlace*>& stack_places() {
  static std::atomic<StackPlace*> newest = new StackPlace;
  return newest;
}

std::atomic<std::shared_ptr<Stack>>& place_of_stack() { return stack_places().load()->stack; }

std::mutex opening_mutex;
thread_local bool opening = false;

// DPDK moves the thread that starts it, and its own threads inherit that thread's signal mask.
class Opening : Immovable {
 public:
  Opening() noexcept : knows_cpus_(sched_getaffinity(0, sizeof cpus_, &cpus_) == 0) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &signals_);
    opening = true;
  }
  ~Opening() {
    opening = false;
    if (knows_cpus_) sched_setaffinity(0, sizeof cpus_, &cpus_);
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  }

 private:
  cpu_set_t cpus_{};
  bool knows_cpus_;
  sigset_t signals_{};
};

// One line in one write, so that the processes of a job can share the file.
void append_counters(const Device& device, const std::string& path) {
  std::string line = fmt::format(R"({{"address": "{}")", device.addresses().front().to_string());
  for (const auto& [name, count] : device.counters())
    line += fmt::format(R"(, "{}": {})", name, count);
  line += "}\n";
  const FileSizeSignalDropped only_fails;
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!file || write(file.get(), line.data(), line.size()) != std::ssize(line))
    fail_with_errno("write the counters to " + path);
}

Device open_device(const Settings& settings) {
  const Config& config = settings.config;
  // A child shares DPDK's memory with its parent.
  if (fork_generation != 0 &&
      (config.port.kind == PortKind::dpdk || !config.adapter.pcap.empty())) {
    throw Error(std::errc::device_or_resource_busy,
                {.action = "open manaq0 in a forked child",
                 .cause = "its DPDK port, or its capture, belongs to the parent",
                 .remedy = "fork before the first open, or exec"});
  }
  Device device(config);
  if (!settings.has_pair_end || !device.address_is_taken()) return device;
  throw Error(std::errc::device_or_resource_busy,
              {.action = "take an end of the link " + settings.config.port.socket,
               .cause = "another process has " + device.addresses().front().to_string(),
               .remedy = "leave out --pair-end, to get a free address"});
}

// Later than `atexit` would be: the program's own exit code may still use its connections.
[[gnu::destructor]] void at_the_very_end() {
  if (const std::shared_ptr<Stack> stack = Stack::if_open()) stack->leave();
}

}  // namespace

std::shared_ptr<Stack> Stack::open() {
  if (opening) refuse(std::errc::no_such_device, "open manaq0", "it is being opened");
  if (std::shared_ptr<Stack> stack = if_open(); stack && !stack->is_lost()) return stack;
  const std::scoped_lock lock(opening_mutex);
  std::shared_ptr<Stack> earlier = if_open();
  if (earlier && !earlier->is_lost()) return earlier;
  const Opening guard;
  std::shared_ptr<Stack> stack(new Stack);
  const Config& config = stack->settings_.config;
  if (!config.device.name.starts_with("vfio:") && !config.device.name.starts_with("kernel"))
    stack->pins_ = &Pins::keep_for(stack->device_);
  port_may_call_kernel = !stack->device().link_is_local();
  if (!earlier) injection::start(config.verbs);
  if (!earlier && fork_generation == 0) {
    pthread_atfork([] { opening_mutex.lock(); }, [] { opening_mutex.unlock(); },
                   [] {
                     ++fork_generation;
                     stack_places() = new StackPlace{.parents = stack_places()};
                     opening_mutex.unlock();
                   });
  }
  place_of_stack() = stack;
  return stack;
}

std::shared_ptr<Stack> Stack::if_open() noexcept { return place_of_stack().load(); }

std::shared_ptr<const void> Stack::count_cq() const {
  std::shared_ptr<const void> share = cqs_;
  if (std::cmp_greater(share.use_count() - 1, device_.limits().max_cq))
    refuse(std::errc::not_enough_memory, "create a completion queue", "there are max_cq already");
  return share;
}

bool Stack::is_opening_on_this_thread() noexcept { return opening; }

Stack::Stack()
    : settings_(Settings::from_environment()),
      device_(open_device(settings_)),
      thread_("manaq-verbs", [this](const EventFd& stop) { run(stop); }) {}

std::uint16_t Stack::lid() const noexcept {
  const bool has_one = settings_.has_pair_end ||
                       (settings_.config.device.addresses.empty() && device_.link_is_local());
  return has_one ? device_.addresses().front().bytes.back() : 0;
}

// A served adapter is taken to be on the local link, unless this process too has port.kind=dpdk.
bool Stack::port_is_always_up() const noexcept {
  const Config& config = settings_.config;
  return device_.link_is_local() ||
         (config.device.name.starts_with("vfio-user:") && config.port.kind != PortKind::dpdk);
}

void Stack::run(const EventFd& stop) noexcept {
  constexpr std::size_t kOthers = 3;
  std::array<pollfd, kOthers + Shards::kMost> watched{
      {{stop.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}, {device_.event_fd(), POLLIN, 0}}};
  std::array<Time, Shards::kMost> due;
  due.fill(Time::max());
  while (watched[0].revents == 0) {
    const std::span shards = shards_.all();
    for (std::size_t i = 0; i < shards.size(); ++i)
      watched[kOthers + i] = {shards[i]->event_fd(), POLLIN, 0};
    const Time next = std::ranges::min(due);
    wait_for_any(std::span(watched).first(kOthers + shards.size()),
                 next == Time::max()
                     ? Clock::duration::max()
                     : std::max<Clock::duration>(
                           std::chrono::ceil<std::chrono::milliseconds>(next - Clock::now()), 0ms));
    if (watched[1].revents != 0) wake_.clear();
    const bool has_events = watched[2].revents != 0;
    if (has_events) number_on_error([this] { pass_on_events(); });
    const Time now = Clock::now();
    for (std::size_t i = 0; i < shards.size(); ++i) {
      Shard& shard = *shards[i];
      if (!shard.take_wake() && !has_events && watched[kOthers + i].revents == 0 && now < due[i])
        continue;
      const int number = number_on_error([&] {
        const std::scoped_lock lock(shard);
        due[i] = shards_.attend(shard).value_or(Time::max());
      });
      if (number != 0) due[i] = now + 100ms;
    }
    // Their signal may have been cleared just now.
    for (const std::unique_ptr<Shard>& newer : shards_.all().subspan(shards.size())) newer->wake();
  }
}

void Stack::pass_on_events() {
  Shard& first = shards_.first();
  const std::scoped_lock lock(first);
  while (const std::optional<Event> event = device_.next_event()) {
    if (event->type == IBV_EVENT_DEVICE_FATAL) lost_ = true;
    for (BackgroundWork* work : first.background_work()) work->hear(*event);
  }
}

void Stack::leave() noexcept {
  number_on_error([this] {
    if (!settings_.counters_file.empty()) append_counters(device_, settings_.counters_file);
  });
  number_on_error([this] {
    // A signal handler may have called `exit` from inside a poll.
    Shard& first = shards_.first();
    for (const Time limit = Clock::now() + 200ms; !first.try_lock(); std::this_thread::yield()) {
      if (Clock::now() > limit) return;
    }
    const std::scoped_lock lock(std::adopt_lock, first);
    for (BackgroundWork* work : first.background_work()) work->leave();
  });
}

}  // namespace manaq::verbs
