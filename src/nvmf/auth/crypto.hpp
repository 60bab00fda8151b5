// Hashes, HMACs and Diffie-Hellman, from OpenSSL. What is not `noexcept` throws Error if that
// fails.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "nvmf/auth/messages.hpp"

namespace manaq::nvmf::auth {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

// Fills its argument with bytes that nobody can guess.
using Random = std::function<void(std::span<std::byte>)>;
void system_random(std::span<std::byte> bytes);

// The compiler cannot leave this out.
void wipe(std::span<std::byte> bytes) noexcept;
// In a time that does not tell where they differ.
[[nodiscard]] bool same_bytes(ByteView one, ByteView other) noexcept;

// Up to `Capacity` bytes that never reach the heap by themselves, and are wiped at their end.
template <std::size_t Capacity>
class Wiped {
 public:
  explicit Wiped(std::size_t size = Capacity) noexcept : size_(size) {}
  Wiped(const Wiped&) = default;
  Wiped& operator=(const Wiped&) = default;
  ~Wiped() { wipe(bytes_); }

  [[nodiscard]] std::span<std::byte> bytes() noexcept { return std::span(bytes_).first(size_); }
  [[nodiscard]] ByteView bytes() const noexcept { return std::span(bytes_).first(size_); }

 private:
  std::array<std::byte, Capacity> bytes_{};
  std::size_t size_;
};

// A key, a digest or a private exponent.
using Key = Wiped<64>;

// These are 0 for a number that names none, and for the null group.
[[nodiscard]] std::size_t bytes_in(Hash hash) noexcept;
[[nodiscard]] std::size_t bytes_in(Group group) noexcept;

[[nodiscard]] Key hmac(Hash hash, ByteView key, ByteView message);

// One end of one exchange, in any group but the null one. Its calls are too slow for a worker.
class DiffieHellman {
 public:
  DiffieHellman(Group group, const Random& random);

  // Big-endian, and as long as the prime.
  [[nodiscard]] Bytes public_value() const;
  // The hash of the shared secret. Nothing for a peer's value that is not from 2 to p - 2.
  [[nodiscard]] std::optional<Key> session_key(Hash hash, ByteView peer_value) const;

 private:
  Group group_;
  Key exponent_;  // 512 bits: RFC 7919 asks for 400 in its largest group
};

}  // namespace manaq::nvmf::auth
