#pragma once

#include "smc/station.hpp"

namespace manaq::smc_app {

// `listen` and `connect`.
Task<> copy_standard_streams(Station station);
Task<> relay(Station station);
// It may fork, so call it before anything starts the EAL.
app::Exit run_perf(Options options);

}  // namespace manaq::smc_app
