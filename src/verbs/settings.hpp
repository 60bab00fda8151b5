#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "manaq/config.hpp"

namespace manaq::verbs {

// What manaq-run has left in the environment; docs/verbs.md lists the variables.
struct Settings {
  // Takes an end of the local link, if the configuration leaves the addresses open. Throws Error.
  static Settings from_environment();

  Config config;
  std::string counters_file;
  // The rest only at an end of the local link.
  std::uint16_t lid = 0;  // 1 or 2, for programs that know no GIDs
  std::vector<IpAddress> other_end;
  Descriptor claim;
};

}  // namespace manaq::verbs
