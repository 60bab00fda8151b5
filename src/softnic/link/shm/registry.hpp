#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "bus/local_link.hpp"
#include "softnic/link/peer.hpp"
#include "softnic/link/shm/names.hpp"

namespace manaq::softnic {

// Who is on the local link, and who listens where. It has a lock of its own, so that a connection
// manager never waits for a command.
class Registry final : public bus::LocalLink {
 public:
  Registry(const Names& names, Directory& directory, std::vector<IpAddress> addresses,
           bool needs_own_ports, std::optional<int> interface) noexcept
      : names_(names),
        directory_(directory),
        addresses_(std::move(addresses)),
        needs_own_ports_(needs_own_ports),
        interface_(interface) {}
  virtual ~Registry() = default;

  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept override {
    return addresses_;
  }
  [[nodiscard]] bool address_is_taken() const noexcept override { return address_is_taken_; }
  [[nodiscard]] PeerId peer_at(const MacAddress& mac) const noexcept override;
  [[nodiscard]] std::optional<int> host_interface() const noexcept override { return interface_; }
  [[nodiscard]] std::uint8_t own_number() const noexcept override { return directory_.number; }
  [[nodiscard]] PeerId peer_numbered(std::uint8_t number) const noexcept override;
  [[nodiscard]] Lease watch_departures(std::function<void()> tell) override;
  [[nodiscard]] Lease listen(Port port) override;
  [[nodiscard]] std::optional<IpAddress> find_listener(
      Port port, const IpAddress& like) const noexcept override;

  // For the link.
  void set_address_is_taken(bool taken) noexcept { address_is_taken_ = taken; }
  void add(const Peer& peer, std::span<const IpAddress> addresses);
  void remove(PeerId peer) noexcept;

 private:
  struct Member {
    MacAddress mac;
    std::vector<IpAddress> addresses;
    const Directory* directory;
  };
  struct Listening {
    std::unique_ptr<Names::Held> name;  // null if another process listened first
    std::size_t listeners = 0;
  };

  const Names& names_;
  Directory& directory_;
  std::vector<IpAddress> addresses_;
  bool needs_own_ports_;
  std::optional<int> interface_;
  std::atomic<bool> address_is_taken_ = false;
  mutable std::mutex mutex_;
  std::map<PeerId, Member> members_;  // the earliest first
  std::map<Port, Listening> ports_;
  std::list<std::function<void()>> watchers_;
};

}  // namespace manaq::softnic
