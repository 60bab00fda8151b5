#include "bus/vfio_user/client.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/unix_socket.hpp"

namespace manaq::bus::vfio_user {
namespace {

constexpr const char* kSameUser = "run this program and the server as the same user";

Error::Text explain(int number, const std::string& path) {
  const std::string start = fmt::format("start a server with `manaq-softnic --socket {}`", path);
  struct stat file{};
  if (stat(path.c_str(), &file) == 0 && !S_ISSOCK(file.st_mode)) {
    return {{}, "it is not a socket", "give the path that the server has for --socket"};
  }
  switch (number) {
    case ENOENT: return {{}, "there is no such socket", start};
    case ECONNREFUSED: return {{}, "nobody listens on it", start};
    case EACCES: return {{}, "this user has no permission", kSameUser};
    case ENODEV:
      return {{}, "the host has removed the function", "open it again once it has been added"};
    case EBUSY:
      return {{}, "another client has the adapter", "end that client, or start another server"};
    default: return {{}, std::generic_category().message(number), "see that it serves vfio-user"};
  }
}

[[noreturn]] void fail_to_open(const std::string& path, std::errc code, Error::Text text) {
  text.action = fmt::format("open the device at {}", path);
  throw Error(code, text);
}

// Returns the server's refusal, or 0.
int greet(Connection& connection, Message& reply) {
  const Header request{.command = Command::version};
  const Version ours{
      .max_descriptors = kMaxDescriptors, .max_data_bytes = kMaxDataBytes, .host_link = true};
  connection.send(request, {ours.encode()});
  reply = connection.receive();
  if (!reply.header.answers(request)) fail_protocol("its first message is not its version");
  if (reply.header.failed()) {
    const auto number = static_cast<int>(reply.header.error);
    return number == EBUSY || number == ENODEV ? number : EPROTONOSUPPORT;
  }
  return Version::decode(reply.payload).major == ours.major ? 0 : EPROTONOSUPPORT;
}

Connection connect(const std::string& path, std::chrono::milliseconds timeout, Message& greeting) {
  Connection connection(unix_socket(SOCK_STREAM), timeout);
  int refusal = connect_to(connection.socket(), path);
  // The server gets to read and write our memory.
  if (refusal == 0 && peer_of(connection.socket()).uid != geteuid()) refusal = EACCES;
  try {
    if (refusal == 0) refusal = greet(connection, greeting);
  } catch (const Error& error) {
    fail_to_open(path, error.code(),
                 {{}, error.what(), "see that it is a vfio-user server, and is not stopped"});
  }
  if (refusal != 0) fail_to_open(path, std::errc{refusal}, explain(refusal, path));
  return connection;
}

}  // namespace

Client::Client(const std::string& path, std::chrono::milliseconds timeout, PrivateMemory& memory,
               OnLoss on_loss)
    : timeout_(timeout),
      memory_(memory),
      on_loss_(std::move(on_loss)),
      connection_(connect(path, timeout, greeting_)),
      thread_("manaq-vfio-user", [this](const EventFd& stop) { run(stop); }) {}

Message Client::call(const char* action, Command command, const Payload& payload) {
  std::optional<Message> reply = exchange(command, payload);
  if (!reply) {
    throw Error(std::errc::no_such_device,
                {.action = action,
                 .cause = "the vfio-user server is gone, or does not answer",
                 .remedy = "start it again, and open the device again"});
  }
  if (reply->header.failed()) {
    const std::string reason =
        std::generic_category().message(static_cast<int>(reply->header.error));
    throw Error(std::errc::io_error, {.action = action,
                                      .cause = "the vfio-user server refuses: " + reason,
                                      .remedy = "see the server's log"});
  }
  return std::move(*reply);
}

// Gives nothing if the link is lost meanwhile.
std::optional<Message> Client::exchange(Command command, const Payload& payload) {
  const std::scoped_lock one_call(calling_);
  const Header request{.id = next_id_++, .command = command};
  {
    const std::scoped_lock lock(mutex_);
    awaited_ = request;
  }
  send(request, payload);
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, timeout_, [this] { return reply_ || lost_; })) {
    lock.unlock();
    give_up(fmt::format("the vfio-user server has not answered for {} ms", timeout_.count()));
    return std::nullopt;
  }
  return std::exchange(reply_, std::nullopt);
}

void Client::send(const Header& header, const Payload& payload) noexcept {
  const std::scoped_lock lock(sending_);
  try {
    if (!lost_) connection_.send(header, payload);
  } catch (const std::exception& failure) {
    give_up(failure.what());
  }
}

void Client::give_up(std::string_view reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (lost_) return;
  end(connection_.peer_has_closed());
  log::warning("{}", reason);
}

void Client::close() noexcept {
  const std::scoped_lock lock(mutex_);
  if (!lost_) end(true);
}

// The caller holds `mutex_`.
void Client::end(bool server_has_stopped) noexcept {
  shutdown(connection_.socket().get(), SHUT_RDWR);  // ends every wait for the socket
  memory_.clear();
  on_loss_(server_has_stopped);
  lost_ = true;
  changed_.notify_all();
}

void Client::run(const EventFd& stop) noexcept {
  std::array<pollfd, 2> watched{{{connection_.socket().get(), POLLIN, 0}, {stop.get(), POLLIN, 0}}};
  try {
    while (poll(watched.data(), watched.size(), -1) < 0 || watched[1].revents == 0) {
      std::optional<Message> message = connection_.try_receive();
      if (!message) continue;
      message->header.is_command() ? serve(*message) : take_reply(std::move(*message));
    }
  } catch (const std::exception& failure) {
    give_up(failure.what());
  }
}

void Client::take_reply(Message reply) {
  const std::scoped_lock lock(mutex_);
  if (lost_) return;
  if (!awaited_ || !reply.header.answers(*awaited_)) {
    fail_protocol("it has sent a reply that nobody asked for");
  }
  awaited_.reset();
  reply_ = std::move(reply);
  changed_.notify_all();
}

void Client::serve(const Message& request) {
  const Command command = request.header.command;
  if (command != Command::dma_read && command != Command::dma_write) {
    fail_protocol(fmt::format("it has sent command {}, which is not a server's", raw(command)));
  }
  const auto transfer = request.body<DmaTransfer>();
  if (transfer.bytes > kMaxDataBytes) {
    fail_protocol(fmt::format("it wants {} bytes of DMA in one message", transfer.bytes));
  }
  std::vector<std::byte> data(command == Command::dma_read ? transfer.bytes : 0);
  const bool done =
      command == Command::dma_read
          ? memory_.read(transfer.address, data)
          : memory_.write(transfer.address, request.part(sizeof transfer, transfer.bytes));

  const std::scoped_lock lock(sending_);
  if (!done) return connection_.refuse(request.header, std::errc::bad_address);
  connection_.reply(request.header, {bytes_of(transfer), data});
}

}  // namespace manaq::bus::vfio_user
