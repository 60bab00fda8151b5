#include "perf/signals.hpp"

#include <csignal>

#include "manaq/error.hpp"

namespace manaq::perf {
namespace {

constinit std::atomic<int> stop_signal = 0;

void on_signal(int number) {
  if (number != SIGIO) stop_signal = number;
  attention = true;
}

}  // namespace

void catch_signals() {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGIO}) sigaction(number, &action, nullptr);
}

void throw_if_interrupted() {
  if (stop_signal == 0) return;
  throw Error(std::errc::interrupted, {.action = "finish the test",
                                       .cause = stop_signal == SIGINT ? "interrupted by SIGINT"
                                                                      : "interrupted by SIGTERM"});
}

}  // namespace manaq::perf
