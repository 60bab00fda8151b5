#include "bus/vfio/system.hpp"

#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "manaq/error.hpp"

namespace manaq::bus::vfio {

std::optional<std::string> first_line(const std::filesystem::path& file) {
  std::ifstream in(file);
  std::string line;
  if (!std::getline(in, line)) return std::nullopt;
  return line;
}

std::uint64_t status_field(const std::filesystem::path& file, std::string_view key, int base) {
  const std::string label = std::string(key) + ':';
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(label)) return std::strtoull(&line[label.size()], nullptr, base);
  }
  return 0;
}

void fail_in_kernel(const std::string& action, const std::string& remedy) {
  const int number = errno;
  throw Error(number == EINVAL ? std::errc::io_error : std::errc{number},
              {.action = action,
               .cause = std::generic_category().message(number),
               .remedy = remedy.empty() ? "see what `dmesg` says" : remedy});
}

}  // namespace manaq::bus::vfio
