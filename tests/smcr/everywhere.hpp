#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "smcr/net.hpp"

namespace manaq::test {

using testing::HasSubstr;

// Runs a case on each profile, with each version.
class Everywhere : public testing::TestWithParam<std::tuple<Profile, smc::Versions>> {
 protected:
  [[nodiscard]] static Sides sides() {
    Sides sides;
    sides.config.adapter.profile = std::get<Profile>(GetParam());
    sides.client.versions = std::get<smc::Versions>(GetParam());
    return sides;
  }
  [[nodiscard]] static unsigned version() {
    return std::get<smc::Versions>(GetParam()) == smc::Versions::v1 ? 1 : 2;
  }
};

}  // namespace manaq::test
