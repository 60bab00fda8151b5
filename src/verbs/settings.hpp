#pragma once

#include <string>

#include "manaq/config.hpp"

namespace manaq::verbs {

// What manaq-run has left in the environment; docs/verbs.md lists the variables.
struct Settings {
  // Throws Error.
  static Settings from_environment();

  Config config;
  std::string counters_file;
  bool has_pair_end = false;  // so it must not wait for its addresses
};

}  // namespace manaq::verbs
