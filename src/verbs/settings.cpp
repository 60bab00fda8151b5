#include "verbs/settings.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdlib>
#include <sstream>

#include "base/fail.hpp"

namespace manaq::verbs {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> lines_of(const char* name) {
  std::istringstream text(variable(name));
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) {
    if (!line.empty()) lines.push_back(line);
  }
  return lines;
}

std::vector<IpAddress> addresses_of_end(unsigned end) {
  return {IpAddress::parse(fmt::format("192.0.2.{}", end + 1)),
          IpAddress::parse(fmt::format("2001:db8::{}", end + 1))};
}

// An abstract socket's name: the kernel frees it however the process ends.
Descriptor claim_end(const std::string& link, unsigned end) {
  Descriptor claim(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(&name.sun_path[1], "manaq-end-{}-of-{:x}", end, std::hash<std::string>{}(link));
  if (claim && bind(claim.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0)
    return claim;
  if (errno != EADDRINUSE) fail_with_errno("take an end of the link " + link);
  return {};
}

void take_an_end(Settings& settings, const std::string& wanted) {
  const std::string& link = settings.config.port.socket;
  for (const unsigned end : {0U, 1U}) {
    if (!wanted.empty() && wanted != std::to_string(end)) continue;
    settings.claim = claim_end(link, end);
    if (!settings.claim) continue;
    settings.config.device.addresses = addresses_of_end(end);
    settings.other_end = addresses_of_end(1 - end);
    return;
  }
  throw Error(std::errc::device_or_resource_busy,
              {.action = "take an end of the link " + link,
               .cause = wanted.empty() ? "other processes have both"
                                       : fmt::format("another process has end {}", wanted),
               .remedy = "a link joins two processes; give each pair its own, with "
                         "`manaq-run --set port.socket=NAME`"});
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  Config& config = settings.config;
  for (const std::string& path : lines_of("MANAQ_CONFIG")) config.load(path);
  for (const std::string& line : lines_of("MANAQ_SET")) {
    const std::size_t equals = line.find('=');
    if (equals == std::string::npos)
      fail_invalid({.action = "read MANAQ_SET", .cause = line + " is not KEY=VALUE"});
    config.set(line.substr(0, equals), line.substr(equals + 1));
  }
  settings.counters_file = variable("MANAQ_COUNTERS");

  const std::string end = variable("MANAQ_PAIR_END");
  if (!end.empty() && end != "0" && end != "1")
    fail_invalid({.action = "read MANAQ_PAIR_END", .cause = end + " is neither 0 nor 1"});
  const bool left_open = config.device.name == "soft" && config.port.kind == PortKind::memif &&
                         config.device.addresses == DeviceConfig{}.addresses;
  if (left_open || !end.empty()) take_an_end(settings, end);
  return settings;
}

}  // namespace manaq::verbs
