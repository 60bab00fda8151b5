#include "config/forms.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "config/toml.hpp"
#include "manaq/error.hpp"
#include "manaq/options.hpp"

namespace manaq::settings::form {
namespace {

using Type = Value::Type;

constexpr const char* kOnLink = "on-link";
constexpr const char* kOff = "off";
// TOML's integers are signed, so a larger number is written as a string.
constexpr std::uint64_t kLargestTomlInteger = std::numeric_limits<std::int64_t>::max();

struct Unit {
  std::string_view name;
  std::int64_t milliseconds;
};
constexpr std::array<Unit, 4> kUnits{{{"h", 3'600'000}, {"min", 60'000}, {"s", 1000}, {"ms", 1}}};

[[noreturn]] void refuse_form(const Value& value, std::string_view wanted,
                              std::string_view example) {
  throw ValueError(fmt::format("{} is not {}", value.shown(), wanted),
                   fmt::format("write it as in {}", example));
}

template <class T>
[[noreturn]] void refuse_range(const Value& value, const T& min, const T& max, bool too_low) {
  throw ValueError(fmt::format("{} is not between {} and {}", trim(value.text), min, max),
                   fmt::format("the nearest valid value is {}", too_low ? min : max));
}

// Takes a finite number off the front of `text`.
std::optional<double> take_real(std::string_view& text) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || !std::isfinite(number)) return std::nullopt;
  text = {rest, text.end()};
  return number;
}

std::vector<Value> items_of(const Value& value, std::string_view separators,
                            std::string_view example) {
  if (value.type == Type::list) return value.items;
  if (value.type != Type::untyped) refuse_form(value, "a list", example);
  std::string_view rest = trim(value.text);
  if (rest.starts_with('[')) return parse_toml_array(rest).items;
  std::vector<Value> items;
  while (!rest.empty()) {
    const std::size_t end = std::min(rest.find_first_of(separators), rest.size());
    items.push_back({.text = std::string(rest.substr(0, end))});
    rest = trim(rest.substr(std::min(end + 1, rest.size())));
  }
  return items;
}

template <class Address>
Address read_address(const Value& value, std::string_view wanted, std::string_view example) {
  try {
    return Address::parse(trim(value.text));
  } catch (const Error&) {
    refuse_form(value, wanted, example);
  }
}

}  // namespace

std::uint64_t Integer::read(const Value& value) const {
  const std::string text = fold(value.text);
  std::string_view digits = text;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  const bool hex = digits.starts_with("0x");
  if (hex) digits.remove_prefix(2);

  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(digits.begin(), digits.end(), number, hex ? 16 : 10);
  const bool spelled_right = !digits.empty() && rest == digits.end();
  if ((!value.may_be(Type::integer) && number <= kLargestTomlInteger) || !spelled_right) {
    refuse_form(value, "a whole number",
                std::to_string(spelled_right ? std::clamp(number, min, max) : min));
  }
  const bool overflowed = error != std::errc{};
  if (negative || overflowed || number < min || number > max) {
    refuse_range(value, min, max, negative || (!overflowed && number < min));
  }
  return number;
}

Value Integer::write(std::uint64_t number) {
  return {.type = number <= kLargestTomlInteger ? Type::integer : Type::string,
          .text = std::to_string(number)};
}

std::uint64_t PowerOfTwo::read(const Value& value) const {
  const std::uint64_t number = Integer::read(value);
  if (std::has_single_bit(number)) return number;
  throw ValueError(fmt::format("{} is not a power of two", number),
                   fmt::format("the nearest valid values are {} and {}", std::bit_floor(number),
                               std::bit_ceil(number)));
}

std::uint64_t Size::read(const Value& value) const {
  const std::optional<std::uint64_t> bytes = parse_size(value.text);
  if (!bytes) refuse_form(value, "a size in whole bytes", R"("64KiB", "4k" or 4096)");
  if (*bytes < min || *bytes > max)
    refuse_range(value, write(min).text, write(max).text, *bytes < min);
  return *bytes;
}

Value Size::write(std::uint64_t bytes) {
  constexpr std::array kNames{"B", "KiB", "MiB", "GiB", "TiB"};
  const auto power = bytes == 0 ? 0 : std::min<std::size_t>(std::countr_zero(bytes) / 10, 4);
  return Text::write(fmt::format("{}{}", bytes >> 10 * power, kNames.at(power)));
}

double Probability::read(const Value& value) {
  std::string_view rest = trim(value.text);
  const std::optional<double> number = take_real(rest);
  if (!(value.may_be(Type::real) || value.may_be(Type::integer)) || !number || !rest.empty()) {
    refuse_form(value, "a number from 0 to 1", "0.01, for one in a hundred");
  }
  if (*number < 0 || *number > 1) refuse_range(value, 0, 1, *number < 0);
  return *number;
}

Value Probability::write(double probability) {
  std::string text = fmt::format("{}", probability);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return {.type = Type::real, .text = text};
}

std::chrono::milliseconds Duration::read(const Value& value) const {
  const std::string text = fold(value.text);
  std::string_view rest = text;
  const std::optional<double> count = take_real(rest);
  const auto* unit = std::ranges::find(kUnits, trim(rest), &Unit::name);
  if (!count || unit == kUnits.end()) {
    refuse_form(value, "a duration with a unit (ms, s, min or h)", R"("10s" or "500ms")");
  }
  const std::chrono::duration<double, std::milli> exact(*count *
                                                        static_cast<double>(unit->milliseconds));
  if (exact < min || exact > max) {
    refuse_range(value, write(min).text, write(max).text, exact < min);
  }
  return std::chrono::round<std::chrono::milliseconds>(exact);
}

Value Duration::write(std::chrono::milliseconds duration) {
  const Unit& unit = *std::ranges::find_if(
      kUnits, [&](const Unit& each) { return duration.count() % each.milliseconds == 0; });
  return Text::write(fmt::format("{}{}", duration.count() / unit.milliseconds, unit.name));
}

std::string Text::read(const Value& value) {
  if (!value.may_be(Type::string)) {
    throw ValueError(value.shown() + " is not a string", "write text in double quotes");
  }
  if (value.text.find('\0') != std::string::npos) {
    throw ValueError("the text holds a NUL character", "take it out");
  }
  return value.text;
}

Value Text::write(const std::string& text) { return {.type = Type::string, .text = text}; }

std::string Name::read(const Value& value) {
  std::string name = Text::read(value);
  if (name.empty()) throw ValueError("it is empty", "give a name, or leave the setting out");
  return name;
}

std::string DeviceName::read(const Value& value) {
  const std::string name(trim(Name::read(value)));
  const std::size_t colon = name.find(':');
  const std::string kind = fold(name.substr(0, colon));
  const std::string place = colon == std::string::npos ? "" : name.substr(colon + 1);
  if (kind == "soft" && colon == std::string::npos) return "soft";
  if (kind == "kernel") return place.empty() ? "kernel" : "kernel:" + place;
  if (kind == "vfio" && !place.empty()) return "vfio:" + fold(place);
  if (kind == "vfio-user" && !place.empty()) return "vfio-user:" + place;
  const std::string near =
      nearest(kind, std::vector<std::string>{"soft", "kernel", "vfio", "vfio-user"});
  const char* rest = near == "vfio" ? ":PCI-ADDRESS" : ":SOCKET";
  throw ValueError(
      value.shown() + " is no kind of device",
      fmt::format("the nearest valid value is \"{}{}\"; see `manaq-cli --list-devices`", near,
                  near.starts_with("vfio") ? rest : ""));
}

std::string FilePrefix::read(const Value& value) {
  std::string prefix = Name::read(value);
  if (fold(prefix) == kOff) return {};
  if (prefix.find_first_of("/%") != std::string::npos || prefix.starts_with('.'))
    refuse_form(value, "a file prefix", R"("rte" or "off")");
  return prefix;
}

Value FilePrefix::write(const std::string& prefix) {
  return Text::write(prefix.empty() ? kOff : prefix);
}

std::vector<std::string> Words::read(const Value& value) {
  std::vector<std::string> words;
  for (const Value& item : items_of(value, " \t\r\n", R"(["-l", "0-1"])")) {
    words.push_back(Text::read(item));
  }
  return words;
}

Value Words::write(const std::vector<std::string>& words) {
  Value list{.type = Type::list};
  for (const std::string& word : words) list.items.push_back(Text::write(word));
  return list;
}

MacAddress Mac::read(const Value& value) {
  return read_address<MacAddress>(value, "a MAC address", R"("02:00:c0:00:02:01")");
}

Value Mac::write(const MacAddress& mac) { return Text::write(mac.to_string()); }

IpAddress Ip::read(const Value& value) {
  return read_address<IpAddress>(value, "an IP address", R"("192.0.2.1" or "2001:db8::1")");
}

std::vector<IpAddress> IpList::read(const Value& value) const {
  const std::vector<Value> items = items_of(value, ",", R"(["192.0.2.1", "2001:db8::1"])");
  if (items.size() < min_count || items.size() > max_count) {
    throw ValueError(fmt::format("the list has {} addresses", items.size()),
                     fmt::format("give {} to {}", min_count, max_count));
  }
  std::vector<IpAddress> addresses;
  for (const Value& item : items) {
    const IpAddress address = Ip::read(item);
    if (std::ranges::find(addresses, address) != addresses.end()) {
      throw ValueError(address.to_string() + " is in the list twice", "give each address once");
    }
    addresses.push_back(address);
  }
  return addresses;
}

Value IpList::write(const std::vector<IpAddress>& addresses) {
  Value list{.type = Type::list};
  for (const IpAddress& address : addresses) list.items.push_back(Text::write(address.to_string()));
  return list;
}

std::vector<IpAddress> IpListOrAuto::read(const Value& value) const {
  return fold(value.text) == "auto" ? std::vector<IpAddress>() : list.read(value);
}

Value IpListOrAuto::write(const std::vector<IpAddress>& addresses) {
  return addresses.empty() ? Text::write("auto") : IpList::write(addresses);
}

Route RouteEntry::read(std::string_view key, const Value& value) {
  const std::size_t slash = key.find('/');
  if (slash == std::string_view::npos) {
    refuse_form({.text = std::string(key)}, "a prefix", R"("198.51.100.0/24" or "::/0")");
  }
  Route route{.network = Ip::read({.text = std::string(key.substr(0, slash))})};
  const Integer length{0, route.network.is_ipv4() ? 32U : 128U};
  route.prefix_length =
      static_cast<std::uint8_t>(length.read({.text = std::string(key.substr(slash + 1))}));
  if (fold(value.text) == kOnLink) return route;
  route.gateway = read_address<IpAddress>(value, "a gateway", R"("192.0.2.254" or "on-link")");
  if (route.gateway->is_ipv4() != route.network.is_ipv4()) {
    throw ValueError("one of the prefix and the gateway is IPv4, and the other IPv6",
                     "give a gateway of the prefix's family");
  }
  return route;
}

std::string RouteEntry::key(const Route& route) {
  return fmt::format("{}/{}", route.network.to_string(), route.prefix_length);
}

Value RouteEntry::write(const Route& route) {
  return Text::write(route.gateway ? route.gateway->to_string() : kOnLink);
}

std::size_t Choice::read(const Value& value) const {
  const std::string word = fold(value.text);
  if (const auto found = std::ranges::find(names, word); found != names.end()) {
    return found - names.begin();
  }
  throw ValueError(fmt::format("{} is not one of {}", value.shown(), fmt::join(names, ", ")),
                   fmt::format("the nearest valid value is \"{}\"", nearest(word, names)));
}

}  // namespace manaq::settings::form
