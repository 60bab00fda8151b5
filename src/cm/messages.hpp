// From a connection to its messages, and back.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "cm/connection.hpp"

namespace manaq::cm {

using PrivateData = std::span<const std::byte>;

// Each writes the SIDR form for a look-up.
[[nodiscard]] wire::Mad request_of(const Connection& connection, const Options& options) noexcept;
[[nodiscard]] wire::Mad reply_of(const Connection& connection, const Limits& limits) noexcept;
[[nodiscard]] wire::Mad rejection_of(const Connection& connection, Reason reason,
                                     PrivateData data = {}) noexcept;

[[nodiscard]] wire::Mad rtu_of(const Connection& connection) noexcept;
[[nodiscard]] wire::Mad mra_of(const Connection& connection, std::uint8_t time_code) noexcept;
[[nodiscard]] wire::Mad dreq_of(const Connection& connection) noexcept;

// The connection that a REQ or a SIDR_REQ asks for.
struct Request {
  Connection connection;
  Reason fault = Reason::none;  // why the device cannot have it
};

// Nothing if it is malformed.
[[nodiscard]] std::optional<Request> read_request(const AddressedMad& received,
                                                  const Limits& limits);
// Notes what the peer says of itself.
void read_reply(const wire::Mad& mad, const Limits& limits, Connection& connection);
[[nodiscard]] Reason reason_of(wire::SidrStatus status) noexcept;

}  // namespace manaq::cm
