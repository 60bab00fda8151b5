#include "softnic/link/shm/shm_link.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"
#include "base/unix_socket.hpp"
#include "softnic/link/port.hpp"
#include "wire/neighbour_target.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;
using shm::Connection;
using State = Connection::State;
using Answer = Names::Call::Answer;

// For the peers to answer, when the device opens: on a busy machine they may long wait for a CPU.
// One that is slower, or stopped, joins later.
constexpr auto kLongestJoin = 2s;
constexpr auto kLookForStoppedEvery = 50ms;
// After a shortage, or towards a process that takes no more messages or calls.
constexpr auto kRetryPeriod = 200ms;
// For connection managers to end their own connections to a killed process, and to say why.
constexpr auto kManagersTurn = 20ms;
constexpr unsigned kMessagesPerTurn = 64;
constexpr std::size_t kMostConnections = std::size_t{3} * kMostLocalProcesses;

// What an epoll event names. Each connection has two keys, for its socket and its process.
constexpr std::uint64_t kListener = 0;
constexpr std::uint64_t kHolder = 1;
constexpr std::uint64_t kRetry = 2;
constexpr std::uint64_t kFirstConnection = 4;

[[noreturn]] void refuse(const std::string& cause) {
  throw Error(std::errc::protocol_error, {.action = "follow it", .cause = cause});
}

SharedFile new_directory(const Names& names) {
  require_room("join the local link " + names.link(), {.file_bytes = ring::kMappedBytes});
  return SharedFile::create("manaq-directory", sizeof(Directory), SharedFile::Access::read);
}

}  // namespace

ShmLink::ShmLink(const Config& config, std::uint32_t mtu, Start start)
    : ShmLink(config, mtu, start, new_directory(*start.names)) {}

ShmLink::ShmLink(const Config& config, std::uint32_t mtu, Start& start, SharedFile shared)
    : Link(mtu, start.mac, std::move(shared.pages)),
      names_(std::move(start.names)),
      claim_(std::move(start.claim)),
      addressing_(start.addressing),
      registry_(*names_, directory(), claim_.addresses(),
                config.device.addresses.empty() || addressing_ == Addressing::hosts,
                start.interface),
      directory_file_(std::move(shared.file)),
      process_(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))),
      buffer_(std::max<std::size_t>(sizeof(shm::Hello), 1 + frame_bytes(mtu)) + 1) {
  std::random_device random;
  hello_ = {.wants_icrc = config.port.icrc == Icrc::always,
            .mac = mac(),
            .incarnation = std::uint64_t{random()} << 32 | random(),
            .mtu = mtu};
  if (addressing_ != Addressing::drivers) {
    hello_.address_count = static_cast<std::uint32_t>(claim_.addresses().size());
    std::ranges::copy(claim_.addresses(), hello_.addresses.begin());
  }
  killed_.reserve(kMostLocalProcesses);
  epoll_.add(retry_.get(), EPOLLIN, kRetry);
}

void ShmLink::send_bytes(Connection& other, std::span<const std::byte> message,
                         std::vector<int> files) {
  std::erase(files, -1);
  other.send(message, files);
  if (!other.unsent.empty()) retry_later();
}

void ShmLink::start(Port& port) {
  port_ = &port;
  join();
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  const auto is_awaited = [&](const auto& entry) {
    return entry.second.state != State::joined &&
           (Clock::now() - start < kLookForStoppedEvery || !entry.second.is_stopped());
  };
  for (; std::ranges::any_of(connections_, is_awaited) && Clock::now() - start < kLongestJoin;
       serve()) {
    std::array<pollfd, 1> events{{{epoll_.get(), POLLIN, 0}}};
    wait_for_any(events, kLookForStoppedEvery);
  }
}

bool ShmLink::serve() noexcept {
  std::array<epoll_event, 64> events{};
  called_ = false;
  for (const epoll_event& event : epoll_.ready(events)) {
    try {
      on_event(event.data.u64);
    } catch (const std::exception& error) {
      on_shortage(event.data.u64, error);
    }
  }
  return called_;
}

bus::Pages ShmLink::open_ring(PeerId peer, QueueIndex from, QueueIndex to) {
  SharedFile ring =
      SharedFile::create("manaq-ring", ring::kMappedBytes, SharedFile::Access::read_write);
  send(connection_to(peer)->second, shm::Ring{.from = from, .to = to}, {ring.file.get()});
  return std::move(ring.pages);
}

