// NBD's numbers, by the names of its proto.md. All fields are big-endian.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace manaq::nbd {

inline constexpr std::uint64_t kGreetingMagic = 0x4E42'444D'4147'4943;  // "NBDMAGIC"
inline constexpr std::uint64_t kOptionMagic = 0x4948'4156'454F'5054;    // "IHAVEOPT"
inline constexpr std::uint64_t kOptionReplyMagic = 0x0003'E889'0455'65A9;
inline constexpr std::uint32_t kRequestMagic = 0x2560'9513;
inline constexpr std::uint32_t kSimpleReplyMagic = 0x6744'6698;

inline constexpr std::size_t kOptionBytes = 16;
inline constexpr std::size_t kRequestBytes = 28;
inline constexpr std::size_t kReplyBytes = 16;

// Of the handshake, both ways.
inline constexpr std::uint16_t kFixedNewstyle = 1 << 0;
inline constexpr std::uint16_t kNoZeroes = 1 << 1;

// Of an export.
inline constexpr std::uint16_t kHasFlags = 1 << 0;
inline constexpr std::uint16_t kReadOnly = 1 << 1;
inline constexpr std::uint16_t kSendFlush = 1 << 2;
inline constexpr std::uint16_t kSendFua = 1 << 3;
inline constexpr std::uint16_t kSendTrim = 1 << 5;
inline constexpr std::uint16_t kSendWriteZeroes = 1 << 6;
inline constexpr std::uint16_t kCanMultiConn = 1 << 8;

// Of a request.
inline constexpr std::uint16_t kFua = 1 << 0;
inline constexpr std::uint16_t kNoHole = 1 << 1;

enum class Option : std::uint32_t { export_name = 1, abort = 2, list = 3, info = 6, go = 7 };

enum class OptionReply : std::uint32_t {
  ack = 1,
  server = 2,
  info = 3,
  unsupported = 0x8000'0001,
  invalid = 0x8000'0003,
  unknown = 0x8000'0006,
  too_big = 0x8000'0009,
};

enum class Info : std::uint16_t { an_export = 0, name = 1, description = 2, block_size = 3 };

enum class Command : std::uint16_t {
  read = 0,
  write = 1,
  disconnect = 2,
  flush = 3,
  trim = 4,
  write_zeroes = 6,
};

enum class Errno : std::uint32_t { none = 0, perm = 1, io = 5, inval = 22, nospc = 28 };

// Stores a number or an enumerator, and returns the place after it.
template <class Field>
std::byte* put(std::byte* to, Field field) noexcept {
  for (std::size_t i = sizeof field; i-- != 0;)
    *to++ = static_cast<std::byte>(static_cast<std::uint64_t>(field) >> 8 * i);
  return to;
}

// Takes a field from the front of `from`, which must have it.
template <class Field>
[[nodiscard]] Field take(std::span<const std::byte>& from) noexcept {
  std::uint64_t value = 0;
  for (const std::byte byte : from.first<sizeof(Field)>())
    value = value << 8 | std::to_integer<std::uint64_t>(byte);
  from = from.subspan(sizeof(Field));
  return static_cast<Field>(value);
}

// Fields, and then text.
class Message {
 public:
  template <class... Fields>
  explicit Message(Fields... fields) : bytes_((0 + ... + sizeof fields)) {
    [[maybe_unused]] std::byte* to = bytes_.data();
    ((to = put(to, fields)), ...);
  }

  Message& append(std::span<const std::byte> more) {
    for (const std::byte byte : more) bytes_.push_back(byte);
    return *this;
  }
  Message& append(std::string_view text) { return append(std::as_bytes(std::span(text))); }
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

struct Request {
  [[nodiscard]] static Request parse(std::span<const std::byte> from) noexcept {
    return {take<std::uint32_t>(from), take<std::uint16_t>(from), take<Command>(from),
            take<std::uint64_t>(from), take<std::uint64_t>(from), take<std::uint32_t>(from)};
  }

  std::uint32_t magic = kRequestMagic;
  std::uint16_t flags = 0;
  Command command = Command::read;
  std::uint64_t cookie = 0;
  std::uint64_t offset = 0;
  std::uint32_t length = 0;
};

}  // namespace manaq::nbd
