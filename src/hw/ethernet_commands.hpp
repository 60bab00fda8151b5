#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "hw/messages.hpp"
#include "manaq/address.hpp"

// The commands of the Ethernet device. The RDMA device takes its MAC address and MTU from it.
namespace manaq::hw {

inline constexpr std::uint32_t kEthernetHeaderBytes = 14;
inline constexpr std::uint32_t kDefaultMtu = 1500;

struct QueryEthernet {
  static constexpr Command kCommand{0x20001, "query the Ethernet device", 1, 3};
  RequestHeader header = {};
  std::array<std::uint64_t, 4> driver_flags = {};
  std::array<std::uint32_t, 3> protocol = {0, 1, 1};
  std::uint32_t reserved = 0;

  struct Response {
    ResponseHeader header = {};
    std::array<std::uint64_t, 4> flags = {};
    std::uint16_t vports = 0;
    std::uint16_t reserved0 = 0;
    std::uint32_t eqs = 0;
    std::uint16_t largest_frame = 0;  // version 2, with its header; 0 stands for the default MTU
    std::array<std::uint16_t, 3> reserved1 = {};
  };
};
static_assert(sizeof(QueryEthernet) == 88 && sizeof(QueryEthernet::Response) == 80 &&
              offsetof(QueryEthernet::Response, largest_frame) == 72);

struct QueryVport {
  static constexpr Command kCommand{0x20008, "query the Ethernet port"};
  RequestHeader header = {};
  std::uint32_t index = 0;

  struct Response {
    ResponseHeader header = {};
    std::uint32_t sqs = 0;
    std::uint32_t rqs = 0;
    std::uint32_t table_entries = 0;
    std::uint32_t reserved0 = 0;
    MacAddress mac = {};  // in wire order, unlike every other
    std::uint16_t reserved1 = 0;
    VportHandle vport = {};
  };
};
static_assert(sizeof(QueryVport) == 44 && sizeof(QueryVport::Response) == 64 &&
              offsetof(QueryVport::Response, mac) == 48);

}  // namespace manaq::hw
