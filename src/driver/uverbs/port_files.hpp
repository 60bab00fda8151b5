#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/device_types.hpp"

namespace manaq::driver::uverbs {

// What sysfs says of an RDMA device's port. Each call reads it afresh.
class PortFiles {
 public:
  struct Gid {
    std::uint8_t index;
    IpAddress address;
    std::string interface;
  };

  PortFiles(const std::filesystem::path& root, const std::string& device);

  // mana_ib's other device, which is for raw Ethernet, has none.
  [[nodiscard]] bool has_gid_table() const;
  // Those of RoCE v2. The link-local ones come last, since the first of a family is the default.
  [[nodiscard]] std::vector<Gid> gids() const;
  // An index moves when the interface's addresses change.
  [[nodiscard]] std::optional<std::uint8_t> index_of(const IpAddress& address) const;
  // By manaq's names. None before Linux 6.15.
  [[nodiscard]] Counters counters() const;

 private:
  [[nodiscard]] std::optional<Gid> gid_at(std::uint8_t index) const;

  std::filesystem::path folder_;
};

}  // namespace manaq::driver::uverbs
