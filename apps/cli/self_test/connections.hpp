#pragma once

#include "cli/self_test/loopback.hpp"

namespace manaq::cli {

// Has the connection manager join two of the device's own queue pairs, sends a message, and
// disconnects. Throws if any of that goes wrong.
void connect_to_self(const Fixture& fixture);

}  // namespace manaq::cli
