// The questions of an attached shell, as telemetry hands them over, between steps of traffic.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "api/device_telemetry.hpp"
#include "base/log.hpp"
#include "fuzz/target.hpp"
#include "support/rig.hpp"

namespace manaq::fuzz {
namespace {

bool needs_no_escape(std::string_view text) {
  return std::ranges::all_of(text,
                             [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; });
}

// DPDK drops, with no word, what breaks these.
void check_page(const eal::Records& page) {
  std::size_t bytes = 0;
  std::set<std::string> keys;
  ensure(page.size() <= 254, "a reply has room for its records");
  for (const auto& [key, fields] : page) {
    ensure(keys.insert(key).second && fields.size() <= 256, "a record is one JSON object");
    bytes += key.size() + 6;
    for (const auto& [name, value] : fields) {
      const auto* number = std::get_if<std::uint64_t>(&value);
      const std::string text =
          number != nullptr ? std::to_string(*number) : std::get<std::string>(value);
      ensure(needs_no_escape(name + text) && name.size() < 128 && text.size() < 128,
             "DPDK takes each name and text as it is");
      bytes += name.size() + text.size() + 4 + (number == nullptr ? 2 : 0);
    }
  }
  ensure(bytes < 16'000, "a page fits a reply");
}

class Attach final : public Target {
 public:
  void run(Input& input) override {
    test::End a(rig_.a, {.max_send_wr = 8,
                         .max_send_sge = 4,
                         .memory_queue = input.pick(std::array{Want::no, Want::required})});
    test::End b(rig_.b, {.max_recv_wr = 8});
    test::connect(a, b);
    std::string label;
    const eal::MetricOffer offer([&](MetricSet& set) { set.gauge("g", label, 1, {{"l", label}}); });
    eal::Conversation conversation;
    while (!input.empty()) {
      if (input.one_in(4)) move_traffic(input, a, b);
      if (input.one_in(8)) label = std::string(input.below(8000), static_cast<char>(input.byte()));
      const eal::QuestionSyntax& syntax = eal::kQuestions.at(input.below(eal::kQuestions.size()));
      eal::Reply reply = conversation.ask(syntax, parameters_for(syntax, input, a));
      check_page(reply.page);
      for (const bool leaves = input.one_in(4); reply.more != 0 && !leaves;
           check_page(reply.page)) {
        reply = conversation.ask(eal::kQuestions[0], {});
        ensure(!reply.page.empty(), "each page brings something");
      }
      log::set_level(LogLevel::off);
    }
    inspect::set_faults(rig_.a.device, {});
    rig_.settle();
    ensure(!driver_of(rig_.a.device)->health().lost(), "no question loses the device");
  }

 private:
  void move_traffic(Input& input, test::End& a, test::End& b) {
    const std::array sges{a.memory.sge(0, 8), a.memory.sge(8, 8), a.memory.sge(16, 8)};
    const ibv_sge room = b.memory.sge(0, input.below(64));
    std::ignore = b.qp.post_recv({.sges = {&room, 1}});
    std::ignore = a.qp.post_send(
        {.sges = std::span(sges).first(input.below(4)),
         .opcode = input.pick(std::array{IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}),
         .flags = IBV_SEND_SIGNALED,
         .remote = b.memory.remote()});
    if (input.one_in(2)) rig_.step();
    if (input.one_in(2)) a.completions();
  }

  static std::string parameters_for(const eal::QuestionSyntax& syntax, Input& input,
                                    const test::End& end) {
    const std::array<std::string, 12> usual{fmt::format("qp={}", end.qp.number()),
                                            fmt::format("cq={}", inspect::dump(end.cq, 0).id),
                                            "queue=rq",
                                            "queue=read",
                                            "queue=mmq",
                                            "count=65536",
                                            "loss=0.5",
                                            "seed=3",
                                            "level=info",
                                            "device=0",
                                            "tag=1",
                                            "file="};
    std::string text;
    for (unsigned left = input.below(4); left != 0; --left)
      text += input.pick(usual) + (left != 1 ? "," : "");
    if (input.one_in(3)) {
      for (const std::uint8_t byte : input.take(input.below(32))) text += static_cast<char>(byte);
    }
    if (input.one_in(3)) input.damage(std::as_writable_bytes(std::span(text)));
    // With no absolute path, it makes no file.
    if (syntax.question == eal::Question::capture)
      std::erase_if(text, [](char c) { return c == '/' || c == '%'; });
    return text;
  }

  test::Rig rig_;
  eal::Telemetry telemetry_{api::telemetry_of(rig_.a.device, {}, Duration::zero())};
};

}  // namespace

std::unique_ptr<Target> attach() { return std::make_unique<Attach>(); }

}  // namespace manaq::fuzz
