#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "base/immovable.hpp"
#include "manaq/metric_set.hpp"

namespace manaq::eal {

// One of the process's sources of metrics, for as long as it lives.
class MetricOffer : Immovable {
 public:
  using Collect = std::function<void(MetricSet&)>;
  // The worker that alone may call a source.
  struct Home {
    const void* worker;
    std::size_t index;
    std::function<void(std::function<void()>)> submit;  // it must not block
  };

  explicit MetricOffer(Collect collect, std::optional<Home> home = {});
  // Waits for a call that is under way.
  ~MetricOffer();

  // The worker is about to end, and is handed nothing more.
  static void withdraw_all_of(const void* worker);
  [[nodiscard]] static MetricSet collect_all();

 private:
  struct Source;
  struct Registry;

  Registry& registry_;
  std::list<std::shared_ptr<Source>>::iterator place_;
};

}  // namespace manaq::eal
