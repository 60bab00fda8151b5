// What a caller asks for, and the commands that it is cut into.
#pragma once

#include <coroutine>
#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>

#include "nvmf/host/namespaces.hpp"
#include "nvmf/host/segments.hpp"

namespace manaq::nvmf::host {

struct Order {
  [[nodiscard]] bool has_data() const noexcept {
    return opcode == Opcode::read || opcode == Opcode::write;
  }
  [[nodiscard]] bool changes_blocks() const noexcept {
    return opcode != Opcode::read && opcode != Opcode::flush;
  }
  // For an Error.
  [[nodiscard]] std::string action() const;

  Opcode opcode = Opcode::flush;
  bool fua = false;
  std::uint32_t namespace_id = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// An order under way. It lives in its task's frame.
struct Request {
  const Order& order;
  Space& space;
  Cursor uncut = {};
  bool may_stage = false;
  std::span<const Cache> caches = {};  // that a flush must reach; with none, any will do
  std::uint64_t bytes_cut = 0;
  std::uint32_t parts = 1;  // those not done, and one more until all are cut
  std::exception_ptr failure = {};
  std::coroutine_handle<> task = {};
  Request* next = nullptr;
  bool is_cancelled = false;
};

// As much of a request as one command holds.
struct Part {
  Request* request = nullptr;
  std::uint64_t start = 0;
  Cursor data = {};
  std::uint32_t bytes = 0;
  std::uint32_t age = 0;  // in rounds of the session's timer
  Staging::Slot slot = {};
  bool is_staged = false;
  std::uint8_t setbacks = 0;
  std::uint8_t losses = 0;  // of the connection, while it was in flight
  std::optional<Cache> cache = {};
};

// A lost controller, which may still carry out what it was sent.
struct Fence {
  [[nodiscard]] bool stands() const noexcept { return until != Instant::min(); }
  // Whether a later controller of the same path carries out nothing before this one has ended.
  // manaq's target sees to that, and any other frees an id only then.
  [[nodiscard]] bool is_upheld_by(const ControllerInfo& later) const noexcept {
    return is_manaq ? later.cache_id.has_value() : later.id == controller_id;
  }

  std::size_t path = 0;
  std::uint16_t controller_id = 0;
  bool is_manaq = false;
  Instant until = Instant::min();  // by when it has ended in any case
};

// A part that not every path may take, or not yet.
struct HeldPart {
  Part part;
  Fence fence = {};
};

}  // namespace manaq::nvmf::host
