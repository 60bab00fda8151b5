#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "cli/session/forwarding.hpp"
#include "cli/shell/report.hpp"
#include "manaq/device.hpp"

namespace manaq::cli {

// The port's counters as testpmd shows them: since the last `clear`, with rates since the last
// show.
class Statistics {
 public:
  enum class Start : std::uint8_t { now, with_device };

  Statistics(std::function<Counters()> read, Start start);

  [[nodiscard]] Report summary();
  [[nodiscard]] Counters all() const;
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::function<Counters()> read_;
  Counters cleared_;
  Counters shown_;
  Clock::time_point shown_at_;
};

// The messages of a run, by queue pair and in all.
[[nodiscard]] Report forward_statistics(Forwarding& forwarding);

[[nodiscard]] double requests_per_doorbell(Counters& counters);
[[nodiscard]] std::string name_of(Mode mode);

}  // namespace manaq::cli
