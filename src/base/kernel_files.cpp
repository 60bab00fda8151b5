#include "base/kernel_files.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <system_error>

namespace manaq {

std::optional<std::string> first_line(const std::filesystem::path& file) {
  std::ifstream in(file);
  std::string line;
  if (!std::getline(in, line)) return std::nullopt;
  return line;
}

std::optional<std::uint64_t> number_in(const std::filesystem::path& file, std::uint64_t most) {
  const std::string line = first_line(file).value_or("");
  const char* end = line.data() + line.size();
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(line.data(), end, number);
  if (error != std::errc{} || rest != end || number > most) return std::nullopt;
  return number;
}

std::uint64_t status_field(const std::filesystem::path& file, std::string_view key, int base) {
  const std::string label = std::string(key) + ':';
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(label)) return std::strtoull(&line[label.size()], nullptr, base);
  }
  return 0;
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string link_target(const std::filesystem::path& link) {
  std::error_code missing;
  return std::filesystem::read_symlink(link, missing).filename();
}

}  // namespace manaq
