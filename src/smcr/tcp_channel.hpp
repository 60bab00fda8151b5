#pragma once

#include <memory>
#include <string>

#include "smcr/channel.hpp"
#include "smcr/node.hpp"
#include "smcr/socket.hpp"

namespace manaq::smcr {

// A stream that has fallen back: a task for each direction copies between a ring and the socket.
class TcpChannel final : public Channel {
 public:
  static std::shared_ptr<Channel> start(Node& node, Socket socket, const std::string& why);
  TcpChannel(Node& node, Socket socket, const std::string& why);

 private:
  void pump() override;
  static Task<> guard(std::shared_ptr<TcpChannel> self, Task<> direction);
  Task<> receive();
  Task<> send();

  Socket socket_;
  Condition changed_;
};

}  // namespace manaq::smcr
