#include "manaq/adapter_server.hpp"

#include "base/log.hpp"
#include "runtime/config.hpp"
#include "runtime/eal.hpp"
#include "softnic/server/server.hpp"

namespace manaq {

AdapterServer::AdapterServer(const Config& config, const std::string& socket_path) {
  runtime::validate(config);
  log::set_level(config.log.level);
  runtime::start_eal(config.eal);
  server_ = std::make_unique<softnic::Server>(config, socket_path);
}

AdapterServer::~AdapterServer() = default;

void AdapterServer::run() { server_->run(); }

void AdapterServer::stop() noexcept { server_->stop(); }

}  // namespace manaq
