#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "perf/options.hpp"
#include "perf/socket.hpp"

namespace manaq::perf {

struct Role {
  bool leads = false;  // makes the requests, and times them
  bool prints = false;
  std::string link;  // the local link of two embedded adapters, unless one is configured
  std::optional<std::uint32_t> cpu = {};  // to run on, whatever the EAL's arguments say
};

// One end's whole run, every size. If it fails, it tells the peer why and throws.
void run_session(const Options& options, Socket socket, const Role& role);

}  // namespace manaq::perf
