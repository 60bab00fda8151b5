#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "config/value.hpp"
#include "manaq/address.hpp"
#include "manaq/config.hpp"

// The forms that a setting can take. Each has `read`, which throws ValueError for a value that is
// not of the form or not in its range, and the inverse, `write`, which checks nothing.
namespace manaq::settings::form {

struct Integer {
  [[nodiscard]] std::uint64_t read(const Value& value) const;
  [[nodiscard]] static Value write(std::uint64_t number);

  std::uint64_t min;
  std::uint64_t max;
};

struct PowerOfTwo : Integer {
  [[nodiscard]] std::uint64_t read(const Value& value) const;
};

// Bytes, with or without a unit: "64KiB", "4k".
struct Size : Integer {
  [[nodiscard]] std::uint64_t read(const Value& value) const;
  [[nodiscard]] static Value write(std::uint64_t bytes);
};

struct Probability {
  [[nodiscard]] static double read(const Value& value);
  [[nodiscard]] static Value write(double probability);
};

struct Duration {
  [[nodiscard]] std::chrono::milliseconds read(const Value& value) const;
  [[nodiscard]] static Value write(std::chrono::milliseconds duration);

  std::chrono::milliseconds min;
  std::chrono::milliseconds max;
};

struct Text {
  [[nodiscard]] static std::string read(const Value& value);
  [[nodiscard]] static Value write(const std::string& text);
};

struct Name : Text {
  [[nodiscard]] static std::string read(const Value& value);
};

// A kind of device, in any letter case, and what that kind needs after a colon.
struct DeviceName : Text {
  [[nodiscard]] static std::string read(const Value& value);
};

// One part of a path, or "off", which stands for the empty text.
struct FilePrefix {
  [[nodiscard]] static std::string read(const Value& value);
  [[nodiscard]] static Value write(const std::string& prefix);
};

struct Words {
  [[nodiscard]] static std::vector<std::string> read(const Value& value);
  [[nodiscard]] static Value write(const std::vector<std::string>& words);
};

struct Mac {
  [[nodiscard]] static MacAddress read(const Value& value);
  [[nodiscard]] static Value write(const MacAddress& mac);
};

struct Ip {
  [[nodiscard]] static IpAddress read(const Value& value);
};

// Each of them once.
struct IpList {
  [[nodiscard]] std::vector<IpAddress> read(const Value& value) const;
  [[nodiscard]] static Value write(const std::vector<IpAddress>& addresses);

  std::size_t min_count = 1;
  std::size_t max_count;
};

// "auto" stands for the empty list.
struct IpListOrAuto {
  [[nodiscard]] std::vector<IpAddress> read(const Value& value) const;
  [[nodiscard]] static Value write(const std::vector<IpAddress>& addresses);

  IpList list;
};

// The key is a prefix, and the value a gateway or "on-link".
struct RouteEntry {
  [[nodiscard]] static Route read(std::string_view key, const Value& value);
  [[nodiscard]] static std::string key(const Route& route);
  [[nodiscard]] static Value write(const Route& route);
};

// An enumerator.
struct Choice {
  [[nodiscard]] std::size_t read(const Value& value) const;
  template <class Enum>
  [[nodiscard]] Value write(Enum chosen) const {
    return raw(chosen) < names.size() ? Text::write(names[raw(chosen)])
                                      : Integer::write(raw(chosen));
  }

  std::vector<std::string> names;  // In the order of the enumerators.
};

// "auto" stands for an empty std::optional.
template <class Form>
struct OrAuto {
  [[nodiscard]] auto read(const Value& value) const {
    return fold(value.text) == "auto" ? std::nullopt : std::optional(form.read(value));
  }
  template <class T>
  [[nodiscard]] Value write(const std::optional<T>& setting) const {
    return setting ? form.write(*setting) : Text::write("auto");
  }

  Form form;
};

}  // namespace manaq::settings::form
