// What a service manager and a daemon say to each other.
#pragma once

#include "manaq/worker.hpp"

namespace manaq::storage {

// From now on, SIGHUP does nothing but end `next_hangup`.
void catch_hangups();
// Ends once one has come since it last ended.
Task<> next_hangup(Worker& worker);

}  // namespace manaq::storage
