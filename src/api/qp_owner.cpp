#include "api/qp_owner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <tuple>

#include "driver/queues/inspector.hpp"

namespace manaq::api {

void watch_polls(const driver::QpRegistry& registry, std::optional<std::uint32_t> qp_number,
                 Duration limit) {
  using queues::Inspector;
  const auto for_each_cq = [&](const auto& step) {
    const auto visit = [&](const driver::QpRegistry::Listed& qp) {
      step(Inspector::cq_of(qp.queues, queues::Side::send));
      step(Inspector::cq_of(qp.queues, queues::Side::receive));
    };
    if (!qp_number) return registry.visit_all(visit);
    std::ignore = registry.visit(*qp_number, visit);
  };
  for_each_cq(Inspector::ask_who_polls);
  bool waits = true;
  for (Duration waited{}; waits && waited < limit;) {
    const Duration pause = std::min(limit - waited, waited + std::chrono::milliseconds(2));
    std::this_thread::sleep_for(pause);
    waited += pause;
    waits = false;
    for_each_cq([&](queues::CompletionQueue& cq) { waits |= !Inspector::poller(cq).has_answered; });
  }
}

QpOwner::QpOwner(const driver::QpRegistry::Listed& qp) noexcept : creator(qp.facts.creator) {
  for (const queues::Side side : {queues::Side::send, queues::Side::receive}) {
    const auto seen = queues::Inspector::poller(queues::Inspector::cq_of(qp.queues, side));
    if (polls || seen.thread == 0) continue;
    poller = seen.thread;
    polls = seen.has_answered;
  }
}

// "ID (NAME) STATE ...", and the name may hold anything.
ThreadFacts::ThreadFacts(pid_t thread) : id(thread) {
  std::ifstream file(fmt::format("/proc/self/task/{}/stat", thread));
  std::string text;
  std::getline(file, text, '\0');
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(") ");
  if (close == std::string::npos || close + 2 >= text.size()) return;
  name = text.substr(open + 1, close - open - 1);
  switch (text[close + 2]) {
    case 'R': state = "running"; break;
    case 'S': state = "sleeping"; break;
    case 'D': state = "blocked"; break;
    case 'T':
    case 't': state = "stopped"; break;
    default: break;
  }
}

ThreadFacts thread_of(const QpOwner& owner) {
  if (owner.poller == 0) return ThreadFacts(owner.creator);
  ThreadFacts poller(owner.poller);
  // The drop-in's own thread polls in the stead of a program that waits for events.
  return poller.name == "manaq-verbs" ? ThreadFacts(owner.creator) : poller;
}

}  // namespace manaq::api
