#pragma once

// IWYU pragma: begin_exports
#include "manaq/adapter_server.hpp"
#include "manaq/address.hpp"
#include "manaq/address_handle.hpp"
#include "manaq/completion_queue.hpp"
#include "manaq/config.hpp"
#include "manaq/connection_manager.hpp"
#include "manaq/device.hpp"
#include "manaq/discovery.hpp"
#include "manaq/error.hpp"
#include "manaq/gsi.hpp"
#include "manaq/inspection.hpp"
#include "manaq/memory.hpp"
#include "manaq/memory_keys.hpp"
#include "manaq/metrics.hpp"
#include "manaq/queue_pair.hpp"
#include "manaq/relocation.hpp"
#include "manaq/requests.hpp"
#include "manaq/runtime.hpp"
#include "manaq/shared_receive_queue.hpp"
#include "manaq/version.hpp"
// IWYU pragma: end_exports
