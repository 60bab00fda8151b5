#include "verbs/settings.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "base/addresses.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/shortage.hpp"

namespace manaq::verbs {
namespace {

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// After a short write, the next one says why.
Descriptor file_with(std::string_view text, const std::string& action) {
  const FileSizeSignalDropped only_fails;
  Descriptor file(memfd_create("manaq-run.toml", MFD_CLOEXEC));
  if (!file) fail_with_errno(action);
  while (!text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written < 0) fail_with_errno(action);
    text.remove_prefix(written);
  }
  return file;
}

// Each variable is a configuration file of its own.
Config read_config() {
  Config config;
  std::string name = "MANAQ_RUN_CONFIG";
  if (variable(name.c_str()).empty()) config.load_environment();
  for (unsigned part = 1;; name = fmt::format("MANAQ_RUN_CONFIG_{}", ++part)) {
    const std::string text = variable(name.c_str());
    if (text.empty()) return config;
    const Descriptor file = file_with(text, "read " + name);
    config.load(fmt::format("/proc/self/fd/{}", file.get()));
  }
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  Config& config = settings.config = read_config();
  settings.counters_file = variable("MANAQ_RUN_COUNTERS");

  const std::string end = variable("MANAQ_RUN_PAIR_END");
  if (!end.empty() && end != "0" && end != "1")
    fail_invalid({.action = "read MANAQ_RUN_PAIR_END", .cause = end + " is neither 0 nor 1"});
  settings.has_pair_end = !end.empty();
  if (settings.has_pair_end) {
    config.device.addresses = local_addresses(end == "0" ? 1 : 2);
  } else if (config.device.name == "soft" && config.port.kind == PortKind::shm &&
             config.device.addresses == DeviceConfig{}.addresses) {
    config.device.addresses.clear();
  }
  return settings;
}

}  // namespace manaq::verbs
