#include "nvmf/host/queue.hpp"

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <utility>

namespace manaq::nvmf::host {

Queue::Queue(Connection connection, std::uint32_t depth, std::uint32_t in_capsule_bytes,
             Condition& changed)
    : connection_(std::move(connection)),
      in_capsule_bytes_(in_capsule_bytes),
      changed_(changed),
      commands_(connection_.worker().buffer(depth * sizeof(Command))),
      responses_(connection_.worker().buffer(receives_for(depth) * sizeof(Response))),
      entries_(depth) {
  for (auto index = static_cast<std::uint16_t>(depth); index-- != 0;) {
    entries_[index].id = index;
    free_.push_back(Tag{index});
  }
  for (std::size_t at = 0; at < responses_.size() && is_open(); at += sizeof(Response))
    await_response(&responses_.bytes()[at]);
}

void Queue::await_response(std::byte* place) {
  const ibv_sge room{address_of(place), sizeof(Response), responses_.sge().lkey};
  connection_.receive(room).then([this, place](const Result& got) { take_response(place, got); });
}

void Queue::take_response(std::byte* place, const Result& got) {
  if (!got || !is_open()) return changed_.notify_all();
  if (got.bytes != sizeof(Response) || got.written)
    return abort("the target has sent a response of the wrong length");
  const auto response = load<Response>(place);
  const auto index = static_cast<std::uint16_t>(response.command_id % kTagsPerUse);
  if (index >= entries_.size() || !entries_[index].in_flight ||
      entries_[index].id != response.command_id)
    return abort("the target has answered a command that is not in flight");
  entries_[index].in_flight = false;
  free_.push_back(Tag{index});
  if (asked_ == Tag{index}) [[unlikely]] {
    asked_.reset();
    answer_ = response;
    changed_.notify_all();
  } else {
    listener_(Tag{index}, response);
  }
  await_response(place);
}

// A command's bytes are reused once it is answered. If its SEND then goes out again, because the
// acknowledgement was lost, the target's adapter knows it for a duplicate and reads none of it.
std::size_t Queue::store_command(Command command, const Sgl& sgl) {
  const std::uint16_t index = raw(free_.back());
  free_.pop_back();
  Entry& entry = entries_[index];
  entry = {.id = static_cast<std::uint16_t>(entry.id + kTagsPerUse), .in_flight = true};
  command.id = entry.id;
  command.sgl = sgl;
  store(&commands_.bytes()[index * sizeof command], command);
  return index * sizeof command;
}

void Queue::send(Command command, const Buffer& data) {
  const auto bytes = static_cast<std::uint32_t>(data.size());
  if (!command.has_data_for_controller() || bytes == 0 || bytes > in_capsule_bytes_)
    return send(command, data.remote(), bytes);
  const std::size_t at = store_command(command, Sgl::in_capsule(bytes));
  const std::array capsule{commands_.part(at, sizeof command), data};
  connection_.send(std::span<const Buffer>(capsule)).detach();
}

void Queue::send(Command command, RemoteMemory data, std::uint32_t bytes) {
  const std::byte* place = &commands_.bytes()[store_command(command, Sgl::keyed(data, bytes))];
  connection_.send(ibv_sge{address_of(place), sizeof command, commands_.sge().lkey}).detach();
}

Task<Response> Queue::ask(Command command, Buffer data, Duration limit) {
  Worker& worker = connection_.worker();
  const Instant deadline = worker.now() + limit;
  answer_.reset();
  if (has_room()) {
    asked_ = next_tag();
    send(command, data);
  }
  while (!answer_ && is_open() && worker.now() < deadline) co_await changed_.wait(deadline);
  if (answer_) co_return *answer_;
  const bool timed_out = is_open();
  abort(fmt::format("the target has not answered for {:g} s",
                    std::chrono::duration<double>(limit).count()));
  throw Error(timed_out ? std::errc::timed_out : std::errc::connection_reset,
              {.action = "talk to " + connection_.peer().to_string(), .cause = why_closed()});
}

void Queue::abort(std::string why) noexcept {
  if (is_open()) why_aborted_ = std::move(why);
  connection_.close();
  changed_.notify_all();
}

Task<> Queue::close() {
  connection_.close();
  return connection_.closed();
}

}  // namespace manaq::nvmf::host
