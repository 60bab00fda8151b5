#include "cli/shell/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "cli/shell/words.hpp"
#include "common/program.hpp"
#include "common/values.hpp"

namespace manaq::cli {
namespace {

// A number that is not negative, and what follows it.
std::optional<std::pair<double, std::string>> real_with_unit(const std::string& text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc{} && number >= 0)
    return std::pair(number, folded({end, text.data() + text.size()}));
  return std::nullopt;
}

}  // namespace

void Argument::refuse(const std::string& cause, const std::string& remedy) const {
  app::refuse(
      {.action = fmt::format("use \"{}\" for {}", text, name), .cause = cause, .remedy = remedy});
}

std::uint64_t Argument::whole(std::uint64_t least, std::uint64_t most) const {
  const bool hex = folded(text).starts_with("0x");
  const char* const last = text.data() + text.size();
  std::uint64_t value = 0;
  const auto [end, error] =
      std::from_chars(text.data() + (hex ? 2 : 0), last, value, hex ? 16 : 10);
  if (error != std::errc{} || end != last || value < least || value > most)
    refuse(fmt::format("it is not a whole number from {} to {}", least, most));
  return value;
}

std::uint32_t Argument::bytes(std::uint32_t least, std::uint32_t most) const {
  if (folded(text).starts_with("0x")) return number(least, most);
  try {
    const std::uint32_t value = app::read_bytes(text);
    if (value < least || value > most)
      refuse(fmt::format("it is not from {} to {} bytes", least, most));
    return value;
  } catch (const app::BadValue& bad) {
    refuse(bad.what());
  }
}

std::chrono::milliseconds Argument::duration() const {
  static const std::map<std::string, double> kMilliseconds{
      {"", 1000}, {"ms", 1}, {"s", 1000}, {"min", 60'000}};
  constexpr double kLongest = 1e10;
  const auto read = real_with_unit(text);
  const auto unit = read ? kMilliseconds.find(read->second) : kMilliseconds.end();
  if (!read || unit == kMilliseconds.end() || read->first * unit->second > kLongest)
    refuse("it is not a time, such as 2, 0.5s or 100ms");
  return std::chrono::round<std::chrono::milliseconds>(
      std::chrono::duration<double, std::milli>(read->first * unit->second));
}

double Argument::probability() const {
  const auto read = real_with_unit(text);
  if (read && read->second.empty() && read->first <= 1) return read->first;
  if (read && read->second == "%" && read->first <= 100) return read->first / 100;
  refuse("it is not a probability, such as 0.01 or 1%");
}

IpAddress Argument::address() const {
  try {
    return IpAddress::parse(text);
  } catch (const Error&) {
    refuse("it is not an IP address, such as 192.0.2.2 or 2001:db8::2");
  }
}

std::size_t Argument::choice(std::string_view choices) const {
  const Words names = split_at(choices, '|');
  const auto found = std::ranges::find(names, folded(text));
  if (found != names.end()) return found - names.begin();
  refuse(fmt::format("the choices are {}", fmt::join(names, ", ")),
         fmt::format("did you mean `{}`?", nearest_word(text, names)));
}

}  // namespace manaq::cli
