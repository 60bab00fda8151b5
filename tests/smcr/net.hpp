#pragma once

#include <sched.h>

#include <chrono>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "manaq/smc.hpp"
#include "support/errors.hpp"
#include "support/workers.hpp"

namespace manaq::test {

using namespace std::chrono_literals;
using smc::Stream;
using Bytes = std::vector<std::byte>;

inline constexpr std::uint32_t kSmallRing = 16 << 10;

inline IpAddress loopback() { return IpAddress::parse("127.0.0.1"); }

inline Bytes random_bytes(std::size_t count, unsigned seed = 1) {
  std::mt19937_64 random(seed);
  std::vector<std::uint64_t> words(count / 8 + 1);
  for (std::uint64_t& word : words) word = random();
  const auto bytes = std::as_bytes(std::span(words)).first(count);
  return {bytes.begin(), bytes.end()};
}

inline Bytes bytes_from(std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

struct Sides {
  smc::Options client = {.ring_bytes = kSmallRing};
  smc::Options server = {.ring_bytes = kSmallRing};
  Config config = {};
};

// With no version in common.
inline Sides plain_tcp() {
  Sides sides;
  sides.client.versions = smc::Versions::v1;
  sides.server.versions = smc::Versions::v2;
  return sides;
}

// A stack on each host of a rig, and a listener on the second. TCP goes over loopback.
struct Net : WorkerRig {
  explicit Net(const Sides& sides = {})
      : WorkerRig(sides.config),
        client(std::in_place, a(), sides.client),
        server(std::in_place, b(), sides.server),
        listener(server->listen({loopback()})) {}

  // The kernel's sockets keep real time, so the clock runs at most a few times faster than that.
  void drive(const std::function<bool()>& done) {
    for (const Time end = rig.now + 120s; !done();) {
      if (rig.now > end) throw std::runtime_error("what the test waits for does not happen");
      const bool busy = step();
      if (!busy) sched_yield();
      rig.now += busy ? 1us : 10us;
    }
  }

  template <class T>
  struct Outcome {
    bool ended = false;
    std::exception_ptr failure;
    std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> value;
  };
  template <class T>
  using Started = std::shared_ptr<Outcome<T>>;

  // A task finds its worker by what it awaits, so either may start it.
  template <class T>
  Started<T> start(Task<T> task) {
    auto outcome = std::make_shared<Outcome<T>>();
    a().spawn(note(std::move(task), outcome));
    return outcome;
  }
  template <class T>
  T finish(const Started<T>& outcome) {
    drive([&] { return outcome->ended; });
    if (outcome->failure) std::rethrow_exception(outcome->failure);
    if constexpr (!std::is_void_v<T>) return std::move(*outcome->value);
  }
  template <class T>
  T finish(Task<T> task) {
    return finish(start(std::move(task)));
  }
  template <class T>
  std::string failure_of(Task<T> task, std::errc code) {
    return error_text([&] { finish(std::move(task)); }, code);
  }

  // The client's end, and the server's.
  std::pair<Stream, Stream> pair() {
    Stream called = finish(client->connect(listener->local()));
    return {std::move(called), finish(listener->accept())};
  }
  Bytes read(Stream& stream, std::size_t count) {
    Bytes bytes(count);
    for (std::span<std::byte> rest = bytes; !rest.empty();) {
      const std::size_t got = finish(stream.read(rest));
      if (got == 0) throw std::runtime_error("the stream has ended early");
      rest = rest.subspan(got);
    }
    return bytes;
  }
  bool is_at_end(Stream& stream) { return finish(stream.peek()).empty(); }
  // Whether some bytes go each way unchanged.
  bool carries(Stream& one, Stream& other, std::size_t count = 40'000) {
    const Bytes data = random_bytes(count);
    const auto there = start(one.write(data));
    const auto back = start(other.write(data));
    const bool same = read(other, count) == data && read(one, count) == data;
    finish(there);
    finish(back);
    return same;
  }
  std::uint64_t at_client(const char* counter) const { return client->counters().at(counter); }
  std::uint64_t at_server(const char* counter) const { return server->counters().at(counter); }

  std::optional<smc::Stack> client;
  std::optional<smc::Stack> server;
  std::optional<smc::Listener> listener;

 private:
  template <class T>
  static Task<> note(Task<T> task, Started<T> outcome) {
    try {
      if constexpr (std::is_void_v<T>) {
        co_await task;
      } else {
        outcome->value.emplace(co_await task);
      }
    } catch (...) {
      outcome->failure = std::current_exception();
    }
    outcome->ended = true;
  }
};

}  // namespace manaq::test
