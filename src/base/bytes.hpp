#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace manaq {

// MANA's formats are little-endian, and src/hw/ declares them as plain integers.
static_assert(std::endian::native == std::endian::little);

inline constexpr std::size_t kPageBytes = 4096;

template <class T>
[[nodiscard]] T load(const std::byte* from) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(std::byte* to, const T& value) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  std::memcpy(to, &value, sizeof value);
}

template <class T>
[[nodiscard]] std::span<const std::byte, sizeof(T)> bytes_of(const T& value) noexcept {
  return std::as_bytes(std::span<const T, 1>(&value, 1));
}

template <class T>
[[nodiscard]] std::span<std::byte, sizeof(T)> writable_bytes_of(T& value) noexcept {
  return std::as_writable_bytes(std::span<T, 1>(&value, 1));
}

// Between host and network order, either way.
[[nodiscard]] constexpr std::uint16_t swap16(std::uint16_t value) noexcept {
  return __builtin_bswap16(value);
}
[[nodiscard]] constexpr std::uint32_t swap32(std::uint32_t value) noexcept {
  return __builtin_bswap32(value);
}
[[nodiscard]] constexpr std::uint64_t swap64(std::uint64_t value) noexcept {
  return __builtin_bswap64(value);
}

// `unit` is a power of two.
template <std::unsigned_integral T>
[[nodiscard]] constexpr T round_down(T value, std::type_identity_t<T> unit) noexcept {
  return value & ~(unit - 1);
}
template <std::unsigned_integral T>
[[nodiscard]] constexpr T round_up(T value, std::type_identity_t<T> unit) noexcept {
  return round_down<T>(value + unit - 1, unit);
}

[[nodiscard]] inline std::uintptr_t address_of(const std::byte* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

// The number behind an enumerator; std::to_underlying is C++23.
template <class Enum>
[[nodiscard]] constexpr std::underlying_type_t<Enum> raw(Enum value) noexcept {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

}  // namespace manaq
