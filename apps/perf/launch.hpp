#pragma once

#include "common/program.hpp"
#include "perf/options.hpp"

namespace manaq::perf {

// Brings two ends together, by forking or over TCP, and runs this process's. Call it before
// anything starts the EAL.
app::Exit launch(Options options);

}  // namespace manaq::perf
