#include "nvmf/nbd/server.hpp"

#include <fmt/core.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <utility>

#include "nvmf/nbd/system_error.hpp"

namespace manaq::nbd {

Server::Server(std::shared_ptr<Disk> disk, int listener)
    : disk_(std::move(disk)), listener_(listener), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_ || (listener >= 0 && !watch(listener, nullptr)))
    throw system_error("watch for clients");
}

bool Server::watch(int socket, Stream* stream) const noexcept {
  epoll_event wanted{.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data = {.ptr = stream}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &wanted) == 0;
}

void Server::admit(app::Descriptor socket) {
  if (clients_.size() == kMaxClients)
    return disk_->log(fmt::format("refusing a client: there are {} already", kMaxClients));
  const int number = socket.get();
  auto client = std::make_shared<Client>(disk_, std::move(socket));
  if (!watch(number, &client->stream())) return disk_->log(system_error("watch a client").what());
  clients_.push_back(client);
  disk_->worker().spawn(Client::serve(std::move(client)));
}

bool Server::accept_one() {
  app::Descriptor socket(accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    has_callers_ = errno == ECONNABORTED;
    if (errno != EAGAIN && !has_callers_) disk_->log(system_error("accept a client").what());
    return has_callers_;
  }
  admit(std::move(socket));
  return true;
}

bool Server::poll() {
  std::array<epoll_event, kMaxClients + 1> events;  // NOLINT(*-member-init): the kernel fills it
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    if (event.data.ptr == nullptr) {
      has_callers_ = true;
    } else {
      static_cast<Stream*>(event.data.ptr)->notice(event.events);
    }
  }
  bool busy = false;
  for (const std::shared_ptr<Client>& client : clients_) busy |= client->stream().pump();
  const auto has_gone = [this](const std::shared_ptr<Client>& client) {
    if (!client->has_ended()) return false;
    // A forked process may keep the socket open, and with it the events of a stream that is freed.
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, client->stream().socket(), nullptr);
    return true;
  };
  // A caller may have waited for a descriptor.
  if (std::erase_if(clients_, has_gone) != 0) busy = has_callers_ = true;
  if (has_callers_ && listener_ >= 0) busy |= accept_one();
  return busy;
}

void Server::stop() noexcept {
  listener_ = -1;
  for (const std::shared_ptr<Client>& client : clients_) client->stream().close();
}

}  // namespace manaq::nbd
