#include "manaq/metric_set.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "base/fail.hpp"

namespace manaq {
namespace {

using Histogram = MetricSet::Histogram;

constexpr std::size_t kLongestMetricName = 100;
constexpr std::array<std::string_view, 3> kTypeNames{"counter", "gauge", "histogram"};

[[noreturn]] void refuse_metric(const std::string& name, const std::string& cause) {
  fail_invalid({.action = fmt::format("offer the metric \"{}\"", name), .cause = cause});
}

bool is_metric_name(std::string_view name) noexcept {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  return !name.empty() && name.size() <= kLongestMetricName && !is_digit(name[0]) &&
         !name.starts_with("__") && std::ranges::all_of(name, [&](char c) {
           return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
         });
}

// Of the character that `text` starts with, or 0 if that is no UTF-8.
std::size_t character_bytes(std::string_view text) noexcept {
  const auto within = [&](std::size_t i, unsigned least, unsigned most) {
    const unsigned byte = i < text.size() ? static_cast<unsigned char>(text[i]) : 0x100;
    return byte >= least && byte <= most;
  };
  if (within(0, 0, 0x7F)) return 1;
  if (!within(0, 0xC2, 0xF4) || !within(1, 0x80, 0xBF)) return 0;
  if (within(0, 0xC2, 0xDF)) return 2;
  // Too long a form, a surrogate, or beyond U+10FFFF.
  if ((text[0] == '\xE0' && within(1, 0, 0x9F)) || (text[0] == '\xED' && within(1, 0xA0, 0xFF)) ||
      (text[0] == '\xF0' && within(1, 0, 0x8F)) || (text[0] == '\xF4' && within(1, 0x90, 0xFF)) ||
      !within(2, 0x80, 0xBF)) {
    return 0;
  }
  if (within(0, 0xE0, 0xEF)) return 3;
  return within(3, 0x80, 0xBF) ? 4 : 0;
}

// Prometheus drops a whole scrape for one bad byte.
std::string as_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const std::size_t bytes = character_bytes(text);
    valid += bytes != 0 ? text.substr(0, bytes) : "\uFFFD";
    text.remove_prefix(std::max<std::size_t>(bytes, 1));
  }
  return valid;
}

std::string with_backslashes(std::string_view text, bool in_quotes) {
  std::string escaped;
  for (const char c : text) {
    if (c == '\\' || c == '\n' || (c == '"' && in_quotes)) escaped += '\\';
    escaped += c == '\n' ? 'n' : c;
  }
  return escaped;
}

std::string number_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return fmt::to_string(value);
}

std::string sample_line(const std::string& name, const MetricSet::Labels& labels,
                        const std::string& value) {
  std::string line = name;
  for (char before = '{'; const auto& [label, text] : labels) {
    line +=
        fmt::format("{}{}=\"{}\"", std::exchange(before, ','), label, with_backslashes(text, true));
  }
  return line + (labels.empty() ? " " : "} ") + value + '\n';
}

std::string histogram_lines(const std::string& name, const MetricSet::Labels& labels,
                            const Histogram& histogram) {
  std::string lines;
  std::uint64_t total = 0;
  MetricSet::Labels of_bucket = labels;
  for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
    total += histogram.counts[i];
    of_bucket["le"] = i < histogram.bounds.size() ? number_text(histogram.bounds[i]) : "+Inf";
    lines += sample_line(name + "_bucket", of_bucket, std::to_string(total));
  }
  return lines + sample_line(name + "_sum", labels, number_text(histogram.sum)) +
         sample_line(name + "_count", labels, std::to_string(total));
}

void add_value(const std::string& name, MetricSet::Value& total, const MetricSet::Value& value) {
  if (auto* count = std::get_if<std::uint64_t>(&total)) {
    *count += std::get<std::uint64_t>(value);
  } else if (auto* level = std::get_if<double>(&total)) {
    *level += std::get<double>(value);
  } else {
    auto& all = std::get<Histogram>(total);
    const auto& more = std::get<Histogram>(value);
    if (all.bounds != more.bounds) refuse_metric(name, "the series has other bounds already");
    std::ranges::transform(all.counts, more.counts, all.counts.begin(), std::plus());
    all.sum += more.sum;
  }
}

}  // namespace

