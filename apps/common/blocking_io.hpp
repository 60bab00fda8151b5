#pragma once

#include <functional>

#include "manaq/worker.hpp"

namespace manaq::app {

// As Worker::offload, for a step that may block for ever on a pipe or a terminal. Once the worker
// stops, the step's blocked system calls fail with EINTR, on which it must give up. This then
// throws as a cancelled wait does.
Task<> offload_io(Worker& worker, const std::function<void()>& step);

}  // namespace manaq::app
