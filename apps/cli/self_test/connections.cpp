#include "cli/self_test/connections.hpp"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "cli/self_test/runner.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cli {
namespace {

using Type = cm::Event::Type;

constexpr std::uint32_t kBytes = 64;

cm::Event await(cm::Manager& manager, Type type) {
  using std::chrono::steady_clock;
  for (const Instant end = steady_clock::now() + std::chrono::seconds(20);
       steady_clock::now() < end; std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    const std::optional<cm::Event> event = manager.poll(steady_clock::now());
    if (!event) continue;
    if (event->type == type) return *event;
    throw std::runtime_error(
        fmt::format("event {} came in place of {}: {}", int(event->type), int(type), event->cause));
  }
  throw std::runtime_error(fmt::format("event {} did not come within 20 s", int(type)));
}

}  // namespace

void connect_to_self(const Fixture& fixture) {
  if (!fixture.device.limits().connection_manager) {
    throw Skipped(
        "this kernel's mana_ib has no QP 1; run Linux 6.15 or later, or let the ends meet over "
        "TCP");
  }
  cm::Manager manager(fixture.device, fixture.context);
  End client(fixture, {.sq_sig_all = true}, kBytes);
  End server(fixture, {.sq_sig_all = true}, kBytes);
  const cm::Id listener = manager.listen({.address = fixture.address});
  const cm::Id active = manager.connect({manager.local(listener)}, {.qpn = client.qp.number()});
  const cm::Id passive = await(manager, Type::request).id;
  server.qp.connect(manager.attributes(passive));
  const std::array into{server.memory.sge(0, kBytes)};
  server.post(RecvRequest{1, into});
  manager.accept(passive, {.qpn = server.qp.number()});
  await(manager, Type::reply);
  client.qp.connect(manager.attributes(active));
  manager.establish(active);
  await(manager, Type::established);

  const std::vector<std::byte> sent = client.fill(1);
  const std::array from{client.memory.sge(0, kBytes)};
  client.post(SendRequest{.wr_id = 2, .sges = from});
  client.await("client", 2);
  server.await("server", 1);
  server.expect_memory(sent);

  manager.disconnect(active);
  await(manager, Type::disconnected);
  await(manager, Type::disconnected);
}

}  // namespace manaq::cli
