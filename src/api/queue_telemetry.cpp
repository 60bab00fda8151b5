// The questions about queues. Each copies what it needs under the registry's lock, and then words
// it.
#include <fmt/format.h>

#include <array>
#include <map>

#include "api/device_telemetry.hpp"
#include "api/explanation.hpp"
#include "api/qp_owner.hpp"
#include "base/fail.hpp"

namespace manaq::api {
namespace {

using eal::Field;
using eal::Records;
using queues::Inspector;
using Listed = driver::QpRegistry::Listed;

constexpr std::uint32_t kMostEntriesShown = 65'536;

struct QpSnapshot {
  explicit QpSnapshot(const Listed& qp)
      : number(qp.queues.number()),
        facts(qp.facts),
        summary(Inspector::summary(qp.queues)),
        posted(Inspector::counters(qp.queues)),
        owner(qp) {}

  std::uint32_t number;
  driver::QpRegistry::Facts facts;
  Inspector::Summary summary;
  QueuePairCounters posted;
  QpOwner owner;
};

void append(std::vector<Field>& fields, const inspect::Fields& more) {
  for (const inspect::Field& field : more)
    std::visit([&](const auto& held) { fields.emplace_back(field.name, held); }, field.value);
}

class QueueAnswers {
 public:
  QueueAnswers(const Device& device, eal::Parameters& parameters, Duration wait_for_polls)
      : device_(device),
        driver_(driver_of(device)),
        registry_(driver_->qp_registry()),
        parameters_(parameters),
        wait_for_polls_(wait_for_polls),
        number_(parameters.take_number("qp", UINT32_MAX)) {}

  Records queue_pairs() {
    watch_polls(registry_, number_, wait_for_polls_);
    if (number_) return details(snapshot());
    std::vector<QpSnapshot> all;
    registry_.visit_all([&](const Listed& qp) { all.emplace_back(qp); });
    Records records;
    for (const QpSnapshot& qp : all) records.push_back({std::to_string(qp.number), row_of(qp)});
    return records;
  }

  Records completion_queues() {
    struct Cq {
      Inspector::RingCopy copy;
      bool overflowed;
      std::optional<std::size_t> worker;
      std::vector<std::uint32_t> qps = {};
    };
    std::map<std::uint32_t, Cq> all;
    registry_.visit_all([&](const Listed& qp) {
      for (const queues::Side side : {queues::Side::send, queues::Side::receive}) {
        const queues::CompletionQueue& cq = Inspector::cq_of(qp.queues, side);
        const std::uint32_t id = Inspector::id_of(cq);
        if (!all.contains(id))
          all.emplace(id, Cq{Inspector::copy(cq, 0), Inspector::overflowed(cq), qp.facts.worker});
        std::vector<std::uint32_t>& qps = all.at(id).qps;
        if (qps.empty() || qps.back() != qp.queues.number()) qps.push_back(qp.queues.number());
      }
    });
    Records records;
    for (const auto& [id, cq] : all) {
      std::vector<Field> fields{{"cq", id},
                                {"entries", cq.copy.ring.size},
                                {"producer", cq.copy.ring.producer},
                                {"consumer", cq.copy.ring.consumer},
                                {"overflowed", cq.overflowed},
                                {"qps", fmt::to_string(fmt::join(cq.qps, " "))}};
      if (cq.worker) fields.emplace_back("worker", *cq.worker);
      records.push_back({std::to_string(id), std::move(fields)});
    }
    return records;
  }

