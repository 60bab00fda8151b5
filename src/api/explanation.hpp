// The parts of `inspect` that telemetry shares.
#pragma once

#include <cstdint>
#include <functional>

#include "driver/objects/device.hpp"
#include "driver/queues/inspector.hpp"
#include "manaq/inspection.hpp"

namespace manaq::api {

// `inspect::explain`, for any thread. It calls `backlogs` once the adapter has had its say.
[[nodiscard]] inspect::Explanation explain(
    driver::Device& device, std::uint32_t qp_number, ibv_qp_type type,
    const std::function<queues::Inspector::Backlogs()>& backlogs);

[[noreturn]] void refuse_missing_queue(std::uint32_t qp_number, inspect::WorkQueue queue);

}  // namespace manaq::api