void ShmLink::expel(PeerId peer) noexcept {
  count_dropped(1);
  warn_of_peer("it has damaged a ring");
  end(connection_to(peer));
}

// A question for a neighbour wakes only those who may answer it. Other engines' frames come here
// only if they are for nobody.
bool ShmLink::send(QueueIndex from, std::span<const std::byte> frame) noexcept {
  if (from != 0) return false;
  const auto destination = load<MacAddress>(frame.data());
  const std::optional<IpAddress> sought = wire::neighbour_target(frame);
  bool sent = false;
  for (const auto& [key, other] : connections_) {
    if (other.peer == nullptr) continue;
    const bool may_answer =
        !sought || other.addresses.empty() || std::ranges::count(other.addresses, *sought) != 0;
    if (is_group(destination) ? may_answer : other.peer->mac == destination)
      sent |= other.send_frame(frame);
  }
  return sent || (is_group(destination) && is_up());
}

ShmLink::Connections::iterator ShmLink::connection_to(PeerId peer) noexcept {
  return std::ranges::find_if(connections_, [&](const auto& entry) {
    return entry.second.peer != nullptr && entry.second.peer->id == peer;
  });
}

void ShmLink::retry_later() noexcept {
  if (!std::exchange(will_retry_, true)) retry_.start(kRetryPeriod);
}

void ShmLink::warn_of_peer(std::string_view cause) noexcept {
  warnings_.write(fmt::format("a process is put off the local link {}: {}", names_->link(), cause));
}

// It may be called again, after it has thrown or has had to wait.
void ShmLink::join() {
  if (listener_ == nullptr && take_addresses()) listen();
  if (listener_ == nullptr) return;
  epoll_.add(listener_->socket().get(), EPOLLIN, kListener);
  for (auto number = to_call_.begin(); number != to_call_.end();)
    number = call(*number) ? to_call_.erase(number) : std::next(number);
  if (!to_call_.empty()) retry_later();
}

bool ShmLink::take_addresses() {
  epoll_.remove(holder_.get());
  holder_ = {};
  if (addressing_ == Addressing::drivers) claim_.keep_from_automatic(*names_);
  std::optional<AddressClaim::Conflict> conflict =
      addressing_ == Addressing::own ? claim_.take(*names_) : std::nullopt;
  if (conflict && !registry_.address_is_taken()) {
    const pid_t process = conflict->holder.process;
    log::warning(
        "{} has the address {} on the local link {}, so no process can reach this one until "
        "that ends; give each its own device.addresses, or \"auto\"",
        process != 0 ? fmt::format("process {}", process) : "another process",
        conflict->address.to_string(), names_->link());
  }
  registry_.set_address_is_taken(conflict.has_value());
  if (!conflict) return true;
  holder_ = std::move(conflict->holder.socket);
  holder_ ? epoll_.add(holder_.get(), EPOLLIN, kHolder) : retry_later();
  return false;
}

void ShmLink::listen() {
  for (number_ = 1; !(listener_ = names_->take(std::to_string(number_))); ++number_) {
    if (number_ < kMostLocalProcesses) continue;
    throw Error(std::errc::too_many_links,
                {.action = "join the local link " + names_->link(),
                 .cause = fmt::format("it has {} processes already", kMostLocalProcesses),
                 .remedy = "give some a link of their own, with port.socket"});
  }
  directory().number = number_;
  for (std::uint8_t other = 1; other <= kMostLocalProcesses; ++other) {
    if (other != number_) to_call_.insert(other);
  }
}

// False if it must be tried again.
bool ShmLink::call(std::uint8_t number) {
  for (auto& [key, other] : connections_) {
    if (other.number == number) return other.calls_again = true;
  }
  Names::Call made = names_->call(std::to_string(number));
  if (made.answer != Answer::connected) return made.answer == Answer::nobody;
  Connection& other = add(std::move(made.socket), State::calling);
  other.number = number;
  send(other, shm::Call{.number = number_, .incarnation = hello_.incarnation});
  return true;
}

