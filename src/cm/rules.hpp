// What holds for a connection, whoever sends its messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "driver/objects/device.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

// Throws Error for the arguments of one call.
struct Check {
  void that(bool holds, const std::string& cause) const;
  void range(std::string_view name, std::uint32_t value, std::uint32_t low,
             std::uint32_t high) const;
  void space(PortSpace space) const;
  template <class Message, class LookupMessage>
  void fits(std::span<const std::byte> data, PortSpace space) const {
    at_most(data, space == PortSpace::udp ? sizeof(LookupMessage::private_data)
                                          : sizeof(Message::private_data));
  }
  void at_most(std::span<const std::byte> data, std::size_t bytes) const;
  void queue_pair(const Offer& offer) const;

  // Returns where to listen.
  [[nodiscard]] Endpoint listener(driver::Device& device, const Endpoint& local, PortSpace space,
                                  std::uint32_t backlog, IpVersions versions) const;
  // These two return the address to send from.
  [[nodiscard]] IpAddress way(driver::Device& device, const IpAddress& local,
                              const IpAddress& peer) const;
  [[nodiscard]] IpAddress request(driver::Device& device, const Path& path,
                                  const Offer& offer) const;

  std::string action;
};

[[nodiscard]] Options checked(const Options& options);

// The reply that an offer makes to a request.
[[nodiscard]] Offer reply_to(const Offer& request, Offer offer);

// Fills in what the two offers decide. `own` is empty while a request is undecided.
void apply_offers(ibv_qp_attr& attributes, const Offer& own, const Offer& peer,
                  bool is_active) noexcept;

[[nodiscard]] std::string describe_rejection(const Endpoint& peer, PortSpace space, Reason reason);

}  // namespace manaq::cm
