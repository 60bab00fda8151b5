#include "eal/records.hpp"

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"

namespace manaq::eal {
namespace {

[[noreturn]] void refuse_question(const std::string& cause) {
  fail_invalid({.action = "read the question", .cause = cause});
}

std::vector<std::string_view> parts_of(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

template <class Number, class... Base>
std::optional<Number> number_in(std::string_view text, Base... base) noexcept {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc{} && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      plain += text[i];
      continue;
    }
    const auto byte = number_in<std::uint8_t>(text.substr(i + 1, 2), 16);
    i += 2;
    if (!byte || i >= text.size()) refuse_question("a % lacks its two hexadecimal digits");
    plain += static_cast<char>(*byte);
  }
  return plain;
}

std::vector<Field> in_pieces(std::vector<Field> fields) {
  std::vector<Field> pieces;
  for (Field& field : fields) {
    const auto* text = std::get_if<std::string>(&field.value);
    if (text == nullptr) {
      pieces.push_back(std::move(field));
      continue;
    }
    const std::string safe = percent_encoded(*text);
    for (std::size_t i = 0; i == 0 || i * Pages::kLongestText < safe.size(); ++i) {
      pieces.emplace_back(
          i == 0 ? field.name : fmt::format("{}/{}", field.name, i),
          std::string_view(safe).substr(i * Pages::kLongestText, Pages::kLongestText));
    }
  }
  return pieces;
}

// With its quotes, colon and comma.
std::size_t json_bytes(const Field& field) noexcept {
  constexpr std::size_t kLongestNumber = 20;
  const auto* text = std::get_if<std::string>(&field.value);
  return field.name.size() + 4 + (text != nullptr ? text->size() + 2 : kLongestNumber);
}

}  // namespace

std::string percent_encoded(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '%') {
      safe += c;
    } else {
      safe += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return safe;
}

Pages::Pages(Records records) : records_(std::move(records)) {
  for (Record& record : records_) record.fields = in_pieces(std::move(record.fields));
}

Records Pages::next() {
  Records page;
  std::size_t bytes = 0;
  for (; records_left() != 0 && page.size() < kMostEntries; ++next_record_, next_field_ = 0) {
    std::vector<Field>& fields = records_[next_record_].fields;
    Record part{records_[next_record_].key, {}};
    bytes += part.key.size() + sizeof R"("":{},)";
    std::size_t end = next_field_;
    for (; end < fields.size() && end - next_field_ < kMostEntries; ++end) {
      bytes += json_bytes(fields[end]);
      if (bytes > kMostBytes) break;
    }
    const bool fits = end == fields.size() && bytes <= kMostBytes;
    if (!fits && !page.empty()) break;  // only a record that needs a page to itself is cut
    for (; next_field_ < end; ++next_field_) part.fields.push_back(std::move(fields[next_field_]));
    page.push_back(std::move(part));
    if (!fits) break;
  }
  if (records_left() == 0) *this = {};
  return page;
}

Parameters::Parameters(std::string_view text) {
  for (const std::string_view part : parts_of(text, ',')) {
    const std::size_t equals = part.find('=');
    if (equals == std::string_view::npos)
      refuse_question(fmt::format("\"{}\" is not written as NAME=VALUE", part));
    const std::string_view name = part.substr(0, equals);
    if (!values_.emplace(name, percent_decoded(part.substr(equals + 1))).second)
      refuse_question(fmt::format("{} is given twice", name));
  }
}

void Parameters::require_only(std::string_view known) const {
  for (const auto& [name, value] : values_) {
    if (std::ranges::count(parts_of(known, ' '), name) != 0) continue;
    refuse_question(fmt::format("it has no parameter \"{}\"; it takes {}", name,
                                known.empty() ? "none" : known));
  }
}

std::optional<std::string> Parameters::take_text(const std::string& name) {
  auto taken = values_.extract(name);
  return taken ? std::optional(std::move(taken.mapped())) : std::nullopt;
}

std::optional<std::uint64_t> Parameters::take_number(const std::string& name, std::uint64_t most) {
  const std::optional<std::string> text = take_text(name);
  if (!text) return std::nullopt;
  if (const auto number = number_in<std::uint64_t>(*text); number && *number <= most) return number;
  refuse_question(fmt::format("{} is \"{}\", not a number from 0 to {}", name, *text, most));
}

std::optional<double> Parameters::take_fraction(const std::string& name) {
  const std::optional<std::string> text = take_text(name);
  if (!text) return std::nullopt;
  if (const auto number = number_in<double>(*text); number && *number >= 0 && *number <= 1)
    return number;
  refuse_question(fmt::format("{} is \"{}\", not a number from 0 to 1", name, *text));
}

std::optional<std::size_t> Parameters::take_choice(const std::string& name,
                                                   std::string_view choices) {
  const std::optional<std::string> text = take_text(name);
  if (!text) return std::nullopt;
  const std::vector<std::string_view> all = parts_of(choices, ' ');
  if (const auto found = std::ranges::find(all, *text); found != all.end())
    return found - all.begin();
  refuse_question(fmt::format("{} is \"{}\", not one of {}", name, *text, choices));
}

}  // namespace manaq::eal
