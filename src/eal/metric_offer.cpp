#include "eal/metric_offer.hpp"

#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/log.hpp"
#include "eal/per_process.hpp"

namespace manaq::eal {
namespace {

constexpr std::chrono::milliseconds kWaitForWorkers{500};

struct Collected {
  MetricSet metrics;
  std::optional<std::string> failure;
};

}  // namespace

struct MetricOffer::Source : std::enable_shared_from_this<Source> {
  Collected call() noexcept {
    Collected result;
    try {
      // One that is stuck must not take all of telemetry's threads.
      const std::unique_lock lock(mutex, std::chrono::system_clock::now() + kWaitForWorkers);
      if (!lock) result.failure = "an earlier call has not returned";
      if (lock && collect) collect(result.metrics);
    } catch (const std::exception& error) {
      result.failure = error.what();
    } catch (...) {
      result.failure = "it has thrown what is no std::exception";
    }
    return result;
  }

  // A worker that is stuck has one request in its mailbox, however often it is asked.
  std::shared_future<Collected> ask_worker() {
    if (const auto earlier = asked.lock(); earlier && !earlier->is_taken) return earlier->answer;
    const auto request = std::make_shared<Request>();
    home->submit([request, self = shared_from_this()] {
      request->is_taken = true;
      request->promise.set_value(self->call());
    });
    asked = request;
    return request->answer;
  }

  struct Request {
    std::promise<Collected> promise;
    std::shared_future<Collected> answer = promise.get_future();
    std::atomic<bool> is_taken = false;
  };

  std::timed_mutex mutex;  // of `collect`
  Collect collect;
  // The registry's lock guards these.
  std::optional<Home> home;
  bool is_withdrawn = false;
  std::weak_ptr<Request> asked;
};

struct MetricOffer::Registry {
  std::mutex mutex;
  std::list<std::shared_ptr<Source>> sources;
  log::DistinctWarnings failures;
};

MetricOffer::MetricOffer(Collect collect, std::optional<Home> home)
    : registry_(per_process<Registry>()) {
  auto source = std::make_shared<Source>();
  source->collect = std::move(collect);
  source->home = std::move(home);
  const std::scoped_lock lock(registry_.mutex);
  place_ = registry_.sources.insert(registry_.sources.end(), std::move(source));
}

MetricOffer::~MetricOffer() {
  std::shared_ptr<Source> source;
  {
    const std::scoped_lock lock(registry_.mutex);
    source = std::move(*place_);
    registry_.sources.erase(place_);
  }
  // What it has captured is destroyed here, not by whoever holds the source last.
  const std::scoped_lock lock(source->mutex);
  source->collect = nullptr;
}

void MetricOffer::withdraw_all_of(const void* worker) {
  auto& registry = per_process<Registry>();
  const std::scoped_lock lock(registry.mutex);
  for (const std::shared_ptr<Source>& source : registry.sources) {
    if (source->home && source->home->worker == worker) source->is_withdrawn = true;
  }
}

MetricSet MetricOffer::collect_all() {
  auto& registry = per_process<Registry>();
  std::vector<std::shared_ptr<Source>> direct;
  std::vector<std::pair<std::size_t, std::shared_future<Collected>>> asked;
  {
    const std::scoped_lock lock(registry.mutex);
    for (const std::shared_ptr<Source>& source : registry.sources) {
      if (!source->home) {
        direct.push_back(source);
      } else if (!source->is_withdrawn) {
        asked.emplace_back(source->home->index, source->ask_worker());
      }
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + kWaitForWorkers;

  MetricSet all;
  double failed = 0;
  const auto take = [&](const Collected& collected, const MetricSet::Labels& labels) {
    std::optional<std::string> failure = collected.failure;
    try {
      if (!failure) all.merge(collected.metrics, labels);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (!failure) return;
    ++failed;
    const std::scoped_lock lock(registry.mutex);
    registry.failures.write("a source of metrics has failed: " + *failure);
  };
  for (const std::shared_ptr<Source>& source : direct) take(source->call(), {});
  std::map<std::size_t, bool> answered;
  for (const auto& [worker, answer] : asked) {
    const bool is_ready = answer.wait_until(deadline) == std::future_status::ready;
    answered.try_emplace(worker, true).first->second &= is_ready;
    if (is_ready) take(answer.get(), {{"worker", std::to_string(worker)}});
  }

  for (const auto& [worker, has_answered] : answered) {
    all.gauge("manaq_worker_answered", "0 if the worker took too long, so its metrics are missing",
              has_answered ? 1 : 0, {{"worker", std::to_string(worker)}});
  }
  all.gauge("manaq_metric_sources_failed", "Sources that are missing; the log says why", failed);
  return all;
}

}  // namespace manaq::eal
