#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/epoll.hpp"
#include "base/log.hpp"
#include "manaq/config.hpp"
#include "softnic/link/link.hpp"
#include "softnic/link/shm/addresses.hpp"
#include "softnic/link/shm/connection.hpp"
#include "softnic/link/shm/messages.hpp"
#include "softnic/link/shm/registry.hpp"
#include "softnic/link/shm/shared_file.hpp"

namespace manaq::softnic {

// The local link: rings in shared memory to the user's other processes, which find each other with
// no daemon. Each listens on a name from 1 to 254, and then calls all the others.
class ShmLink : public Link {
 public:
  enum class Addressing : std::uint8_t {
    own,      // no other process may have its addresses
    drivers,  // its driver is in another process, and has addresses of its own
    hosts,    // all processes have the same
  };
  // All that a link needs before it is one.
  struct Start {
    std::unique_ptr<Names> names;
    AddressClaim claim;
    Addressing addressing;
    MacAddress mac;
    std::optional<int> interface = {};  // whose addresses are the host's
  };

  ShmLink(const Config& config, std::uint32_t mtu, Start start);

  [[nodiscard]] bus::LocalLink* local_link() noexcept final { return &registry_; }
  [[nodiscard]] bool is_up() const noexcept override { return peers_ != 0; }
  [[nodiscard]] int event_fd() const noexcept override { return epoll_.get(); }
  void start(Port& port) override;
  bool serve() noexcept override;
  [[nodiscard]] bus::Pages open_ring(PeerId peer, QueueIndex from, QueueIndex to) final;
  void expel(PeerId peer) noexcept final;
  [[nodiscard]] bool send(QueueIndex from, std::span<const std::byte> frame) noexcept final;

 protected:
  // These may throw Error for a shortage, and are then called again.
  virtual void on_join(shm::Connection& /*other*/) {}
  virtual void on_sockets(Descriptor /*asker*/) {}

  [[nodiscard]] Port& port() const noexcept { return *port_; }
  [[nodiscard]] const Names& names() const noexcept { return *names_; }
  [[nodiscard]] bool has_callers() const noexcept { return !connections_.empty(); }
  [[nodiscard]] bool has_met_all() const noexcept {
    return to_call_.empty() && peers_ == connections_.size();
  }
  // Until `visit` returns true, which this then returns too.
  template <class Visit>
  bool any_peer(Visit visit) {
    return std::ranges::any_of(connections_, [&](auto& entry) {
      return entry.second.peer != nullptr && visit(entry.second);
    });
  }
  template <class Body>
  void send(shm::Connection& other, const Body& body, std::vector<int> files = {}) {
    send_bytes(other, bytes_of(body), std::move(files));
  }

 private:
  using Connections = std::map<std::uint64_t, shm::Connection>;

  ShmLink(const Config& config, std::uint32_t mtu, Start& start, SharedFile shared);

  [[nodiscard]] Connections::iterator connection_to(PeerId peer) noexcept;
  void retry_later() noexcept;
  void warn_of_peer(std::string_view cause) noexcept;
  void send_bytes(shm::Connection& other, std::span<const std::byte> message,
                  std::vector<int> files);

  void join();
  [[nodiscard]] bool take_addresses();
  void listen();
  [[nodiscard]] bool call(std::uint8_t number);
  shm::Connection& add(ProcessSocket socket, shm::Connection::State state);
  void take_call();

  void on_event(std::uint64_t key);
  void on_shortage(std::uint64_t key, const std::exception& error) noexcept;
  void retry();
  [[nodiscard]] bool read_messages(shm::Connection& other);
  [[nodiscard]] bool on_message(shm::Connection& other, shm::Message& message);
  [[nodiscard]] bool on_call(shm::Connection& other, const shm::Message& message);
  void on_hello(shm::Connection& other, shm::Message& message);
  void on_ring(shm::Connection& other, const shm::Message& message);
  void note_killed(PeerId peer) noexcept;
  void end(Connections::iterator entry) noexcept;

  std::unique_ptr<Names> names_;
  AddressClaim claim_;
  Addressing addressing_;
  Registry registry_;
  Descriptor directory_file_;
  Descriptor process_;
  Epoll epoll_;
  TimerFd retry_;
  bool will_retry_ = false;
  std::vector<std::byte> buffer_;
  shm::Hello hello_;
  Port* port_ = nullptr;
  ProcessSocket holder_;  // of an address that is to be ours
  std::uint8_t number_ = 0;
  std::unique_ptr<Names::Held> listener_;
  std::set<std::uint8_t> to_call_;
  Connections connections_;
  std::vector<PeerId> killed_;  // whose idle queue pairs are yet to fail
  std::uint64_t next_key_ = 0;
  std::atomic<std::size_t> peers_ = 0;
  bool called_ = false;
  log::DistinctWarnings warnings_;
};

// If the driver is in another process, the configured addresses give only the MAC address.
[[nodiscard]] std::unique_ptr<Link> open_shm_link(const Config& config, std::uint32_t mtu,
                                                  bool driver_is_here);

}  // namespace manaq::softnic