Connection& ShmLink::add(ProcessSocket socket, State state) {
  const std::uint64_t key = kFirstConnection + (next_key_ += 2);
  epoll_.add(socket.get(), EPOLLIN, key);
  return connections_.emplace(key, Connection{std::move(socket), state}).first->second;
}

void ShmLink::take_call() {
  ProcessSocket caller = listener_->socket().accept();
  if (!caller || peer_of(caller.descriptor()).uid != geteuid()) return;
  if (connections_.size() >= kMostConnections) {
    const auto silent = std::ranges::find(connections_, State::accepted,
                                          [](const auto& entry) { return entry.second.state; });
    if (silent == connections_.end()) return;
    end(silent);
  }
  add(std::move(caller), State::accepted);
}

void ShmLink::on_event(std::uint64_t key) {
  if (key == kListener) return take_call();
  if (key == kHolder) return join();
  if (key == kRetry) return retry();
  const auto entry = connections_.find(round_down(key, 2));
  if (entry == connections_.end()) return;
  entry->second.has_ended |= key != entry->first;
  try {
    if (!read_messages(entry->second)) end(entry);
  } catch (const Error& error) {
    if (error.code() != std::errc::protocol_error) throw;
    warn_of_peer(error.what());
    end(entry);
  }
}

// What is readable would be met again at once, so it is left alone until the retry.
void ShmLink::on_shortage(std::uint64_t key, const std::exception& error) noexcept {
  warnings_.write(error.what());
  if (key == kListener) epoll_.remove(listener_->socket().get());
  if (const auto entry = connections_.find(round_down(key, 2)); entry != connections_.end()) {
    if (entry->second.has_ended) return end(entry);
    entry->second.is_suspended = true;
    epoll_.remove(entry->second.socket.get());
  }
  retry_later();
}

void ShmLink::retry() {
  retry_.clear();
  will_retry_ = false;
  for (const PeerId peer : killed_) port_->give_up_on(peer);
  killed_.clear();
  for (auto& [key, other] : connections_) {
    if (!other.flush()) retry_later();
    if (other.is_suspended) epoll_.add(other.socket.get(), EPOLLIN, key);
    other.is_suspended = false;
  }
  join();
}

// False once the connection is to end.
bool ShmLink::read_messages(Connection& other) {
  for (unsigned count = 0; count < kMessagesPerTurn; ++count) {
    std::optional<shm::Message> message = shm::peek(other.socket.get(), buffer_);
    if (!message) return !other.has_ended;
    if (message->bytes.empty() || !on_message(other, *message)) return false;
    shm::consume(other.socket.get());
  }
  return true;
}

// If it throws for a shortage, the message is met again.
bool ShmLink::on_message(Connection& other, shm::Message& message) {
  using enum shm::Type;
  other.has_said_farewell |= message.type() == farewell;
  called_ |= message.type() == wake;  // it may overtake a Hello that waits for room
  if (message.type() == farewell || message.type() == wake) return true;
  if (other.state == State::accepted && message.type() == call) return on_call(other, message);
  if (other.state == State::accepted || (other.state == State::joined) == (message.type() == hello))
    refuse(fmt::format("a message of type {} is out of turn", raw(message.type())));
  switch (message.type()) {
    case hello: on_hello(other, message); break;
    case ring: on_ring(other, message); break;
    case wake_socket: {
      const QueueIndex queue = message.as<shm::WakeSocket>(0).queue;
      if (!message.files.empty())
        port_->add_wake_socket(*other.peer, queue, std::move(message.files.front()));
      break;
    }
    case sockets:
      std::ignore = message.as<shm::Type>(1);
      on_sockets(std::move(message.files.front()));
      break;
    case frame: port_->deliver(message.bytes.subspan(1)); break;
    default: refuse(fmt::format("there is no message of type {}", raw(message.type())));
  }
  return true;
}

// If two call each other, the call of the higher number is kept.
bool ShmLink::on_call(Connection& other, const shm::Message& message) {
  if (message.bytes.size() > 1 && message.bytes[1] != std::byte{shm::kVersion})
    refuse("it runs another version of manaq");
  const auto caller = message.as<shm::Call>(0);
  for (auto& [key, earlier] : connections_) {
    if (earlier.incarnation == caller.incarnation) return false;
    if (earlier.state == State::calling && earlier.number == caller.number &&
        number_ > caller.number) {
      earlier.calls_again = true;  // it may have gone to one that had the name before
      return false;
    }
  }
  send(other, hello_, {directory_file_.get(), process_.get()});
  other.number = caller.number;
  other.incarnation = caller.incarnation;
  other.state = State::answered;
  return true;
}

