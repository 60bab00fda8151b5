#include "manaq/runtime.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "async/reactor_pool.hpp"
#include "async/worker_metrics.hpp"
#include "base/fail.hpp"
#include "eal/metric_offer.hpp"
#include "manaq/options.hpp"
#include "manaq/shortage.hpp"

namespace manaq {
namespace {

Config config_from(std::vector<std::string>& words, Config config = {}) {
  take_options(words, config);
  return config;
}

std::unique_ptr<async::ReactorPool> reactor_pool_for(const Config& config) {
  return std::make_unique<async::ReactorPool>(Device(config), config.workers);
}

// Returns the exit status.
int report(const std::exception_ptr& failure) noexcept {
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, async::what(failure).c_str());
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == std::errc::invalid_argument ? 2 : 1;
  } catch (...) {
    return 1;
  }
}

std::atomic<Runtime*> interruptible = nullptr;

// Has the first SIGINT or SIGTERM stop a runtime, unless the program has other plans for it.
class StopOnSignals : Immovable {
 public:
  explicit StopOnSignals(Runtime& runtime) noexcept {
    if (Runtime* none = nullptr; !interruptible.compare_exchange_strong(none, &runtime)) return;
    owns_ = true;
    struct sigaction stop = {};
    stop.sa_flags = SA_RESETHAND;
    stop.sa_handler = [](int) {
      const int saved = errno;
      if (Runtime* running = interruptible) running->stop();
      errno = saved;
    };
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      sigaction(kSignals[i], nullptr, &before_[i]);
      if (before_[i].sa_handler == SIG_DFL) sigaction(kSignals[i], &stop, nullptr);
    }
  }
  ~StopOnSignals() {
    if (!owns_) return;
    for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
    interruptible = nullptr;
  }

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM};
  std::array<struct sigaction, kSignals.size()> before_{};
  bool owns_ = false;
};

}  // namespace

Runtime::Runtime(const Config& config)
    : reactor_pool_(reactor_pool_for(config)), metrics_(async::offer_worker_metrics(*this)) {}

Runtime::Runtime(int argc, const char* const* argv)
    : arguments_(argv + std::min(argc, 1), argv + argc),
      reactor_pool_(reactor_pool_for(config_from(arguments_))),
      metrics_(async::offer_worker_metrics(*this)) {}

Runtime::Runtime(std::unique_ptr<async::ReactorPool> reactor_pool) noexcept
    : reactor_pool_(std::move(reactor_pool)) {}

Runtime::~Runtime() {
  for (std::size_t index = 0; index < workers(); ++index)
    eal::MetricOffer::withdraw_all_of(&worker(index));
}

void Runtime::run(const std::function<Task<>(Worker&)>& main) { reactor_pool_->run(main); }

int Runtime::on_each_worker(const std::function<Task<>(Worker&)>& main) noexcept {
  try {
    const StopOnSignals signals(*this);
    run(main);
    return 0;
  } catch (...) {
    return report(std::current_exception());
  }
}

int Runtime::main(int argc, const char* const* argv, const std::function<Task<>(Worker&)>& task,
                  const Config& defaults) noexcept {
  report_shortages();
  try {
    std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    const Config config = config_from(words, defaults);
    if (!words.empty()) {
      fail_invalid(
          {.action = "read the command line",
           .cause = fmt::format("there is no option {}", words.front()),
           .remedy = "use --config FILE, --set KEY=VALUE, --profile NAME or --device NAME"});
    }
    return Runtime(config).on_each_worker(task);
  } catch (...) {
    return report(std::current_exception());
  }
}

void Runtime::stop() noexcept { reactor_pool_->stop(); }

Worker& Runtime::worker(std::size_t index) const {
  if (index >= workers()) {
    fail_invalid({.action = fmt::format("use worker {}", index),
                  .cause = fmt::format("there are {}", workers()),
                  .remedy = "raise workers.count"});
  }
  return reactor_pool_->reactor(index).worker();
}

std::size_t Runtime::workers() const noexcept { return reactor_pool_->size(); }

Device& Runtime::device() const noexcept { return reactor_pool_->device(); }

}  // namespace manaq
