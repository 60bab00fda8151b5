#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "cli/shell/grammar.hpp"
#include "manaq/device_types.hpp"

// How rings, findings and counters are shown, whichever process they are of.
namespace manaq::cli {

inline constexpr std::string_view kQueues = "sq|rq|read|mmq";  // as inspect::WorkQueue

// "name=value", as many on a line as fit.
[[nodiscard]] std::string flowed(std::string start, const Json& fields);

// `ring` has id, size, producer, consumer, last_doorbell and entries.
[[nodiscard]] Report ring_report(const std::string& title, Json ring, std::string_view unit);
[[nodiscard]] Options ring_options();
[[nodiscard]] std::size_t read_entry_limit(const Arguments& arguments);

[[nodiscard]] Report explanation_report(Report headline, const Words& findings, const Json& facts);

[[nodiscard]] Options fault_options();
// The probabilities and the seed that the options change.
[[nodiscard]] Json read_faults(const Arguments& arguments);

// The device has only port 0.
void require_port(const Arguments& arguments);
[[nodiscard]] Report xstats_report(const Counters& counters, const Arguments& arguments);
[[nodiscard]] Options xstats_options();
// Those that say something about one queue pair.
[[nodiscard]] Json json_of_qp_counters(Counters counters);

}  // namespace manaq::cli