void ShmLink::on_hello(Connection& other, shm::Message& message) {
  const auto hello = message.as<shm::Hello>(1);
  if (hello.address_count > hello.addresses.size()) refuse("it has too many addresses");
  other.directory = SharedFile::map(message.files[0], sizeof(Directory), SharedFile::Access::read);
  other.addresses.assign(hello.addresses.begin(), hello.addresses.begin() + hello.address_count);
  if (other.state == State::calling) send(other, hello_, {directory_file_.get(), process_.get()});
  other.state = State::answered;
  on_join(other);
  other.incarnation = hello.incarnation;
  other.socket.promise_farewell();
  other.peer = &port_->add_peer(std::make_unique<Peer>(
      hello.mac, *reinterpret_cast<const Directory*>(other.directory.bytes().data()),
      other.socket.get(), hello.wants_icrc != 0));
  other.state = State::joined;
  ++peers_;
  registry_.add(*other.peer, other.addresses);
  try {
    if (message.files.size() > 1) {
      epoll_.add(message.files[1].get(), EPOLLIN, connection_to(other.peer->id)->first + 1);
      other.process = std::move(message.files[1]);
    }
  } catch (const Error& error) {
    // It has joined, so its Hello must not be met again. Its socket will tell of its end.
    warnings_.write(error.what());
  }
  log::info("{} is on the local link {}", hello.mac.to_string(), names_->link());
  if (hello.mtu >= mtu()) return;
  warnings_.write(fmt::format(
      "a peer on the local link {} has an MTU of {}, and ours is {}: datagrams, and queue pairs "
      "that no connection manager connects, must keep to its adapter.mtu",
      names_->link(), hello.mtu, mtu()));
}

void ShmLink::on_ring(Connection& other, const shm::Message& message) {
  const auto ring = message.as<shm::Ring>(1);
  const int wake_socket = port_->add_ring_from(
      *other.peer, ring.from, ring.to,
      SharedFile::map(message.files[0], ring::kMappedBytes, SharedFile::Access::read_write));
  if (wake_socket < 0 || std::ranges::count(other.wake_sockets_given, ring.to) != 0) return;
  other.wake_sockets_given.push_back(ring.to);
  // It only spares the way through the adapter's thread, so it need not arrive.
  std::ignore = shm::send(other.socket.get(), bytes_of(shm::WakeSocket{.queue = ring.to}),
                          std::array{wake_socket});
}

void ShmLink::note_killed(PeerId peer) noexcept {
  if (killed_.size() == killed_.capacity()) return port_->give_up_on(peer);
  if (killed_.empty()) retry_.start(kManagersTurn);
  will_retry_ = true;
  killed_.push_back(peer);
}

void ShmLink::end(Connections::iterator entry) noexcept {
  Connection& other = entry->second;
  if (other.peer != nullptr) {
    const PeerId id = other.peer->id;
    log::info("{} has left the local link {}", other.peer->mac.to_string(), names_->link());
    port_->remove_peer(*std::exchange(other.peer, nullptr));
    --peers_;
    registry_.remove(id);
    if (!other.has_said_farewell) note_killed(id);
  }
  if (other.calls_again) {
    to_call_.insert(other.number);
    retry_.start(1ns);
  }
  epoll_.remove(other.socket.get());
  epoll_.remove(other.process.get());
  connections_.erase(entry);
}

std::unique_ptr<Link> open_shm_link(const Config& config, std::uint32_t mtu, bool driver_is_here) {
  auto names = std::make_unique<Names>(config.port);
  AddressClaim claim = config.device.addresses.empty()
                           ? AddressClaim::automatic(*names, config.device.reserved)
                           : AddressClaim(config.device.addresses);
  const MacAddress mac = config.adapter.mac.value_or(mac_for(claim.addresses().front()));
  return std::make_unique<ShmLink>(
      config, mtu,
      ShmLink::Start{std::move(names), std::move(claim),
                     driver_is_here ? ShmLink::Addressing::own : ShmLink::Addressing::drivers,
                     mac});
}

}  // namespace manaq::softnic
