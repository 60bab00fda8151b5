// What a service manager and a daemon say to each other.
#pragma once

#include <string_view>

#include "manaq/worker.hpp"

namespace manaq::storage {

// From now on, SIGHUP does nothing but end `next_hangup`.
void catch_hangups();
// Ends once one has come since it last ended.
Task<> next_hangup(Worker& worker);

// These tell the manager that NOTIFY_SOCKET names, if there is one, as sd_notify(3) does. It shows
// the first line of `status`.
void notify_ready(std::string_view status);
void notify_reloading();
void notify_stopping();

}  // namespace manaq::storage
