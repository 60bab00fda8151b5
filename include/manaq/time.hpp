#pragma once

#include <chrono>

namespace manaq {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;

}  // namespace manaq
