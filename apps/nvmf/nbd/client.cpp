#include "nvmf/nbd/client.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

namespace manaq::nbd {
namespace {

// Or a client that says nothing would keep its place for ever.
constexpr Duration kTimeToNegotiate = std::chrono::seconds(60);

Errno errno_for(const Error& error) noexcept {
  switch (error.code()) {
    case std::errc::no_space_on_device: return Errno::nospc;
    case std::errc::read_only_file_system: return Errno::perm;
    default: return Errno::io;
  }
}

}  // namespace

Client::Client(std::shared_ptr<Disk> disk, app::Descriptor socket)
    : disk_(std::move(disk)), stream_(disk_->worker(), std::move(socket)) {}

Task<> Client::serve(std::shared_ptr<Client> self) {
  Stream& stream = self->stream_;
  try {
    Timer deadline(self->disk_->worker(), [&stream] { stream.close(); });
    deadline.start(kTimeToNegotiate);
    self->export_ = co_await negotiate(stream, *self->disk_);
    deadline.stop();
    co_await self->take_requests();
  } catch (const Stream::Ended&) {  // NOLINT(bugprone-empty-catch): it still gets its replies
  }
  while (self->busy_cost_ + stream.unsent_cost() != 0) co_await stream.changed().wait();
  stream.close();
  self->has_ended_ = true;
}

Task<> Client::take_requests() {
  for (std::array<std::byte, kRequestBytes> header{};;) {
    co_await stream_.receive(header);
    const Request request = Request::parse(header);
    if (request.magic != kRequestMagic) {
      disk_->log("dropping a client: it has sent something that is no request");
      co_return;
    }
    if (request.command == Command::disconnect) co_return;

    const bool writes = request.command == Command::write;
    const Errno objection = objection_to(request);
    const bool has_data = objection == Errno::none && (writes || request.command == Command::read);
    const std::size_t bytes = has_data ? request.length : 0;
    const std::size_t cost = std::clamp(bytes, Stream::kLeastCost, kPieceBytes);
    while (!has_room(cost)) co_await stream_.changed().wait();

    if (objection != Errno::none) {
      if (writes) co_await stream_.skip(request.length);
      stream_.reply(request.cookie, objection);
    } else if (bytes > kPieceBytes) {
      Task<> pieces = writes ? write_in_pieces(request) : read_in_pieces(request);
      co_await pieces;
    } else {
      Window window;
      if (bytes != 0) window = disk_->window(request.offset, bytes);
      if (writes) co_await stream_.receive(window.payload().view());
      busy_cost_ += cost;
      disk_->worker().spawn(answer(shared_from_this(), request, std::move(window), cost));
    }
  }
}

Errno Client::objection_to(const Request& request) const noexcept {
  const std::uint16_t known = request.command == Command::write_zeroes ? kFua | kNoHole : kFua;
  if ((request.flags & ~known) != 0) return Errno::inval;
  const bool fits =
      request.offset <= export_.size && request.length <= export_.size - request.offset;
  switch (request.command) {
    case Command::disconnect:
    case Command::flush: return Errno::none;
    case Command::read: return fits ? Errno::none : Errno::inval;
    case Command::write:
    case Command::write_zeroes:
    case Command::trim:
      if (export_.is_read_only) return Errno::perm;
      if (fits) return Errno::none;
      return request.command == Command::trim ? Errno::inval : Errno::nospc;
  }
  return Errno::inval;
}

Task<> Client::answer(std::shared_ptr<Client> self, Request request, Window window,
                      std::size_t cost) {
  const Errno error = co_await self->perform(request, window);
  const bool has_data = request.command == Command::read && error == Errno::none;
  self->stream_.reply(request.cookie, error, has_data ? window.payload() : Bytes());
  self->busy_cost_ -= cost;
  if (!self->stream_.can_send() || self->busy_cost_ == 0) self->stream_.changed().notify_all();
}

Task<Errno> Client::perform(const Request& request, const Window& window) {
  const bool fua = (request.flags & kFua) != 0;
  const auto work = [&] {
    switch (request.command) {
      case Command::read: return disk_->read(window);
      case Command::write: return disk_->write(window, fua);
      case Command::trim: return disk_->trim(request.offset, request.length, fua);
      case Command::write_zeroes: return disk_->write_zeroes(request.offset, request.length, fua);
      default: return disk_->flush();
    }
  };
  try {
    if (request.length != 0 || request.command == Command::flush) co_await work();
  } catch (const Error& error) {
    disk_->log(error.what());
    co_return errno_for(error);
  }
  co_return Errno::none;
}

// Its reply is one run of bytes, so no other may be under way. Once that has begun, the only way to
// report an error is to hang up.
Task<> Client::read_in_pieces(const Request& request) {
  while (busy_cost_ != 0) co_await stream_.changed().wait();
  for (std::size_t done = 0; done < request.length && stream_.can_send(); done += kPieceBytes) {
    while (!has_room(kPieceBytes)) co_await stream_.changed().wait();
    const Window piece =
        disk_->window(request.offset + done, std::min(kPieceBytes, request.length - done));
    const Errno error = co_await perform(request, piece);
    if (error != Errno::none) {
      if (done != 0) throw Stream::Ended();
      stream_.reply(request.cookie, error);
      co_return;
    }
    done == 0 ? stream_.reply(request.cookie, error, piece.payload())
              : stream_.send(piece.payload());
  }
}

Task<> Client::write_in_pieces(const Request& request) {
  Errno error = Errno::none;
  for (std::size_t done = 0; done < request.length; done += kPieceBytes) {
    const Window piece =
        disk_->window(request.offset + done, std::min(kPieceBytes, request.length - done));
    co_await stream_.receive(piece.payload().view());
    if (error == Errno::none) error = co_await perform(request, piece);
  }
  stream_.reply(request.cookie, error);
}

}  // namespace manaq::nbd
