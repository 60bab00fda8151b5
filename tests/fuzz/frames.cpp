// RoCE frames, plain and out of order, between queue pairs that have work outstanding.
#include "fuzz/target.hpp"
#include "fuzz/traffic.hpp"
#include "fuzz/wire.hpp"

namespace manaq::fuzz {
namespace {

class Frames final : public Target {
 public:
  void run(Input& input) override {
    using namespace std::chrono_literals;
    const auto site = [](const test::Host& host) {
      return Site{host.device, host.context, host.domain};
    };
    const auto turn = [this] { rig_.step(); };
    Traffic traffic(input, site(rig_.a), site(rig_.b), Traffic::Exposure::nothing);
    const Wire wire(rig_, input, Wire::Aim::transport);
    while (!input.empty()) {
      traffic.act();
      if (input.one_in(8)) rig_.now += input.pick(std::array<test::Time, 3>{20us, 200us, 2ms});
      for (std::uint32_t turns = input.below(4); turns != 0; --turns) turn();
    }
    for (int turns = 0; turns < 8; ++turns) turn();
    traffic.finish(turn);
    for (int turns = 0; rig_.step(); ++turns)
      ensure(turns < 1000, "failed queue pairs fall silent");
  }

 private:
  test::Rig rig_;
};

}  // namespace

std::unique_ptr<Target> frames() { return std::make_unique<Frames>(); }

}  // namespace manaq::fuzz
