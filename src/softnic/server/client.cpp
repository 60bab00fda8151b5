#include "softnic/server/client.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace manaq::softnic {
namespace {

using vfio_user::Command;
using vfio_user::DmaTransfer;

constexpr std::size_t kMaxBacklogBytes = 16U << 20;

}  // namespace

std::optional<vfio_user::Message> Client::next_command() {
  if (failure_) std::rethrow_exception(failure_);
  if (backlog_.empty()) return connection_.try_receive();
  vfio_user::Message command = std::move(backlog_.front());
  backlog_.pop_front();
  backlog_bytes_ -= command.header.bytes;
  return command;
}

vfio_user::Message Client::call(Command command, const vfio_user::Payload& payload) {
  const vfio_user::Header request{.id = next_id_++, .command = command};
  connection_.send(request, payload);
  for (const auto start = vfio_user::Connection::Clock::now();;) {
    vfio_user::Message message = connection_.receive(start);
    if (message.header.answers(request)) return message;
    backlog_bytes_ += message.header.bytes;
    if (backlog_bytes_ > kMaxBacklogBytes) {
      vfio_user::fail_protocol(
          fmt::format("it has sent {} bytes, but no answer to a DMA request", backlog_bytes_));
    }
    backlog_.push_back(std::move(message));
  }
}

// Calls `step` with the offset and the length of each message's part, while it returns true.
template <class Step>
bool Client::in_steps(std::size_t bytes, Step step) noexcept {
  if (failure_) return false;
  try {
    for (std::size_t done = 0; done < bytes; done += transfer_bytes_) {
      if (!step(done, std::min(bytes - done, transfer_bytes_))) return false;
    }
    return true;
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    return false;
  }
}

bool Client::read(std::uint64_t address, std::span<std::byte> to) noexcept {
  return in_steps(to.size(), [&](std::size_t done, std::size_t bytes) {
    const vfio_user::Message reply =
        call(Command::dma_read, {bytes_of(DmaTransfer{address + done, bytes})});
    if (reply.header.failed()) return false;
    std::ranges::copy(reply.part(sizeof(DmaTransfer), bytes), &to[done]);
    return true;
  });
}

// Writes are not posted: the completion that follows goes through shared memory, and would
// overtake them.
bool Client::write(std::uint64_t address, std::span<const std::byte> from) noexcept {
  return in_steps(from.size(), [&](std::size_t done, std::size_t bytes) {
    const DmaTransfer transfer{address + done, bytes};
    return !call(Command::dma_write, {bytes_of(transfer), from.subspan(done, bytes)})
                .header.failed();
  });
}

}  // namespace manaq::softnic
