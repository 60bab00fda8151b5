#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manaq/address.hpp"

namespace manaq::cli {

// One argument of a command. Each way to read it throws an Error that names it.
struct Argument {
  // Decimal, or hexadecimal after 0x.
  [[nodiscard]] std::uint64_t whole(std::uint64_t least, std::uint64_t most) const;
  template <std::unsigned_integral Number>
  [[nodiscard]] Number number(Number least = 0,
                              Number most = std::numeric_limits<Number>::max()) const {
    return static_cast<Number>(whole(least, most));
  }
  [[nodiscard]] std::uint32_t bytes(std::uint32_t least, std::uint32_t most) const;
  // Seconds, unless it ends in ms, s or min.
  [[nodiscard]] std::chrono::milliseconds duration() const;
  // "0.01" or "1%".
  [[nodiscard]] double probability() const;
  [[nodiscard]] IpAddress address() const;
  // Its place among `choices`, which are written as "one|two".
  [[nodiscard]] std::size_t choice(std::string_view choices) const;

  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy = {}) const;

  std::string name;
  std::string text;
};

struct Arguments {
  [[nodiscard]] const Argument& operator[](std::size_t place) const { return placed.at(place); }
  [[nodiscard]] bool has(std::size_t place) const noexcept { return place < placed.size(); }
  // Null if it was not given.
  [[nodiscard]] const Argument* option(std::string_view name) const {
    const auto found = options.find(name);
    return found != options.end() ? &found->second : nullptr;
  }
  [[nodiscard]] bool has(std::string_view name) const { return options.contains(name); }

  // Each leaves `value` alone if the option was not given, and says whether it was.
  template <std::unsigned_integral Number>
  bool read(std::string_view name, Number& value, std::uint64_t least = 0,
            std::uint64_t most = std::numeric_limits<Number>::max()) const {
    if (const Argument* given = option(name))
      value = static_cast<Number>(given->whole(least, most));
    return has(name);
  }
  bool read(std::string_view name, std::chrono::milliseconds& value) const {
    if (const Argument* given = option(name)) value = given->duration();
    return has(name);
  }
  bool read_bytes(std::string_view name, std::uint32_t& value, std::uint32_t least,
                  std::uint32_t most) const {
    if (const Argument* given = option(name)) value = given->bytes(least, most);
    return has(name);
  }

  std::vector<Argument> placed;
  std::map<std::string, Argument, std::less<>> options;
};

}  // namespace manaq::cli
