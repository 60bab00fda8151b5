#include "nvmf/words.hpp"

#include <fmt/core.h>

#include <array>
#include <optional>

#include "common/values.hpp"
#include "manaq/options.hpp"

namespace manaq::storage {
namespace {

constexpr std::array<std::string_view, 6> kPrefixes = {"", "K", "M", "G", "T", "P"};

}  // namespace

std::uint64_t read_size(std::string_view text) {
  if (const std::optional<std::uint64_t> bytes = parse_size(text)) return *bytes;
  throw app::BadValue("it is not a size such as 4096, 64MiB or 2T");
}

std::uint64_t read_capacity(std::string_view text) {
  const std::uint64_t bytes = read_size(text);
  if (bytes == 0) throw app::BadValue("it is no bytes at all");
  return bytes;
}

std::string size_text(std::uint64_t bytes) {
  std::size_t power = 0;
  while (power + 1 < kPrefixes.size() && bytes >> 10 * (power + 1) != 0) ++power;
  if (power == 0) return fmt::format("{} bytes", bytes);
  return fmt::format("{:.4g} {}iB",
                     static_cast<double>(bytes) / static_cast<double>(1ULL << 10 * power),
                     kPrefixes[power]);
}

Want read_want(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWants = {"no", "preferred", "required"};
  return static_cast<Want>(app::read_choice(text, kWants));
}

}  // namespace manaq::storage