void MetricSet::counter(std::string name, const std::string& help, std::uint64_t value,
                        const Labels& labels) {
  if (!name.empty() && !name.ends_with("_total")) name += "_total";
  add(name, help, value, labels);
}

void MetricSet::gauge(const std::string& name, const std::string& help, double value,
                      const Labels& labels) {
  add(name, help, value, labels);
}

void MetricSet::histogram(const std::string& name, const std::string& help, Histogram value,
                          const Labels& labels) {
  if (value.counts.size() != value.bounds.size() + 1)
    refuse_metric(name, "a histogram has one count more than it has bounds");
  if (!std::ranges::all_of(value.bounds, [](double bound) { return std::isfinite(bound); }) ||
      std::ranges::adjacent_find(value.bounds, std::greater_equal()) != value.bounds.end()) {
    refuse_metric(name, "a histogram's bounds are finite, and rise");
  }
  add(name, help, std::move(value), labels);
}

void MetricSet::merge(const MetricSet& other, const Labels& labels) {
  for (const auto& [name, family] : other.families_) {
    for (const auto& [own, value] : family.series) {
      Labels all = own;
      all.insert(labels.begin(), labels.end());
      add(name, family.help, value, all);
    }
  }
}

// A histogram's lines have names of their own.
void MetricSet::require_free(const std::string& name, bool is_histogram) const {
  for (const std::string suffix : {"_bucket", "_sum", "_count"}) {
    if (is_histogram && families_.contains(name + suffix))
      refuse_metric(name, fmt::format("{}{} is another metric", name, suffix));
    if (!name.ends_with(suffix)) continue;
    const auto stem = families_.find(name.substr(0, name.size() - suffix.size()));
    if (stem != families_.end() &&
        std::holds_alternative<Histogram>(stem->second.series.begin()->second)) {
      refuse_metric(name, fmt::format("the histogram {} has that name", stem->first));
    }
  }
}

void MetricSet::add(const std::string& name, const std::string& help, Value value,
                    const Labels& labels) {
  const std::string rule = "1 to 100 letters, digits and _, and starts with no digit and no __";
  const bool is_histogram = std::holds_alternative<Histogram>(value);
  if (!is_metric_name(name)) refuse_metric(name, "a name has " + rule);
  Labels valid;
  for (const auto& [label, text] : labels) {
    if (!is_metric_name(label))
      refuse_metric(name, fmt::format("it has the label \"{}\"; a label has {}", label, rule));
    if (is_histogram && label == "le") refuse_metric(name, "the label le is for its buckets");
    // To Prometheus, an empty label is none.
    if (!text.empty()) valid.emplace(label, as_utf8(text));
  }

  const auto family = families_.find(name);
  if (family == families_.end()) {
    require_free(name, is_histogram);
    families_.emplace(name, Family{as_utf8(help), {{std::move(valid), std::move(value)}}});
    return;
  }
  auto& series = family->second.series;
  if (const std::size_t type = series.begin()->second.index(); type != value.index())
    refuse_metric(name, fmt::format("it is a {} already", kTypeNames.at(type)));
  if (const auto [earlier, is_new] = series.try_emplace(std::move(valid), value); !is_new)
    add_value(name, earlier->second, value);
}

std::string MetricSet::text() const {
  std::string text;
  for (const auto& [name, family] : families_) {
    text +=
        fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, with_backslashes(family.help, false),
                    kTypeNames.at(family.series.begin()->second.index()));
    for (const auto& [labels, value] : family.series) {
      if (const auto* count = std::get_if<std::uint64_t>(&value)) {
        text += sample_line(name, labels, std::to_string(*count));
      } else if (const auto* level = std::get_if<double>(&value)) {
        text += sample_line(name, labels, number_text(*level));
      } else {
        text += histogram_lines(name, labels, std::get<Histogram>(value));
      }
    }
  }
  return text;
}

}  // namespace manaq
