#pragma once

#include <cstdint>
#include <utility>

#include "driver/objects/address_handle.hpp"
#include "manaq/address_handle.hpp"
#include "manaq/async_queue_pair.hpp"

namespace manaq::async {

// What a Recipient stands for.
class HeldAddress final : public detail::Counted {
 public:
  explicit HeldAddress(AddressHandle handle) noexcept : handle_(std::move(handle)) {}

  [[nodiscard]] static Recipient recipient(AddressHandle handle, std::uint32_t qpn,
                                           std::uint32_t qkey) {
    auto* held = new HeldAddress(std::move(handle));
    return {*held, held->handle_.to(qpn, qkey)};
  }
  [[nodiscard]] const driver::Device& device() const noexcept {
    return object_of(handle_)->device();
  }
  void recycle() noexcept override { delete this; }

 private:
  AddressHandle handle_;
};

// Ends when the MAC address that reaches `peer` is known. Throws Error.
Task<> await_neighbour(Worker& worker, IpAddress peer, IpAddress source);

}  // namespace manaq::async
