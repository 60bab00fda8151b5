#include "driver/queues/routes.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "driver/queues/rig.hpp"

namespace manaq::test {
namespace {

using queues::Routes;
using queues::Side;

// Each key is added if it is absent, and removed if not. Scattered sources make probes collide.
RC_GTEST_PROP(Routes, AgreeWithAMap, (const std::vector<std::uint8_t>& keys, std::uint32_t salt)) {
  constexpr std::uint32_t kKeys = 32;
  const auto source_of = [&](std::uint32_t key) {
    return hw::CqeSource{hw::cqe::Source::of((key + 1) * (key + 1) * salt * kKeys + key)};
  };
  RecordingPage page;
  MemoryCq cq(bus::DoorbellPage(page), 1, 64);
  MemoryQp qp(bus::DoorbellPage(page), {}, cq, cq);
  Routes routes;
  std::map<hw::CqeSource, Side> model;

  for (const std::uint8_t key : keys) {
    const hw::CqeSource source = source_of(key % kKeys);
    if (model.erase(source) != 0) {
      routes.remove(source);
    } else {
      model[source] = key < 128 ? Side::send : Side::receive;
      routes.make_room(1);
      routes.add({.qp = &qp.driver, .source = source, .side = model[source]});
    }
    std::map<hw::CqeSource, Side> found;
    for (std::uint32_t any = 0; any < kKeys; ++any) {
      const Routes::Route* route = routes.find(source_of(any));
      if (route != nullptr) found[source_of(any)] = route->side;
    }
    std::size_t listed = 0;
    routes.for_each([&](const Routes::Route&) { ++listed; });
    RC_ASSERT((found == model && listed == model.size()));
  }
}

}  // namespace
}  // namespace manaq::test
