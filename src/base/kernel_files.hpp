// Reading /sys and /proc, where any file may be missing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace manaq {

[[nodiscard]] std::optional<std::string> first_line(const std::filesystem::path& file);

// None unless its first line is one, in decimal, that fits.
[[nodiscard]] std::optional<std::uint64_t> number_in(
    const std::filesystem::path& file,
    std::uint64_t most = std::numeric_limits<std::uint64_t>::max());

// The number after "KEY:" in a file like /proc/self/status, or 0.
[[nodiscard]] std::uint64_t status_field(const std::filesystem::path& file, std::string_view key,
                                         int base);

// Sorted.
[[nodiscard]] std::vector<std::string> names_in(const std::filesystem::path& folder);

// The last part of what a link names. Empty if there is no such link.
[[nodiscard]] std::string link_target(const std::filesystem::path& link);

}  // namespace manaq
