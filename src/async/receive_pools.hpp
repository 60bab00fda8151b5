#pragma once

#include <array>
#include <memory>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/message.hpp"
#include "manaq/task.hpp"
#include "manaq/waiting.hpp"

namespace manaq::async {

class ReceivePool;

// A worker's shared pools. Each lasts as long as a connection has it.
class ReceivePools : Immovable {
 public:
  explicit ReceivePools(Reactor& reactor) noexcept;

  // A new one, unless it is to be shared and is there. Throws Error.
  Task<std::shared_ptr<ReceivePool>> open(InboxOptions options);

  // Where receives are put together for the driver. Each request names its SGE.
  struct {
    std::array<ibv_sge, 64> sges{};
    std::array<RecvRequest, 64> requests;
  } batch;

 private:
  Reactor& reactor_;
  std::vector<std::weak_ptr<ReceivePool>> shared_;
  bool is_opening_ = false;
  Condition opened_;
};

}  // namespace manaq::async
