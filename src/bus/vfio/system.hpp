#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Reading the kernel's text files, and reporting its refusals.
namespace manaq::bus::vfio {

[[nodiscard]] std::optional<std::string> first_line(const std::filesystem::path& file);

// The number after "KEY:" in a file like /proc/self/status, or 0.
[[nodiscard]] std::uint64_t status_field(const std::filesystem::path& file, std::string_view key,
                                         int base);

// Throws the error that `errno` holds. The kernel's EINVAL is no mistake of the user's, so it does
// not become `invalid_argument`.
[[noreturn]] void fail_in_kernel(const std::string& action, const std::string& remedy = {});

}  // namespace manaq::bus::vfio
