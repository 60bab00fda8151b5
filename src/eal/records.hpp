// What passes through telemetry beside plain counters: a question's parameters, and its answer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace manaq::eal {

struct Field {
  Field(std::string its_name, std::uint64_t number) : name(std::move(its_name)), value(number) {}
  Field(std::string its_name, std::string_view text)
      : name(std::move(its_name)), value(std::string(text)) {}

  std::string name;  // letters, digits and _
  std::variant<std::uint64_t, std::string> value;
};

// It becomes a JSON object, under its key.
struct Record {
  std::string key;
  std::vector<Field> fields;
};
using Records = std::vector<Record>;

// DPDK's releases differ in what they escape, drop or mangle. So each byte that is no printable
// ASCII, and each of " \ %, is written as in a URL.
[[nodiscard]] std::string percent_encoded(std::string_view text);

// Cuts records into pages that each fit one reply. A text that is too long for DPDK goes on in the
// fields NAME/1, NAME/2 and so on, and a record may go on in the next page, under the same key.
class Pages {
 public:
  // DPDK's limits, less what a reply has beside its page.
  static constexpr std::size_t kMostBytes = (16 << 10) - 512;
  static constexpr std::size_t kMostEntries = 256 - 2;
  static constexpr std::size_t kLongestText = 127;

  Pages() = default;
  explicit Pages(Records records);

  [[nodiscard]] Records next();
  [[nodiscard]] std::size_t records_left() const noexcept { return records_.size() - next_record_; }

 private:
  Records records_;
  std::size_t next_record_ = 0;
  std::size_t next_field_ = 0;
};

// "name=value,name=value", with percent signs as in a URL. All of it throws Error.
class Parameters {
 public:
  explicit Parameters(std::string_view text);

  // `known` has blanks between the names.
  void require_only(std::string_view known) const;
  [[nodiscard]] bool empty() const noexcept { return values_.empty(); }

  // Each removes what it returns.
  [[nodiscard]] std::optional<std::string> take_text(const std::string& name);
  [[nodiscard]] std::optional<std::uint64_t> take_number(const std::string& name,
                                                         std::uint64_t most);
  [[nodiscard]] std::optional<double> take_fraction(const std::string& name);
  // Its place among `choices`, which have blanks between them.
  [[nodiscard]] std::optional<std::size_t> take_choice(const std::string& name,
                                                       std::string_view choices);

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace manaq::eal
