// What the UDP link makes of datagrams, from a socket on loopback.
#include <netinet/udp.h>

#include "softnic/link/frames.hpp"
#include "softnic/link/udp/inbox.hpp"

namespace manaq::softnic::udp {
namespace {

class UdpInbox : public testing::Test {
 protected:
  static constexpr std::uint32_t kBufferBytes = 1 << 20;

  UdpInbox() {
    set_option(socket_.get(), IPPROTO_IP, IP_RECVTOS, 1);
    set_option(socket_.get(), IPPROTO_IP, IP_PKTINFO, 1);
    SocketAddress address({loopback_, 0});
    EXPECT_EQ(bind(socket_.get(), address.get(), SocketAddress::size()), 0);
  }

  // From a port of the given kind, with an ICRC for that identification. `flip` is a bit to damage.
  void send_packet(bool is_foreign, std::uint16_t identification, int ecn = 0,
                   std::optional<std::size_t> flip = {}, std::size_t copies = 1) {
    const Descriptor from(socket(AF_INET, SOCK_DGRAM, 0));
    auto port = static_cast<std::uint16_t>(is_foreign ? kFirstForeignPort : 0x8000);
    for (SocketAddress own({loopback_, port});
         bind(from.get(), own.get(), SocketAddress::size()) != 0;)
      own = SocketAddress({loopback_, ++port});
    const wire::HeaderTemplate path({{}, {}, loopback_, loopback_, port, 64, 0, 0, false});
    std::array<std::byte, 42 + 64> frame{};
    const std::span<std::byte> datagram = std::span(frame).last(64);
    path.write(frame.data(), wire::kUdpBytes + 64);
    std::ranges::fill(datagram, std::byte{7});
    store(&frame[wire::kIpOffset + offsetof(rte_ipv4_hdr, packet_id)], swap16(identification));
    store(&datagram[60],
          wire::kIcrc.of({&frame[wire::kIpOffset], &datagram[60]}, wire::IpVersion::v4));
    if (flip) datagram[*flip / 8] ^= std::byte{1} << *flip % 8;

    SocketAddress to(local_end(socket_.get()));
    set_option(from.get(), IPPROTO_IP, IP_TOS, ecn);
    set_option(from.get(), IPPROTO_UDP, UDP_SEGMENT, 64);
    std::vector<std::byte> all;
    while (copies-- != 0) all.insert(all.end(), datagram.begin(), datagram.end());
    ASSERT_EQ(sendto(from.get(), all.data(), all.size(), 0, to.get(), SocketAddress::size()),
              all.size());
  }

  void await_datagram(std::uint32_t buffer_bytes = kBufferBytes) {
    EXPECT_TRUE(eventually([&] {
      inbox_.read(socket_.get(), buffer_bytes);
      return !inbox_.empty();
    }));
  }

  // The ECN bits of the next frame, if it is whole.
  std::optional<int> next(std::uint32_t buffer_bytes = kBufferBytes) {
    await_datagram(buffer_bytes);
    Inbox::Headers headers{};
    const std::optional<RxFrame> frame = inbox_.frame(headers);
    inbox_.pop();
    if (!frame) return std::nullopt;
    EXPECT_EQ(wire::roce_version({frame->headers, frame->bytes.size()}), wire::IpVersion::v4);
    return std::to_integer<int>(frame->headers[wire::kIpOffset + 1]);
  }

  IpAddress loopback_ = IpAddress::parse("127.0.0.1");
  Descriptor socket_{socket(AF_INET, SOCK_DGRAM, 0)};
  Inbox inbox_{{}};
};

TEST_F(UdpInbox, FindsAnyIdentificationOfAnotherStackAndOnlyASegmentsOfOurs) {
  for (const std::uint16_t identification : std::array<std::uint16_t, 5>{0, 1, 63, 64, 0xFFFF}) {
    for (const bool is_foreign : {false, true}) {
      send_packet(is_foreign, identification);
      EXPECT_EQ(next().has_value(), is_foreign || identification < 64) << identification;
    }
  }
}

TEST_F(UdpInbox, ACopyHasTheIcrcOfItsOwnHeadersWhateverTheIdentificationWas) {
  set_option(socket_.get(), IPPROTO_UDP, UDP_GRO, 1);
  send_packet(true, 7, 0, {}, 2);  // the second's is then guessed to be 8
  std::array<std::byte, 128> room{};
  for (int count = 0; count < 2; ++count, inbox_.pop()) {
    if (inbox_.empty()) await_datagram();
    const std::span<std::byte> copy = inbox_.copy_to(room).value();
    ASSERT_EQ(copy.size(), 42 + 64);
    EXPECT_EQ(load<std::uint32_t>(&copy[102]),
              wire::kIcrc.of(copy.first(102).subspan(wire::kIpOffset), wire::IpVersion::v4));
  }
}

TEST_F(UdpInbox, RefusesEachDamagedBit) {
  for (std::size_t bit = 5 * 8; bit < 64 * 8; ++bit) {  // the ICRC leaves out the fifth byte
    send_packet(bit % 2 == 0, 9, 0, bit);
    EXPECT_EQ(next(), std::nullopt) << bit;
  }
}

TEST_F(UdpInbox, KeepsARoutersMarkAndAddsItsOwnWhenTheSocketFills) {
  for (const int ecn : {0, 2, 3}) {
    send_packet(false, 0, ecn);
    EXPECT_EQ(next(), ecn);
    send_packet(false, 0, ecn);
    EXPECT_EQ(next(100), ecn != 0 ? 3 : 0);
  }
}

}  // namespace
}  // namespace manaq::softnic::udp
