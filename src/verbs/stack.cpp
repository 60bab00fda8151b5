#include "verbs/stack.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"

namespace manaq::verbs {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Never destroyed: the program's exit code may still use it.
std::atomic<std::shared_ptr<Stack>>& the_stack() {
  static auto* const kPlace = new std::atomic<std::shared_ptr<Stack>>;
  return *kPlace;
}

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
  Device device(settings.config);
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
  static std::mutex mutex;
  if (opening) refuse(std::errc::no_such_device, "open manaq0", "it is being opened");
  if (std::shared_ptr<Stack> stack = the_stack(); stack && (forked || !stack->is_lost()))
    return stack;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Stack> earlier = the_stack();
  if (earlier && !earlier->is_lost()) return earlier;
  const Opening guard;
  std::shared_ptr<Stack> stack(new Stack);
  const std::string& name = stack->settings_.config.device.name;
  if (!name.starts_with("vfio:") && !name.starts_with("kernel"))
    stack->pins_ = &Pins::keep_for(stack->device_);
  port_may_call_kernel = !stack->device().link_is_local();
  if (!earlier) pthread_atfork(nullptr, nullptr, [] { forked = true; });
  the_stack() = stack;
  return stack;
}

std::shared_ptr<Stack> Stack::if_open() noexcept { return forked ? nullptr : the_stack().load(); }

bool Stack::is_opening_on_this_thread() noexcept { return opening; }

Stack::Stack()
    : settings_(Settings::from_environment()),
      device_(open_device(settings_)),
      context_(device_),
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
  std::array<pollfd, 4> watched{{{stop.get(), POLLIN, 0},
                                 {wake_.get(), POLLIN, 0},
                                 {context_.event_fd(), POLLIN, 0},
                                 {device_.event_fd(), POLLIN, 0}}};
  for (std::optional<Time> next; watched[0].revents == 0;) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(next.value_or(Time{}) - Clock::now());
    poll(watched.data(), watched.size(), next ? static_cast<int>(std::max(left, 0ms).count()) : -1);
    if (watched[1].revents != 0) wake_.clear();
    if (number_on_error([&] { next = attend(); }) != 0) next = Clock::now() + 100ms;
  }
}

std::optional<Time> Stack::attend() {
  const std::scoped_lock lock(lock_);
  context_.wait(0ms);
  while (const std::optional<Event> event = device_.next_event()) {
    if (event->type == IBV_EVENT_DEVICE_FATAL) lost_ = true;
    for (BackgroundWork* background_work : background_work_) background_work->hear(*event);
  }
  std::optional<Time> first;
  for (BackgroundWork* background_work : background_work_) {
    const std::optional<Time> next = background_work->attend();
    if (next && (!first || *next < *first)) first = next;
  }
  return first;
}

void Stack::leave() noexcept {
  number_on_error([this] {
    if (!settings_.counters_file.empty()) append_counters(device_, settings_.counters_file);
  });
  number_on_error([this] {
    // A signal handler may have called `exit` from inside a poll.
    for (const Time limit = Clock::now() + 200ms; !lock_.try_lock(); std::this_thread::yield()) {
      if (Clock::now() > limit) return;
    }
    const std::scoped_lock lock(std::adopt_lock, lock_);
    for (BackgroundWork* background_work : background_work_) background_work->leave();
  });
}

}  // namespace manaq::verbs
