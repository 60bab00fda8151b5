#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "base/service_thread.hpp"
#include "driver/gdma/ethernet_port.hpp"
#include "driver/objects/device.hpp"
#include "driver/objects/resolver.hpp"
#include "net/host.hpp"
#include "net/path_mtus.hpp"

namespace manaq::net {

// Runs a Host on a device's Ethernet port. Its thread sleeps on the port's interrupt, so that peers
// get their answers whatever the program does.
class Service final : public driver::Resolver {
 public:
  // Throws Error if a station on the network has one of the device's addresses.
  explicit Service(driver::Device& device);

  [[nodiscard]] std::optional<MacAddress> resolve(const IpAddress& neighbour,
                                                  const IpAddress& source,
                                                  Deadline deadline) override;
  [[nodiscard]] std::optional<MacAddress> find(const IpAddress& neighbour) override;
  void solicit(const IpAddress& neighbour, const IpAddress& source) override;
  [[nodiscard]] std::map<IpAddress, std::optional<MacAddress>> neighbours() override;
  [[nodiscard]] std::optional<std::chrono::nanoseconds> echo(const queues::Path& path,
                                                             Deadline deadline) override;
  [[nodiscard]] std::optional<ibv_mtu> path_mtu(const queues::Path& path) override;
  [[nodiscard]] bool link_up() const noexcept override { return device_.monitor().link_up(); }
  [[nodiscard]] std::optional<Error::Text> why_unreachable(const IpAddress& peer) override;

 private:
  void join_network();
  void run(const EventFd& stop) noexcept;
  [[nodiscard]] Time attend() noexcept;
  [[nodiscard]] bool sleep_until(Time due, int stop) const noexcept;
  void wait(std::unique_lock<std::mutex>& lock, const IpAddress& peer, Time until,
            const std::function<bool()>& answered);

  driver::Device& device_;
  const EventFd* interrupt_;  // null if the device has no vector to spare
  std::mutex mutex_;          // for the port and the host
  std::condition_variable news_;
  driver::EthernetPort port_;
  Host host_;
  std::optional<PathMtus> path_mtus_;  // on a network
  std::optional<ServiceThread> thread_;
};

}  // namespace manaq::net
