#include "nvmf/nbd/handshake.hpp"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace manaq::nbd {
namespace {

// A name has at most 4,096 bytes.
constexpr std::uint32_t kLongestOption = 8192;
// What clients assume if they are not told. Longer requests work too.
constexpr std::uint32_t kLongestPayload = 32 << 20;

std::uint16_t flags_of(const Disk& disk) noexcept {
  constexpr std::uint16_t kAlways = kHasFlags | kSendFlush | kCanMultiConn;
  return kAlways | (disk.is_read_only() ? kReadOnly : kSendFua | kSendTrim | kSendWriteZeroes);
}

// Answers one option.
struct Answer {
  void send(OptionReply type, const Message& data = Message()) const {
    const auto length = static_cast<std::uint32_t>(data.bytes().size());
    stream.send(Message(kOptionReplyMagic, option, type, length).append(data.bytes()));
  }
  void refuse(OptionReply error, std::string_view why) const { send(error, Message().append(why)); }

  void list(std::span<const std::byte> data) const {
    if (!data.empty()) return refuse(OptionReply::invalid, "this option takes no data");
    send(OptionReply::server, Message(std::uint32_t{0}).append(disk.description()));
    send(OptionReply::ack);
  }

  // Returns whether the client has named the export.
  [[nodiscard]] bool describe(std::span<const std::byte> data) const {
    constexpr std::size_t kFixedBytes = 6;  // the name's length, and the number of questions
    bool fits = data.size() >= kFixedBytes;
    const std::size_t name_bytes = fits ? take<std::uint32_t>(data) : 0;
    fits = fits && name_bytes + 2 <= data.size();
    if (fits) data = data.subspan(name_bytes);
    const std::size_t questions = fits ? take<std::uint16_t>(data) : 0;
    if (!fits || data.size() != questions * sizeof(Info)) {
      refuse(OptionReply::invalid, "the option's lengths do not add up");
      return false;
    }
    if (name_bytes != 0) {
      refuse(OptionReply::unknown, "there is only the default export, whose name is empty");
      return false;
    }
    std::vector<Info> asked;
    while (!data.empty()) asked.push_back(take<Info>(data));

    send(OptionReply::info, Message(Info::an_export, disk.size(), flags_of(disk)));
    send(OptionReply::info, Message(Info::block_size, std::uint32_t{1},
                                    std::max(disk.block_bytes(), 4096U), kLongestPayload));
    if (std::ranges::count(asked, Info::name) != 0) send(OptionReply::info, Message(Info::name));
    if (std::ranges::count(asked, Info::description) != 0)
      send(OptionReply::info, Message(Info::description).append(disk.description()));
    send(OptionReply::ack);
    return true;
  }

  // Returns whether transmission begins.
  [[nodiscard]] bool to(std::span<const std::byte> data) const {
    switch (option) {
      case Option::export_name:
        stream.send(Message(disk.size(), flags_of(disk)).append(std::string(pads ? 124 : 0, '\0')));
        return true;
      case Option::abort: send(OptionReply::ack); throw Stream::Ended();
      case Option::list: list(data); return false;
      case Option::info:
      case Option::go: return describe(data) && option == Option::go;
    }
    refuse(OptionReply::unsupported, "this server does not have that option");
    return false;
  }

  Stream& stream;
  const Disk& disk;
  Option option;
  bool pads;
};

}  // namespace

Task<Export> negotiate(Stream& stream, const Disk& disk) {
  constexpr std::uint16_t kKnown = kFixedNewstyle | kNoZeroes;
  stream.send(Message(kGreetingMagic, kOptionMagic, kKnown));
  std::vector<std::byte> data(sizeof(std::uint32_t));
  co_await stream.receive(data);
  std::span<const std::byte> fields = data;
  const auto flags = take<std::uint32_t>(fields);
  if ((flags & ~std::uint32_t{kKnown}) != 0) throw Stream::Ended();

  for (;;) {
    // So a client that reads no answers gets no more.
    while (stream.unsent_cost() != 0) co_await stream.changed().wait();
    data.resize(kOptionBytes);
    co_await stream.receive(data);
    fields = data;
    if (take<std::uint64_t>(fields) != kOptionMagic) throw Stream::Ended();
    const Answer answer{stream, disk, take<Option>(fields), (flags & kNoZeroes) == 0};
    const auto length = take<std::uint32_t>(fields);
    // That option has no way to refuse.
    if (answer.option == Option::export_name && length != 0) throw Stream::Ended();
    if (length > kLongestOption) {
      co_await stream.skip(length);
      answer.refuse(OptionReply::too_big, "an option may have 8,192 bytes");
      continue;
    }
    data.resize(length);
    co_await stream.receive(data);
    if (answer.to(data)) co_return Export{disk.size(), disk.is_read_only()};
  }
}

}  // namespace manaq::nbd
