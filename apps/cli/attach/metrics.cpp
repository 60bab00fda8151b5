#include "cli/attach/metrics.hpp"

#include <fmt/core.h>

#include <charconv>
#include <map>

#include "cli/shell/words.hpp"

namespace manaq::cli {
namespace {

template <class Number>
std::vector<Number> numbers_of(const Json& field) {
  std::vector<Number> numbers;
  for (const std::string& word : split_at(plain(field), ' ')) {
    if (!word.empty())
      std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
  }
  return numbers;
}

void add_series(MetricSet& metrics, const Json& row) {
  constexpr std::string_view kLabel = "label_";
  MetricSet::Labels labels;
  for (const auto& [field, text] : row.items()) {
    if (field.starts_with(kLabel)) labels.emplace(field.substr(kLabel.size()), plain(text));
  }
  const std::string name = plain(row.at("name"));
  const std::string help = row.value("help", "");  // a name's first series has it
  if (row.at("type") == "counter") {
    metrics.counter(name, help, row.at("value").get<std::uint64_t>(), labels);
  } else if (row.at("type") == "gauge") {
    metrics.gauge(name, help, numbers_of<double>(row.at("value")).at(0), labels);
  } else {
    metrics.histogram(name, help,
                      {.bounds = numbers_of<double>(row.at("bounds")),
                       .counts = numbers_of<std::uint64_t>(row.at("counts")),
                       .sum = numbers_of<double>(row.at("sum")).at(0)},
                      labels);
  }
}

}  // namespace

MetricSet fetch_metrics(const AttachedProcess& process, Console& console) {
  MetricSet metrics;
  for (const Answer answer = process.ask("metrics"); const Json& row : answer.rows) {
    add_series(metrics, row);
    if (row.at("name") == "manaq_worker_answered" && row.at("value") == "0") {
      console.notice(fmt::format("Worker {} has not answered in time, so its metrics are missing",
                                 plain(row.at("label_worker"))));
    } else if (row.at("name") == "manaq_metric_sources_failed" && row.at("value") != "0") {
      console.notice("Some metrics are missing; the process's log says why");
    }
  }
  return metrics;
}

Report metrics_report(const MetricSet& metrics) {
  Json all = Json::array();
  for (const auto& [name, family] : metrics.families()) {
    for (const auto& [labels, value] : family.series) {
      Json& series = all.emplace_back(Json{{"name", name}, {"labels", labels}});
      if (const auto* count = std::get_if<std::uint64_t>(&value)) {
        series.update({{"type", "counter"}, {"value", *count}});
      } else if (const auto* level = std::get_if<double>(&value)) {
        series.update({{"type", "gauge"}, {"value", *level}});
      } else {
        const auto& [bounds, counts, sum] = std::get<MetricSet::Histogram>(value);
        series.update(
            {{"type", "histogram"}, {"bounds", bounds}, {"counts", counts}, {"sum", sum}});
      }
    }
  }
  return {{{"metrics", all}}, metrics.text()};
}

Report workers_report(const MetricSet& metrics) {
  constexpr std::string_view kPrefix = "manaq_worker_";
  std::map<unsigned long, Json> by_index;
  for (const auto& [name, family] : metrics.families()) {
    for (const auto& [labels, value] : family.series) {
      const auto* level = std::get_if<double>(&value);
      if (!name.starts_with(kPrefix) || level == nullptr || !labels.contains("worker")) continue;
      const unsigned long index = std::stoul(labels.at("worker"));
      Json& row = by_index.try_emplace(index, Json{{"worker", index}}).first->second;
      const std::string column = name.substr(kPrefix.size());
      row[column] =
          column == "answered" ? Json(*level != 0) : Json(static_cast<std::uint64_t>(*level));
    }
  }
  Json rows = Json::array();
  for (const auto& [index, row] : by_index) rows.push_back(row);
  return {{{"workers", rows}}, lay_out(rows)};
}

}  // namespace manaq::cli
