#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "capi/calls.hpp"
#include "capi/handles.hpp"
#include "manaq/options.hpp"
#include "manaq/shared_port.hpp"

struct manaq_shared_port {
  manaq::SharedPort port;
};

using manaq::capi::attempt;
using manaq::capi::Call;
using manaq::capi::create;

int manaq_config_create(manaq_config** config) {
  return create("create a configuration", config, [](const Call&) { return manaq_config{}; });
}

void manaq_config_destroy(manaq_config* config) { manaq::capi::destroy(config); }

int manaq_config_set(manaq_config* config, const char* key, const char* value) {
  return attempt("change a setting", [&](const Call& call) {
    call.given(config, "config").config.set(call.text(key, "key"), call.text(value, "value"));
  });
}

int manaq_config_load(manaq_config* config, const char* path) {
  return attempt("read a configuration file", [&](const Call& call) {
    call.given(config, "config").config.load(call.text(path, "path"));
  });
}

int manaq_config_load_environment(manaq_config* config) {
  return attempt("read the environment",
                 [&](const Call& call) { call.given(config, "config").config.load_environment(); });
}

int manaq_config_take_options(manaq_config* config, int* argc, char** argv) {
  return attempt("read the command line", [&](const Call& call) {
    manaq::Config changed = call.given(config, "config").config;
    if (call.given(argc, "argc") < 0) call.refuse("`argc` is negative");
    const std::span all(&call.given(argv, "argv"), *argc);
    const std::span given = all.subspan(std::min(*argc, 1));
    std::vector<std::string> left;
    for (const char* word : given) left.emplace_back(call.text(word, "argv[i]"));
    manaq::take_options(left, changed);
    config->config = std::move(changed);

    // The words that are left keep their order, and equal words can stand for each other.
    std::size_t kept = 0;
    for (char* word : given) {
      if (kept < left.size() && left[kept] == word) given[kept++] = word;
    }
    if (kept == given.size()) return;
    given[kept] = nullptr;
    *argc = static_cast<int>(kept) + 1;
  });
}

int manaq_shared_port_create(uint16_t port, uint16_t transmit_queue, manaq_config* config,
                             manaq_shared_port** shared) {
  return create("share a port", shared, [&](const Call& call) {
    return manaq_shared_port{{port, transmit_queue, call.given(config, "config").config}};
  });
}

void manaq_shared_port_destroy(manaq_shared_port* shared) { manaq::capi::destroy(shared); }

size_t manaq_shared_port_take(const manaq_shared_port* shared, rte_mbuf** burst, size_t count) {
  return shared->port.take({burst, count});
}
