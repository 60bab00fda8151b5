#include "softnic/server/link_service.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/log.hpp"
#include "softnic/link/socket_pair.hpp"

namespace manaq::softnic {
namespace {

using bus::link_messages::Answer;
using bus::link_messages::Question;

// Each port may have a listener for each address, and one for all.
constexpr std::size_t kMostListenersOfAPort = 17;

template <class Message>
bool say(const Descriptor& socket, const Message& message) noexcept {
  return send(socket.get(), &message, sizeof message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

}  // namespace

LinkService::LinkService(bus::LocalLink& link)
    : link_(link),
      questions_(socket_pair(SOCK_SEQPACKET)),
      departures_(socket_pair()),
      watch_(link.watch_departures([this] { say(departures_[0], std::byte{}); })) {
  bus::link_messages::Facts facts{
      .network_namespace = bus::link_messages::network_namespace(),
      .interface = link.host_interface().value_or(bus::LocalLink::kInterfaceElsewhere),
      .own_number = link.own_number()};
  facts.address_count =
      static_cast<std::uint16_t>(std::min(link.addresses().size(), facts.addresses.size()));
  std::copy_n(link.addresses().begin(), facts.address_count, facts.addresses.begin());
  if (!say(questions_[0], facts)) fail_with_errno("tell a client the host's addresses");
  thread_.emplace("manaq-peers", [this](const EventFd& stop) { run(stop); });
}

void LinkService::run(const EventFd& stop) noexcept {
  std::array<pollfd, 2> watched{{{stop.get(), POLLIN, 0}, {questions_[0].get(), POLLIN, 0}}};
  for (;;) {
    if (!wait_for_any(watched, std::chrono::nanoseconds::max())) continue;
    Question question;
    if (watched[0].revents != 0 || recv(questions_[0].get(), &question, sizeof question,
                                        MSG_DONTWAIT | MSG_TRUNC) != sizeof question)
      break;
    Answer reply{.error = ENOMEM};
    try {
      reply = answer(question);
    } catch (const Error& error) {
      log::warning("{}", error.what());
      reply.error = static_cast<int>(error.code());
    } catch (const std::bad_alloc&) {
      log::warning("out of memory: refused a client's port");
    }
    if (!say(questions_[0], reply)) break;
  }
  shutdown(questions_[0].get(), SHUT_RDWR);
}

Answer LinkService::answer(const Question& question) {
  const bus::LocalLink::Port port{question.for_datagrams != 0, question.number};
  switch (question.kind) {
    case Question::Kind::peer_numbered:
      return {.peer = raw(link_.peer_numbered(static_cast<std::uint8_t>(question.number)))};
    case Question::Kind::listen: {
      bus::LocalLink::Lease lease =
          ports_.count(port) < kMostListenersOfAPort ? link_.listen(port) : nullptr;
      if (lease == nullptr) return {.error = EADDRINUSE};
      ports_.emplace(port, std::move(lease));
      return {};
    }
    case Question::Kind::stop_listening:
      return {.error = ports_.extract(port).empty() ? ENOENT : 0};
    case Question::Kind::find_listener: {
      const std::optional<IpAddress> address = link_.find_listener(port, question.like);
      return address ? Answer{.address = *address} : Answer{.error = ENOENT};
    }
  }
  return {.error = EINVAL};
}

}  // namespace manaq::softnic
