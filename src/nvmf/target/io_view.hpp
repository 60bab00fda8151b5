#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "nvmf/target/subsystem.hpp"
#include "nvmf/target/write_order.hpp"

namespace manaq::nvmf::target {

// What an I/O queue knows of its controller. Each has a copy, on its own worker.
struct IoView {
  using Flags = std::array<std::atomic<bool>, kMaxNamespaceId + 1>;

  [[nodiscard]] const Namespace* find(std::uint32_t id) const noexcept {
    const Namespace* volume = subsystem->find(id);
    return volume != nullptr && !(*withheld)[id].load(std::memory_order_relaxed) ? volume : nullptr;
  }

  std::shared_ptr<const Subsystem> subsystem;
  // By id: it has lost its disk, and the host has not identified it since. So a host that has
  // missed the change never writes to the disk that has the id now.
  std::shared_ptr<Flags> withheld;
  // Null until the host has a second controller of the subsystem.
  std::shared_ptr<WriteOrder> write_order;
  std::uint16_t controller_id = 0;
  // I/O waits, since an earlier controller may still write.
  bool fenced = true;
};

// Whether a queue that gets a new view waits for the commands that it began under the old one.
enum class Drain : std::uint8_t { no, yes };

}  // namespace manaq::nvmf::target
