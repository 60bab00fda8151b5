#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace manaq {

/// Metrics as Prometheus has them. A series is a name with labels; one that is given twice has the
/// sum of both. A label's value and a help may be any text: bytes that are no UTF-8 become U+FFFD.
///
/// Adding throws Error for a name that Prometheus does not allow or that has over 100 characters,
/// and for one that is in use for another type.
class MetricSet {
 public:
  using Labels = std::map<std::string, std::string>;

  struct Histogram {
    std::vector<double> bounds;  ///< Rising: the largest value of each bucket.
    /// Of each bucket alone, and one more for the values above the last bound.
    std::vector<std::uint64_t> counts;
    double sum = 0;
  };

  /// A counter's, a gauge's or a histogram's.
  using Value = std::variant<std::uint64_t, double, Histogram>;
  struct Family {
    std::string help;
    std::map<Labels, Value> series;
  };

  /// It only rises. `_total` is put after a name that lacks it.
  void counter(std::string name, const std::string& help, std::uint64_t value,
               const Labels& labels = {});
  void gauge(const std::string& name, const std::string& help, double value,
             const Labels& labels = {});
  void histogram(const std::string& name, const std::string& help, Histogram value,
                 const Labels& labels = {});
  /// Adds all of `other`. Its series get those of `labels` that they lack.
  void merge(const MetricSet& other, const Labels& labels = {});

  [[nodiscard]] const std::map<std::string, Family>& families() const noexcept { return families_; }
  /// In Prometheus' text format, with HELP and TYPE.
  [[nodiscard]] std::string text() const;

 private:
  void add(const std::string& name, const std::string& help, Value value, const Labels& labels);
  void require_free(const std::string& name, bool is_histogram) const;

  std::map<std::string, Family> families_;
};

}  // namespace manaq
