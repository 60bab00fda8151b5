#include "fuzz/leaks.hpp"

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace manaq::fuzz {

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

std::ptrdiff_t shared_mappings() {
  std::ifstream mappings("/proc/self/maps");
  std::ptrdiff_t count = 0;
  for (std::string line; std::getline(mappings, line);)
    count += line.find("/memfd:") != std::string::npos ? 1 : 0;
  return count;
}

}  // namespace manaq::fuzz
