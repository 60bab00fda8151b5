#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "manaq/address.hpp"
#include "softnic/link/shm/names.hpp"

namespace manaq::softnic {

// Addresses that are to be this device's alone on the local link.
class AddressClaim {
 public:
  // An address that another process has. If the call is connected, it ends with that process.
  struct Conflict {
    IpAddress address;
    Names::Call holder;
  };

  explicit AddressClaim(std::vector<IpAddress> addresses) noexcept
      : addresses_(std::move(addresses)) {}
  // The first pair that is free, and has none of `reserved`. Throws Error if there is none.
  [[nodiscard]] static AddressClaim automatic(const Names& names,
                                              std::span<const IpAddress> reserved);

  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept { return addresses_; }
  // Takes all, or none. Throws Error.
  [[nodiscard]] std::optional<Conflict> take(const Names& names);
  // For an adapter whose driver has the addresses: its MAC address follows from them too. Throws
  // Error.
  void keep_from_automatic(const Names& names);

 private:
  std::vector<IpAddress> addresses_;
  std::vector<std::unique_ptr<Names::Held>> held_;
};

}  // namespace manaq::softnic
