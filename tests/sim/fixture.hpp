#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "manaq/simulation.hpp"
#include "support/errors.hpp"

namespace manaq::test {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

inline constexpr ConnectionOptions kWithInbox{.queues = {.max_recv_wr = 8},
                                              .inbox = {.message_bytes = 64}};
inline constexpr ConnectionOptions kWithPool{.queues = {.max_recv_wr = 8},
                                             .inbox = {.message_bytes = 64, .shared_receives = 32}};

struct Ends {
  Connection client;
  Connection server;
};

inline Task<InboxMessage> next_of(const Connection& connection, Duration limit) {
  co_return co_await connection.next_message(limit);
}

struct ThreeNodes : Simulation {
  using Simulation::Simulation;

  // From `from` to `b`.
  Ends connect(const ConnectionOptions& client = {}, const ConnectionOptions& server = {}) {
    return connect(a, client, server);
  }
  Ends connect(Node& from, const ConnectionOptions& client, const ConnectionOptions& server) {
    Listener listener = b.worker().listen(0);
    const Endpoint local{b.address(), run(b, listener.local()).port};
    std::optional<Connection> accepted;
    b.worker().spawn(detail::keep_value(listener.accept(server), &accepted));
    Connection connected = run(from, from.worker().connect(local, client));
    run_for(1ms);
    return {std::move(connected), std::move(accepted.value())};
  }

  InboxMessage next(const Connection& connection, Duration limit = 1s) {
    return run(node_of(connection), next_of(connection, limit));
  }
  Node& node_of(const Connection& connection) {
    for (Node* node : {&a, &c}) {
      if (node->is_running() && &node->worker() == &connection.worker()) return *node;
    }
    return b;
  }

  Node& a = add_node("10.0.0.1");
  Node& b = add_node("10.0.0.2");
  Node& c = add_node("10.0.0.3");
};

inline SimulationOptions posing_as(Profile profile) {
  return {.config = {.adapter = {.profile = profile}}};
}

inline Operation send_text(Connection& connection, std::string_view text) {
  return connection.send(connection.worker().buffer(text.size()).assign(text));
}

inline std::uint64_t count_of(const Node& node, const std::string& name) {
  const Counters counters = node.worker().counters();
  return counters.contains(name) ? counters.at(name) : node.worker().device().counters().at(name);
}

inline Task<> sleep_for(Worker& worker, Duration time) { co_await worker.sleep(time); }
inline Task<Result> result_of(Operation operation) { co_return co_await operation; }

}  // namespace manaq::test
