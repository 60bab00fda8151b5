#pragma once

#include <array>
#include <map>
#include <optional>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "base/service_thread.hpp"
#include "bus/link_messages.hpp"
#include "bus/local_link.hpp"

namespace manaq::softnic {

// Answers a `bus::LinkProxy`, on a thread of its own. The driver's ports are free again when it
// ends, and a driver that asks nonsense is answered no more.
class LinkService : Immovable {
 public:
  // The link has its host's addresses. Throws Error.
  explicit LinkService(bus::LocalLink& link);

  [[nodiscard]] const std::array<int, 2>& drivers_sockets() const noexcept {
    return drivers_sockets_;
  }

 private:
  void run(const EventFd& stop) noexcept;
  [[nodiscard]] bus::link_messages::Answer answer(const bus::link_messages::Question& question);

  bus::LocalLink& link_;
  std::array<Descriptor, 2> questions_;
  std::array<Descriptor, 2> departures_;
  std::array<int, 2> drivers_sockets_{questions_[1].get(), departures_[1].get()};
  bus::LocalLink::Lease watch_;
  std::multimap<bus::LocalLink::Port, bus::LocalLink::Lease> ports_;
  std::optional<ServiceThread> thread_;
};

}  // namespace manaq::softnic
