#pragma once

#include <chrono>
#include <mutex>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "bus/link_messages.hpp"
#include "bus/local_link.hpp"

namespace manaq::bus {

// The LocalLink of a served adapter that is on the UDP link. A call waits for the server, and once
// that has ended or taken longer than `timeout`, there is no peer and no port to be had.
class LinkProxy final : public LocalLink {
 public:
  // The two sockets of link_messages.hpp. Throws Error.
  LinkProxy(std::vector<Descriptor> sockets, std::chrono::milliseconds timeout);
  virtual ~LinkProxy() = default;

  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept override {
    return addresses_;
  }
  [[nodiscard]] bool address_is_taken() const noexcept override { return false; }
  [[nodiscard]] std::optional<int> host_interface() const noexcept override { return interface_; }
  [[nodiscard]] std::uint8_t own_number() const noexcept override { return own_number_; }
  [[nodiscard]] PeerId peer_numbered(std::uint8_t number) const noexcept override;
  // All its processes have the same.
  [[nodiscard]] PeerId peer_at(const MacAddress& /*mac*/) const noexcept override {
    return PeerId::none;
  }
  // For one watcher at a time.
  [[nodiscard]] Lease watch_departures(std::function<void()> tell) override;
  [[nodiscard]] Lease listen(Port port) override;
  [[nodiscard]] std::optional<IpAddress> find_listener(
      Port port, const IpAddress& like) const noexcept override;

 private:
  [[nodiscard]] bool receive(std::span<std::byte> message) const noexcept;
  [[nodiscard]] link_messages::Answer ask(link_messages::Question::Kind kind, Port port,
                                          const IpAddress& like = {}) const noexcept;

  std::chrono::milliseconds timeout_;
  Descriptor questions_;
  Descriptor departures_;
  mutable std::mutex asking_;
  std::vector<IpAddress> addresses_;
  int interface_ = kInterfaceElsewhere;
  std::uint8_t own_number_ = 0;
};

}  // namespace manaq::bus
