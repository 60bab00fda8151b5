#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/worker.hpp"
#include "nvmf/wire.hpp"

namespace manaq::nvmf::host {

// The place of a command in flight.
enum class Tag : std::uint16_t {};

// One connection to a controller: sends commands, and matches responses to them. Await `close`
// before it is destroyed.
class Queue : Immovable {
 public:
  static constexpr std::uint32_t kMaxDepth = 1023;
  using Listener = std::function<void(Tag, const Response&)>;

  // With one to spare, a command need not wait for the last response's receive to be posted.
  [[nodiscard]] static std::uint32_t receives_for(std::uint32_t depth) noexcept {
    return depth + 1;
  }

  // It holds `depth` commands, and notifies `changed` when it closes.
  Queue(Connection connection, std::uint32_t depth, std::uint32_t in_capsule_bytes,
        Condition& changed);

  // Gets the responses to `send`. Their tags are free again by then.
  void listen(Listener listener) { listener_ = std::move(listener); }
  [[nodiscard]] bool has_room() const noexcept { return !free_.empty() && is_open(); }
  [[nodiscard]] std::size_t in_flight() const noexcept { return entries_.size() - free_.size(); }
  [[nodiscard]] Tag next_tag() const noexcept { return free_.back(); }
  // Uses the next tag, and fills in the id and the SGL.
  void send(Command command, const Buffer& data);
  // The same, with data that never goes in the capsule.
  void send(Command command, RemoteMemory data, std::uint32_t bytes);
  // For one command at a time, beside those of `send`. Throws Error if the queue closes, which it
  // does after `limit`.
  Task<Response> ask(Command command, Buffer data, Duration limit);

  void abort(std::string why) noexcept;
  Task<> close();
  [[nodiscard]] bool is_open() const noexcept { return connection_.is_open(); }
  [[nodiscard]] Worker& worker() const { return connection_.worker(); }
  [[nodiscard]] bool out_of_order() const noexcept { return !connection_.data_in_order(); }
  [[nodiscard]] const std::string& why_closed() const noexcept {
    return why_aborted_.empty() ? connection_.why_closed() : why_aborted_;
  }

 private:
  // An id is a tag with a count of its uses above it, which shows up a repeated response.
  static constexpr std::uint16_t kTagsPerUse = kMaxDepth + 1;
  struct Entry {
    std::uint16_t id = 0;
    bool in_flight = false;
  };

  // Takes the next tag, and returns where the command is then stored.
  std::size_t store_command(Command command, const Sgl& sgl);
  void await_response(std::byte* place);
  void take_response(std::byte* place, const Result& got);

  Connection connection_;
  std::uint32_t in_capsule_bytes_;
  Condition& changed_;
  Buffer commands_;
  Buffer responses_;
  std::vector<Entry> entries_;
  std::vector<Tag> free_;
  Listener listener_;
  std::optional<Tag> asked_;
  std::optional<Response> answer_;
  std::string why_aborted_;
};

}  // namespace manaq::nvmf::host
