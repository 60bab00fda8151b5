#pragma once

#include "cli/shell/grammar.hpp"

// Each topic has a file, with its commands' syntax, help and work.
namespace manaq::cli {

struct Session;

[[nodiscard]] TopicOn<Session> traffic_commands();
[[nodiscard]] TopicOn<Session> device_commands();
[[nodiscard]] TopicOn<Session> object_commands();
[[nodiscard]] TopicOn<Session> connection_commands();
[[nodiscard]] TopicOn<Session> request_commands();
[[nodiscard]] TopicOn<Session> inspection_commands();

}  // namespace manaq::cli
