#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/workers.hpp"

namespace manaq::test {

using namespace std::chrono_literals;

// A connection from `client`, on host 1, to `server`, on host 2.
struct Connected : WorkerRig {
  explicit Connected(const ConnectionOptions& options = {}, const Config& config = {})
      : WorkerRig(config), ends(connect(options)) {}

  std::pair<Connection, Connection> ends;
  Connection& client = ends.first;
  Connection& server = ends.second;
};

inline Config with_profile(Profile profile) { return {.adapter = {.profile = profile}}; }

inline Buffer text_buffer(Worker& worker, std::string_view text) {
  return worker.buffer(text.size()).assign(text);
}

// The counts of a worker's live objects that are not 0.
inline Counters live(const Worker& worker) {
  Counters counts;
  for (const auto& [name, value] : worker.counters()) {
    const bool counts_objects = name == "tasks" || name == "queue_pairs" || name == "operations" ||
                                name == "buffers" || name == "cm_connections";
    if (value != 0 && counts_objects) counts[name] = value;
    if (value != 1 && name == "completion_queues") counts[name] = value;
  }
  return counts;
}

class OnEachProfile : public testing::TestWithParam<Profile> {};

}  // namespace manaq::test
