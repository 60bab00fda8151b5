#include "manaq/metrics.hpp"

#include <utility>

#include "eal/metric_offer.hpp"
#include "manaq/worker.hpp"

namespace manaq {

MetricSource::MetricSource(Collect collect)
    : offer_(std::make_unique<eal::MetricOffer>(std::move(collect))) {}

MetricSource::MetricSource(Worker& worker, Collect collect) {
  const auto submit = [&worker](std::function<void()> step) {
    worker.submit([step = std::move(step)](Worker&) { step(); });
  };
  offer_ = std::make_unique<eal::MetricOffer>(
      std::move(collect), eal::MetricOffer::Home{&worker, worker.index(), submit});
}

MetricSource::MetricSource(MetricSource&& other) noexcept = default;

MetricSource& MetricSource::operator=(MetricSource&& other) noexcept = default;

MetricSource::~MetricSource() = default;

MetricSet collect_metrics() { return eal::MetricOffer::collect_all(); }

}  // namespace manaq
