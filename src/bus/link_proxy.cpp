#include "bus/link_proxy.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <tuple>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/service_thread.hpp"

namespace manaq::bus {

using link_messages::Answer;
using link_messages::Question;

LinkProxy::LinkProxy(std::vector<Descriptor> sockets, std::chrono::milliseconds timeout)
    : timeout_(timeout) {
  sockets.resize(2);
  questions_ = std::move(sockets[0]);
  departures_ = std::move(sockets[1]);
  link_messages::Facts facts;
  if (!departures_ || !receive(writable_bytes_of(facts)) || facts.address_count == 0 ||
      facts.address_count > facts.addresses.size()) {
    throw Error(std::errc::protocol_error,
                {.action = "use the served adapter's UDP link",
                 .cause = "the server has not named its host's addresses",
                 .remedy = "run the same version of manaq in both processes"});
  }
  addresses_.assign(facts.addresses.begin(), facts.addresses.begin() + facts.address_count);
  own_number_ = static_cast<std::uint8_t>(facts.own_number);
  if (facts.network_namespace == link_messages::network_namespace()) interface_ = facts.interface;
}

bool LinkProxy::receive(std::span<std::byte> message) const noexcept {
  using Clock = std::chrono::steady_clock;
  std::array<pollfd, 1> readable{{{questions_.get(), POLLIN, 0}}};
  for (const auto start = Clock::now(); Clock::now() - start < timeout_;) {
    if (wait_for_any(readable, timeout_ / 8)) break;  // a signal ends one wait, too
  }
  return recv(questions_.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_TRUNC) ==
         std::ssize(message);
}

Answer LinkProxy::ask(Question::Kind kind, Port port, const IpAddress& like) const noexcept {
  const Question question{kind, port.for_datagrams, port.number, like};
  const std::scoped_lock lock(asking_);
  if (Answer answer; send(questions_.get(), &question, sizeof question,
                          MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof question &&
                     receive(writable_bytes_of(answer)))
    return answer;
  shutdown(questions_.get(), SHUT_RDWR);  // a late answer would be taken for the next one
  return {.error = ENODEV};
}

LocalLink::PeerId LinkProxy::peer_numbered(std::uint8_t number) const noexcept {
  return PeerId{ask(Question::Kind::peer_numbered, {false, number}).peer};
}

LocalLink::Lease LinkProxy::watch_departures(std::function<void()> tell) {
  return std::make_shared<ServiceThread>(
      "manaq-peers", [this, tell = std::move(tell)](const EventFd& stop) {
        std::array<pollfd, 2> watched{{{stop.get(), POLLIN, 0}, {departures_.get(), POLLIN, 0}}};
        for (std::byte sign{};; tell()) {
          wait_for_any(watched, std::chrono::nanoseconds::max());
          if (watched[0].revents != 0 || recv(departures_.get(), &sign, 1, MSG_DONTWAIT) == 0)
            return;
        }
      });
}

LocalLink::Lease LinkProxy::listen(Port port) {
  const int error = ask(Question::Kind::listen, port).error;
  if (error == EADDRINUSE) return nullptr;
  if (error == 0)
    return {this, [this, port](void*) { std::ignore = ask(Question::Kind::stop_listening, port); }};
  throw Error(std::errc{error},
              {.action = fmt::format("listen on port {}", port.number),
               .cause = error == ENODEV ? "the vfio-user server is gone, or does not answer"
                                        : "the vfio-user server refuses: " +
                                              std::generic_category().message(error),
               .remedy = "see the server's log"});
}

std::optional<IpAddress> LinkProxy::find_listener(Port port, const IpAddress& like) const noexcept {
  const Answer answer = ask(Question::Kind::find_listener, port, like);
  return answer.error == 0 ? std::optional(answer.address) : std::nullopt;
}

}  // namespace manaq::bus