  Records explanation() {
    const QpSnapshot before = snapshot();
    watch_polls(registry_, number_, wait_for_polls_);
    auto [findings, facts] = explain(*driver_, before.number, before.facts.options.type, [&] {
      Inspector::Backlogs backlogs;
      visit([&](const Listed& qp) { backlogs = Inspector::backlogs(qp.queues); });
      return backlogs;
    });
    const QpSnapshot after = snapshot();
    if (after.posted.sends != before.posted.sends ||
        after.posted.receives != before.posted.receives) {
      findings.insert(findings.begin(), "Its program is posting, so this is one moment of many.");
    } else if (!after.owner.polls) {
      findings.push_back(about_missing_polls(thread_of(after.owner)));
    }
    Records records{{"qp", row_of(after)}, {"facts", {}}};
    append(records.back().fields, facts);
    for (std::size_t i = 0; i < findings.size(); ++i)
      records.push_back({std::to_string(i), {{"finding", findings[i]}}});
    return records;
  }

  Records dump() {
    const Inspector::RingCopy copy = copy_ring();
    const inspect::Ring ring = copy.decoded();
    Records records{{"ring",
                     {{"id", ring.id},
                      {"size", ring.size},
                      {"producer", ring.producer},
                      {"consumer", ring.consumer},
                      {"moved", copy.moved}}},
                    {"last_doorbell", {}}};
    append(records.back().fields, ring.last_doorbell);
    for (std::size_t i = 0; const auto& [position, pending, fields] : ring.entries) {
      records.push_back({std::to_string(i++), {{"position", position}, {"pending", pending}}});
      append(records.back().fields, fields);
    }
    return records;
  }

 private:
  void visit(const driver::QpRegistry::Visitor& visitor) const {
    if (!number_) fail_invalid({.action = "read the question", .cause = "it names no qp"});
    if (registry_.visit(*number_, visitor)) return;
    fail_invalid({.action = fmt::format("look at QP {}", *number_),
                  .cause = "the device has none with that number",
                  .remedy = "`show qp` lists them"});
  }

  [[nodiscard]] QpSnapshot snapshot() const {
    std::optional<QpSnapshot> copy;
    visit([&](const Listed& qp) { copy.emplace(qp); });
    return *copy;
  }

  Inspector::RingCopy copy_ring() {
    const std::size_t limit = parameters_.take_number("count", kMostEntriesShown).value_or(8);
    const auto queue = parameters_.take_choice("queue", "sq rq read mmq");
    const std::optional<std::uint64_t> id = parameters_.take_number("cq", UINT32_MAX);
    if (id && (number_ || queue))
      fail_invalid({.action = "read the question", .cause = "it names both a cq and a work queue"});
    std::optional<Inspector::RingCopy> copy;
    if (!id) {
      const auto which = static_cast<inspect::WorkQueue>(queue.value_or(0));
      visit([&](const Listed& qp) { copy = Inspector::copy(qp.queues, which, limit); });
      if (!copy) refuse_missing_queue(*number_, which);
      return std::move(*copy);
    }
    registry_.visit_all([&](const Listed& qp) {
      for (const queues::Side side : {queues::Side::send, queues::Side::receive}) {
        const queues::CompletionQueue& cq = Inspector::cq_of(qp.queues, side);
        if (!copy && Inspector::id_of(cq) == *id) copy = Inspector::copy(cq, limit);
      }
    });
    if (copy) return std::move(*copy);
    fail_invalid({.action = fmt::format("look at CQ {}", *id),
                  .cause = "no queue pair has one with that id",
                  .remedy = "`show cq` lists them"});
  }

  // Few threads own all the queue pairs, so each is looked up once.
  const ThreadFacts& owning_thread(const QpOwner& owner) {
    const std::pair key(owner.creator, owner.poller);
    if (!threads_.contains(key)) threads_.emplace(key, thread_of(owner));
    return threads_.at(key);
  }

