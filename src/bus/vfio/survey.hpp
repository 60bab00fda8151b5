#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "bus/vfio/isolation.hpp"

namespace manaq::bus::vfio {

struct PciIds {
  std::uint16_t vendor = 0;
  std::uint16_t device = 0;
  friend bool operator==(const PciIds&, const PciIds&) = default;
};

struct IommuGroup {
  int number = 0;
  bool has_iommu = true;  // or else it is one that VFIO's no-IOMMU mode made up

  [[nodiscard]] std::string node() const;
};

// What keeps a function from being opened.
struct Obstacle {
  std::errc code;
  std::string cause;
  std::string remedy;
};

struct PciFunction {
  std::string address;
  std::string driver;  // empty for none
  std::optional<IommuGroup> group;
  std::vector<Obstacle> obstacles;  // in the order in which to remove them
};

// As sysfs spells it: "0:A:0.1" and "0a:00.1" are "0000:0a:00.1". Throws Error.
[[nodiscard]] std::string canonical_address(std::string_view text);

// What /sys, /proc and /dev say of the functions with some ids. It changes nothing, and opens no
// device.
class Survey {
 public:
  // `can_pin` says whether this process may use io_uring.
  Survey(PciIds ids, bool can_pin, std::filesystem::path root = "/",
         const Cpuid& cpuid = own_cpuid);

  // By address.
  [[nodiscard]] std::vector<PciFunction> functions() const;

  struct Ready {
    std::string address;
    IommuGroup group;
  };
  // Throws Error for the first obstacle.
  [[nodiscard]] Ready require(std::string_view address) const;

 private:
  using Obstacles = std::vector<Obstacle>;

  [[nodiscard]] std::filesystem::path folder_of(const std::string& address) const;
  [[nodiscard]] std::optional<PciIds> ids_of(const std::string& address) const;
  [[nodiscard]] std::string alternatives() const;
  [[nodiscard]] PciFunction examine(const std::string& address) const;
  void check_no_iommu_mode(Obstacles& found) const;
  void check_members(const PciFunction& function, Obstacles& found) const;
  void check_nodes(const IommuGroup& group, Obstacles& found) const;
  void check_physical_memory(Obstacles& found) const;

  PciIds ids_;
  bool can_pin_;
  bool is_confidential_;
  std::filesystem::path root_;
};

}  // namespace manaq::bus::vfio
