// The connection manager's messages, between two programs that connect, answer and hang up.
#include <iterator>

#include "fuzz/target.hpp"
#include "fuzz/wire.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::fuzz {
namespace {

constexpr std::uint16_t kPort = 7471;

// It keeps the API's rules, so no call may throw, whatever the peer says.
class Program {
 public:
  explicit Program(const test::Host& host)
      : number_(host.number), manager_(host.device, host.context) {
    for (const cm::PortSpace space : {cm::PortSpace::tcp, cm::PortSpace::udp})
      std::ignore = manager_.listen({.port = kPort}, space, 2);
  }

  void connect(Input& input) {
    const auto family = static_cast<test::Family>(input.below(2));
    const cm::Path path{.peer = {test::address_of(3 - number_, family), kPort},
                        .space = input.one_in(4) ? cm::PortSpace::udp : cm::PortSpace::tcp};
    calls_[manager_.connect(path, offer(input))] = {.looks_up = path.space == cm::PortSpace::udp};
  }

  // Takes one of its calls a step further.
  void answer(Input& input) {
    if (calls_.empty()) return;
    const auto call = std::next(calls_.begin(), input.below(calls_.size()));
    const cm::Id id = call->first;
    const std::optional<cm::Event::Type> news = std::exchange(call->second.news, std::nullopt);
    if (input.one_in(8)) {
      manager_.release(id);
      calls_.erase(call);
    } else if (news == cm::Event::Type::request || news == cm::Event::Type::reply) {
      if (input.one_in(8)) return manager_.reject(id);
      if (news == cm::Event::Type::request) return manager_.accept(id, offer(input));
      manager_.establish(id);
      call->second.news = cm::Event::Type::established;
    } else if (news == cm::Event::Type::established && !call->second.looks_up) {
      manager_.disconnect(id);
    }
  }

  void poll(test::Time now) {
    using enum cm::Event::Type;
    while (const std::optional<cm::Event> event = manager_.poll(Instant(now))) {
      ensure(calls_.contains(event->id) == (event->type != request), "an event names a live id");
      Call& call = calls_[event->id];
      ensure(!call.ended, "nothing follows a failure");
      if (event->type == request) call.looks_up = event->offer.private_data.size() > 56;
      call.ended = event->type != request && event->type != reply && event->type != established;
      call.news = event->type;
    }
  }

  void release_all() {
    for (const auto& [id, call] : std::exchange(calls_, {})) manager_.release(id);
  }

  [[nodiscard]] bool holds_nothing() const {
    const Counters now = manager_.counters();
    return now.at("connections") + now.at("time_waits") + now.at("timers") + now.at("searches") ==
           0;
  }

 private:
  struct Call {
    bool looks_up = false;
    bool ended = false;
    std::optional<cm::Event::Type> news = {};
  };

  // Few numbers, so that they come again.
  static cm::Offer offer(Input& input) { return {.qpn = 100 + input.below(8)}; }

  unsigned number_;
  cm::Manager manager_;
  std::map<cm::Id, Call> calls_;
};

class ConnectionManager final : public Target {
 public:
  void run(Input& input) override {
    using namespace std::chrono_literals;
    const Wire wire(rig_, input, Wire::Aim::datagrams);
    while (!input.empty()) {
      Program& program = programs_[input.below(2)];
      if (input.one_in(4)) {
        program.connect(input);
      } else {
        program.answer(input);
      }
      turn(input.one_in(8) ? input.pick(std::array<test::Time, 3>{60ms, 1100ms, 9s}) : 0s);
    }
    for (int turns = 0; turns < 4 || !programs_[0].holds_nothing() || !programs_[1].holds_nothing();
         ++turns) {
      ensure(turns < 100, "all that was released goes away in time");
      for (Program& program : programs_) program.release_all();
      turn(70s);
    }
  }

 private:
  void turn(test::Time later) {
    rig_.now += later;
    for (Program& program : programs_) {
      program.poll(rig_.now);
      rig_.step();
    }
  }

  test::Rig rig_;
  std::array<Program, 2> programs_{Program(rig_.a), Program(rig_.b)};
};

}  // namespace

std::unique_ptr<Target> connection_manager() { return std::make_unique<ConnectionManager>(); }

}  // namespace manaq::fuzz
