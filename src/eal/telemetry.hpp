#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "eal/metric_offer.hpp"
#include "eal/questions.hpp"
#include "manaq/device_types.hpp"

namespace manaq::eal {

// Offers one device through DPDK's telemetry for as long as it lives.
class Telemetry : Immovable {
 public:
  // DPDK's threads call these. They may throw.
  struct Source {
    std::string name;
    std::function<Counters()> counters;
    std::function<std::vector<std::uint32_t>()> queue_pairs;
    std::function<Counters(std::uint32_t qp_number)> counters_of;
    std::function<Records(Question, Parameters&)> answer;  // one call at a time
    MetricOffer::Collect metrics;                          // they get the label `device`
  };

  explicit Telemetry(Source source);
  // Waits for a call that is under way.
  ~Telemetry();

  // Tells DPDK of manaq's commands. The EAL need not have started.
  static void register_commands();
  // The names by index.
  [[nodiscard]] static std::map<std::uint32_t, std::string> devices();
  // From the device that the parameter `device` names, or else the first. Throws Error.
  [[nodiscard]] static Records answer(Question question, Parameters& parameters);

  struct Sources;

 private:
  Sources& sources_;
  std::uint32_t index_ = 0;
  std::optional<MetricOffer> metrics_;
};

}  // namespace manaq::eal