  std::vector<Field> row_of(const QpSnapshot& qp) {
    std::vector<Field> fields{
        {"qpn", qp.number}, {"type", type_name(qp.facts)}, {"state", state_name(qp.summary.state)}};
    if (const auto& attributes = qp.facts.attributes; attributes.peer) {
      fields.insert(fields.end(),
                    {{"peer", attributes.peer->to_string()}, {"dest_qpn", attributes.dest_qp_num}});
    }
    const ThreadFacts& thread = owning_thread(qp.owner);
    fields.insert(fields.end(), {{"sends_outstanding", qp.summary.sends},
                                 {"receives_outstanding", qp.summary.receives},
                                 {"send_cq", qp.summary.send_cq},
                                 {"recv_cq", qp.summary.recv_cq},
                                 {"thread", static_cast<std::uint64_t>(thread.id)},
                                 {"thread_name", thread.name},
                                 {"thread_state", thread.state},
                                 {"polled", qp.owner.polls}});
    if (qp.facts.worker) fields.emplace_back("worker", *qp.facts.worker);
    return fields;
  }

  Records details(const QpSnapshot& qp) {
    const QueuePairOptions& options = qp.facts.options;
    const driver::QpRegistry::Attributes& attributes = qp.facts.attributes;
    std::vector<Field> fields = row_of(qp);
    fields.insert(fields.end(), {{"send_wr", options.max_send_wr},
                                 {"recv_wr", options.max_recv_wr},
                                 {"send_sge", options.max_send_sge},
                                 {"recv_sge", options.max_recv_sge},
                                 {"inline", options.max_inline_data},
                                 {"pkey_index", attributes.pkey_index}});
    if (options.type == IBV_QPT_UD)
      fields.emplace_back("qkey", fmt::format("{:#x}", attributes.qkey));
    if (attributes.peer) {
      fields.insert(fields.end(), {{"mtu", mtu_bytes(attributes.path_mtu)},
                                   {"sq_psn", attributes.sq_psn},
                                   {"rq_psn", attributes.rq_psn}});
    }
    if (attributes.peer && options.type == IBV_QPT_RC) {
      fields.insert(fields.end(), {{"timeout", attributes.timeout},
                                   {"retry_cnt", attributes.retry_cnt},
                                   {"rnr_retry", attributes.rnr_retry},
                                   {"min_rnr_timer", attributes.min_rnr_timer}});
    }
    Records records =
        records_of(driver_->health().lost() ? Counters() : inspect::counters(device_, qp.number));
    records.insert(records.begin(), {"qp", std::move(fields)});
    return records;
  }

  [[nodiscard]] std::string about_missing_polls(const ThreadFacts& thread) const {
    const std::string start =
        fmt::format("Nobody has polled it in {} ms; its thread, {},",
                    wait_for_polls_ / std::chrono::milliseconds(1), thread.id);
    if (thread.state == "ended") return start + " has ended.";
    return fmt::format("{} is {}.", start, thread.state);
  }

  const Device& device_;
  std::shared_ptr<driver::Device> driver_;
  const driver::QpRegistry& registry_;
  eal::Parameters& parameters_;
  Duration wait_for_polls_;
  std::optional<std::uint32_t> number_;
  std::map<std::pair<pid_t, pid_t>, ThreadFacts> threads_;
};

}  // namespace

std::string_view state_name(ibv_qp_state state) noexcept {
  return state <= IBV_QPS_RTS ? std::array{"RESET", "INIT", "RTR", "RTS"}[state] : "ERR";
}

std::string_view type_name(const driver::QpRegistry::Facts& facts) noexcept {
  if (facts.is_gsi) return "GSI";
  if (facts.options.type == IBV_QPT_UD) return "UD";
  return facts.options.type == IBV_QPT_UC ? "UC" : "RC";
}

Records answer_about_queues(const Device& device, eal::Question question,
                            eal::Parameters& parameters, Duration wait_for_polls) {
  QueueAnswers answers(device, parameters, wait_for_polls);
  switch (question) {
    case eal::Question::completion_queues: return answers.completion_queues();
    case eal::Question::explain: return answers.explanation();
    case eal::Question::dump: return answers.dump();
    default: return answers.queue_pairs();
  }
}

}  // namespace manaq::api
