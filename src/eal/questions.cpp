#include "eal/questions.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "base/log.hpp"
#include "eal/metric_offer.hpp"
#include "eal/telemetry.hpp"
#include "manaq/error.hpp"
#include "manaq/shortage.hpp"
#include "manaq/version.hpp"

namespace manaq::eal {
namespace {

Field log_level_field() {
  constexpr std::array kNames{"debug", "info", "warning", "error", "off"};
  return {"log_level", kNames.at(static_cast<std::size_t>(log_level()))};
}

Records answer_log(Parameters& parameters) {
  if (const auto level = parameters.take_choice("level", "debug info warning error off"))
    log::set_level(static_cast<LogLevel>(*level));
  return {{"log", {log_level_field()}}};
}

Records answer_process() {
  Records records{{"process",
                   {{"pid", static_cast<std::uint64_t>(getpid())},
                    {"program", program_invocation_short_name},
                    {"manaq", version()},
                    log_level_field()}}};
  for (const auto& [index, name] : Telemetry::devices())
    records.push_back({std::to_string(index), {{"device", index}, {"name", name}}});
  return records;
}

// DPDK has no fractions, so they are text.
void add_value_fields(std::vector<Field>& fields, const MetricSet::Value& value) {
  if (const auto* count = std::get_if<std::uint64_t>(&value)) {
    fields.insert(fields.end(), {{"type", "counter"}, {"value", *count}});
  } else if (const auto* level = std::get_if<double>(&value)) {
    fields.insert(fields.end(), {{"type", "gauge"}, {"value", fmt::to_string(*level)}});
  } else {
    const auto& histogram = std::get<MetricSet::Histogram>(value);
    fields.insert(fields.end(), {{"type", "histogram"},
                                 {"bounds", fmt::to_string(fmt::join(histogram.bounds, " "))},
                                 {"counts", fmt::to_string(fmt::join(histogram.counts, " "))},
                                 {"sum", fmt::to_string(histogram.sum)}});
  }
}

Records answer_metrics() {
  const MetricSet metrics = MetricOffer::collect_all();
  Records records;
  for (const auto& [name, family] : metrics.families()) {
    for (bool is_first = true; const auto& [labels, value] : family.series) {
      std::vector<Field> fields{{"name", name}};
      for (const auto& [label, text] : labels) fields.emplace_back("label_" + label, text);
      add_value_fields(fields, value);
      if (std::exchange(is_first, false)) fields.emplace_back("help", family.help);
      records.push_back({std::to_string(records.size()), std::move(fields)});
    }
  }
  return records;
}

Records answer(Question question, Parameters& parameters) {
  if (question == Question::process) return answer_process();
  if (question == Question::log) return answer_log(parameters);
  if (question == Question::metrics) return answer_metrics();
  return Telemetry::answer(question, parameters);
}

Records failure_of(std::errc code, const std::exception& failure) {
  return {{"error", {{"code", static_cast<std::uint64_t>(code)}, {"text", describe(failure)}}}};
}

}  // namespace

LogLevel log_level() noexcept {
  using enum LogLevel;
  for (const LogLevel level : {debug, info, warning, error}) {
    if (log::enabled(level)) return level;
  }
  return off;
}

Reply Conversation::ask(const QuestionSyntax& question, std::string_view parameters) {
  Reply reply;
  try {
    if (question.question != Question::more) {
      Parameters given(parameters);
      reply.tag = given.take_number("tag", UINT64_MAX);
      given.require_only(question.parameters);
      pages_ = Pages(answer(question.question, given));
    }
  } catch (const Error& error) {
    pages_ = Pages(failure_of(error.code(), error));
  } catch (const std::exception& error) {
    pages_ = Pages(failure_of(std::errc::io_error, error));
  }
  reply.page = pages_.next();
  reply.more = pages_.records_left();
  return reply;
}

}  // namespace manaq::eal
