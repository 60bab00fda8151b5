// The adapter's Ethernet device, driven as Linux drives it. WQEs and CQEs are spelled in bare
// numbers here, so that a slip in src/hw/ shows.
#include <gtest/gtest.h>

#include <cstring>
#include <utility>

#include "driver/gdma/region.hpp"
#include "net/octets.hpp"
#include "support/devices.hpp"
#include "support/rig.hpp"

namespace manaq::test {
namespace {

using Frames = std::vector<Octets>;
using Types = std::vector<std::uint32_t>;

constexpr std::uint32_t kIpv4 = 1 << 2;
constexpr std::uint32_t kIpv6 = 1 << 3;
constexpr std::uint32_t kIpSum = 1 << 4;
constexpr std::uint32_t kTcpSum = 1 << 5;
constexpr std::uint32_t kUdpSum = 1 << 6;
constexpr std::uint32_t kNoCqe = 1 << 7;

const Octets kOutward = hex("020000000002 020000000001");
const Octets kInward = hex("020000000001 020000000002");

struct Version {
  std::uint32_t flag;
  std::uint32_t transport;
  Octets from;
  Octets to;
};
const std::array<Version, 2> kVersions{
    {{kIpv4, 34, hex("c0000201"), hex("c0000202")},
     {kIpv6, 54, hex("20010db8") + Octets(12, 1), hex("20010db8") + Octets(12, 2)}}};

Octets pattern(std::size_t size) {
  Octets octets(size);
  for (std::size_t i = 0; i < size; ++i) octets[i] = static_cast<std::uint8_t>(i * 7 + i / 251);
  return octets;
}

Octets plain(std::size_t size, const Octets& addresses = kOutward) {
  return addresses + hex("88b5") + pattern(size - 14);
}

// With a timestamp option.
Octets tcp_header(std::uint32_t sequence, std::uint8_t flags) {
  return hex("c001 1389") + be16(sequence >> 16) + be16(sequence) + hex("00000009") +
         Octets{0x80, flags} + hex("ffff 0000 0000 0101080a 00000001 00000002");
}

// As it goes on the wire, or with only the pseudo-header summed, as a driver hands it over.
Octets summed(const Version& ip, std::uint8_t protocol, const Octets& segment, bool whole = true,
              std::uint16_t id = 0) {
  const Octets pseudo = pseudo_header(ip.from, ip.to, protocol, segment.size());
  const Octets sum = whole ? checksum(pseudo + segment) : ones_sum(pseudo);
  return kOutward +
         ip_packet(ip.from, ip.to, protocol, patched(segment, protocol == 6 ? 16 : 6, sum), 64, id);
}

struct Oob {
  std::uint32_t flags = 0;
  std::uint32_t transport = 0;
  std::uint32_t mss = 0;
  std::optional<std::uint32_t> tagging = {};
  std::uint32_t wrong_vport_offset = 0;  // is added to the right one, as is the next
  std::uint32_t wrong_key = 0;
};

struct Queue {
  Queue(const driver::Registration& device, hw::QueueType type, hw::QueueId eq)
      : memory(device.function().bus(), 2 * kPageBytes),
        page(device.function().bar().doorbell_page(device.grant().doorbell_page)) {
    driver::Region wq(device.function(), memory, memory.page(0));
    driver::Region cq(device.function(), memory, memory.page(1));
    ids = device.call(hw::CreateWq{.vport = device.call(hw::QueryVport{}).vport,
                                   .type = type,
                                   .wq_region = wq.handle(),
                                   .cq_region = cq.handle(),
                                   .wq_bytes = kPageBytes,
                                   .cq_bytes = kPageBytes,
                                   .eq = eq});
    wq.taken_over();
    cq.taken_over();
    source = raw(ids.wq) | (type == hw::QueueType::sq ? 1 << 24 : 0);
  }

  void post(std::vector<std::uint32_t> words, std::uint32_t doorbell) {
    words.resize((words.size() + 7) / 8 * 8);
    for (const std::uint32_t word : words)
      store(&memory.page(0)[std::exchange(tail, tail + 4) % kPageBytes], word);
    page.ring(doorbell, raw(ids.wq) | std::uint64_t{tail} << 32);
  }

  // Of the new CQEs.
  Types types() {
    Types all;
    for (;; ++read) {
      const auto cqe = load<std::array<std::uint32_t, 16>>(&memory.page(1)[read % 64 * 64]);
      if (cqe[15] >> 29 != read / 64 % 8) return all;
      EXPECT_EQ(cqe[15] & 0x1FF'FFFF, source);
      EXPECT_EQ(cqe[0] >> 6, 1);
      all.push_back(cqe[0] & 63);
      last = cqe;
    }
  }

  driver::DmaMemory memory;
  bus::DoorbellPage page;
  hw::CreateWq::Response ids;
  std::uint32_t source;
  std::uint32_t tail = 0;
  std::size_t read = 64;
  std::array<std::uint32_t, 16> last{};
};

class EthernetTest : public testing::Test {
 protected:
  EthernetTest() { steer(hw::Switch::on); }
  ~EthernetTest() override { driver_of(host.device)->health().give_up("the test is over"); }

  void steer(hw::Switch receive) {
    device.call(hw::ConfigureVportRx{
        .vport = vport, .receive = receive, .sets_default = 1, .default_queue = rq.ids.handle});
  }

  // Returns where the bytes are.
  std::size_t add_sge(std::vector<std::uint32_t>& words, const Octets& bytes,
                      std::uint32_t wrong_key = 0) {
    const std::size_t at = std::exchange(used, used + bytes.size() + 1);
    std::ranges::copy(std::as_bytes(std::span(bytes)), &buffers.bytes()[at]);
    const std::uint64_t address = buffers.bus_address(buffers.bytes()) + at;
    for (const std::uint64_t word :
         {address, address >> 32, std::uint64_t{device.grant().bus_address_key + wrong_key},
          bytes.size()}) {
      words.push_back(static_cast<std::uint32_t>(word));
    }
    return at;
  }

  void post(const Frames& parts, const Oob& oob = {}) {
    std::vector<std::uint32_t> words{
        0,
        static_cast<std::uint32_t>(parts.size()) | (oob.tagging ? 6 : 2) << 8 |
            (oob.mss != 0 ? 1 << 11 : 0) | oob.mss << 16,
        (oob.tagging ? 1 : 0) | oob.flags | raw(sq.ids.cq) << 8,
        oob.transport | raw(sq.ids.wq) >> 10 << 10 | (vport_offset + oob.wrong_vport_offset) << 24};
    if (oob.tagging) words.insert(words.end(), {*oob.tagging, 0, 0, 0});
    for (const Octets& part : parts) add_sge(words, part, oob.wrong_key);
    sq.post(words, 0x000);
  }

  void run() {
    for (int i = 0; i < 256; ++i) host.poll();
  }
  Frames send(const Frames& parts, const Oob& oob = {}) {
    post(parts, oob);
    run();
    return host.tap.take();
  }
  void arrive(const Octets& frame) {
    host.tap.put(frame);
    run();
  }

  std::size_t post_buffer(std::size_t size, std::uint32_t wrong_key = 0) {
    std::vector<std::uint32_t> words{0, 1 | 2 << 8, 0, 0};
    const std::size_t at = add_sge(words, Octets(size), wrong_key);
    rq.post(words, 0x400);
    return at;
  }
  Octets contents(std::size_t at, std::size_t size) const {
    const auto* start = reinterpret_cast<const std::uint8_t*>(&buffers.bytes()[at]);
    return {start, start + size};
  }

  Types notified() {
    Types cqs;
    driver::read_events(events.reader(), [&](hw::EqeType, std::uint32_t cq) { cqs.push_back(cq); });
    return cqs;
  }
  using Counts = std::map<std::size_t, std::uint64_t>;
  Counts counts() const {
    Counts moved;
    const auto all = device.call(hw::QueryStatistics{}).counters;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i] != 0) moved[i] = all[i];
    }
    return moved;
  }

  Time now{};
  Host host{1, {.adapter = {.mtu = 1500}, .log = {LogLevel::off}}, now};
  const driver::Registration& device = test::gdma_of(host.device).ethernet();
  hw::VportHandle vport = device.call(hw::QueryVport{}).vport;
  std::uint32_t vport_offset =
      device
          .call(hw::ConfigureVportTx{.vport = vport, .doorbell_page = device.grant().doorbell_page})
          .vport_offset;
  driver::EventQueue events{device, 1};
  driver::DmaMemory buffers{device.function().bus(), 1 << 20};
  std::size_t used = 0;
  Queue sq{device, hw::QueueType::sq, events.id()};
  Queue rq{device, hw::QueueType::rq, events.id()};
};

TEST_F(EthernetTest, GathersPadsAndCompletesUnlessToldNotTo) {
  const Octets frame = plain(1514);
  Frames parts;
  for (std::size_t at = 0; at < frame.size(); at += 51) parts.push_back(slice(frame, at, 51));
  for (int lap = 0; lap < 20; ++lap) {  // so that WQEs straddle the ring's end
    ASSERT_EQ(send(parts), Frames{frame});
    ASSERT_EQ(send({plain(20)}, {.flags = kNoCqe}), Frames{padded(plain(20))});
    ASSERT_EQ(sq.types(), Types{32});
  }
  EXPECT_EQ(counts(), (Counts{{19, 20 * 1574}, {20, 40}, {21, 20 * 1574}}));
}

TEST_F(EthernetTest, FillsChecksums) {
  for (const Version& ip : kVersions) {
    const Octets tcp = tcp_header(1, 0x18) + pattern(333);
    const Octets udp = hex("c001 0035") + be16(8 + 77) + be16(0) + pattern(77);
    Octets given = summed(ip, 6, tcp, false);
    if (ip.flag == kIpv4) given = patched(given, 24, hex("beef"));
    EXPECT_EQ(send({given}, {ip.flag | kIpSum | kTcpSum, ip.transport}),
              Frames{summed(ip, 6, tcp)});
    EXPECT_EQ(send({summed(ip, 17, udp, false)}, {ip.flag | kUdpSum}), Frames{summed(ip, 17, udp)});

    const Octets sums_to_zero =
        patched(patched(udp, 8, be16(0)), 8,
                slice(summed(ip, 17, patched(udp, 8, be16(0))), ip.transport + 6, 2));
    EXPECT_EQ(slice(send({summed(ip, 17, sums_to_zero, false)}, {ip.flag | kUdpSum}).at(0),
                    ip.transport + 6, 2),
              hex("ffff"));
  }
}

TEST_F(EthernetTest, SegmentsTcp) {
  constexpr std::uint32_t kMss = 1428;
  constexpr std::uint32_t kFirst = 0xFFFF'F000;
  const Octets payload = pattern(65'001);
  for (const Version& ip : kVersions) {
    Octets headers = summed(ip, 6, tcp_header(kFirst, 0x99), false, 0xFFFE);  // CWR, ACK, PSH, FIN
    headers = patched(headers, ip.transport + 16, ones_sum(pseudo_header(ip.from, ip.to, 6, 0)));
    headers = ip.flag == kIpv4 ? patched(patched(headers, 16, be16(0)), 24, be16(0))
                               : patched(headers, 18, be16(0));
    const Frames frames = send({headers, slice(payload, 0, 5000), slice(payload, 5000)},
                               {ip.flag | kIpSum | kTcpSum, ip.transport, kMss});
    ASSERT_EQ(frames.size(), 46);
    for (std::uint32_t i = 0; i < frames.size(); ++i) {
      const auto flags =
          static_cast<std::uint8_t>(0x10 | (i == 0 ? 0x80 : 0) | (i == 45 ? 0x09 : 0));
      const Octets segment = tcp_header(kFirst + i * kMss, flags) + slice(payload, i * kMss, kMss);
      ASSERT_EQ(frames[i], summed(ip, 6, segment, true, static_cast<std::uint16_t>(0xFFFE + i)))
          << i;
    }
    EXPECT_EQ(sq.types(), Types{32});
  }
}

TEST_F(EthernetTest, InsertsAVlanTagAfterTheOffloads) {
  const Version& ip = kVersions[0];
  const Octets tcp = tcp_header(1, 0x10) + pattern(1448);
  EXPECT_EQ(send({summed(ip, 6, tcp, false)},
                 {kIpv4 | kTcpSum, 34, 0, 1 << 3 | 5 << 16 | 1 << 19 | 0x123U << 20}),
            Frames{kOutward + hex("8100 b123") + slice(summed(ip, 6, tcp), 12)});
}

TEST_F(EthernetTest, NamesWhatIsWrongWithAFrameAndGoesOn) {
  const Octets tcp = summed(kVersions[0], 6, tcp_header(1, 0x10), false);
  const std::vector<std::tuple<std::uint32_t, Frames, Oob>> cases{
      {33, {plain(60, kInward)}, {.flags = kNoCqe}},
      {34, {plain(1515)}, {}},
      {34, {tcp, pattern(3000)}, {kIpv4 | kTcpSum, 34, 1449}},
      {35, {tcp}, {.flags = 1}},
      {35, {tcp}, {.flags = 1 << 30}},
      {35, {tcp}, {kTcpSum, 34}},
      {35, {tcp}, {.tagging = 1}},
      {36, {tcp}, {kIpv6 | kTcpSum, 54}},
      {37, {slice(tcp, 0, 13)}, {}},
      {37, {tcp}, {kIpv4 | kTcpSum, 47}},
      {37, {tcp}, {kIpv4 | kTcpSum, 20}},
      {37, {patched(tcp, 14, {0x4F})}, {kIpv4 | kIpSum}},
      {37, {slice(tcp, 0, 40), pattern(3000)}, {kIpv4 | kTcpSum, 34, 1000}},
      {39, {tcp}, {.wrong_vport_offset = 1}},
      {41, {tcp}, {.tagging = 1 << 3 | 0xFFFU << 20}},
  };
  for (const auto& [type, parts, oob] : cases) {
    EXPECT_EQ(send(parts, oob), Frames{}) << type;
    EXPECT_EQ(sq.types(), Types{type});
  }
  EXPECT_EQ(counts(), (Counts{{11, 1}, {12, 1}, {13, 1}, {14, 1}, {17, 2}, {18, 9}}));
  EXPECT_EQ(send({plain(60)}), Frames{plain(60)});
}

TEST_F(EthernetTest, AWrongKeyDisablesItsQueue) {
  EXPECT_EQ(send({plain(60)}, {.wrong_key = 1}), Frames{});
  EXPECT_EQ(send({plain(60)}), Frames{});
  EXPECT_EQ(sq.types(), Types{42});
  const std::size_t at = post_buffer(100, 1);
  arrive(plain(60, kInward));
  EXPECT_EQ(rq.types(), Types{});
  EXPECT_EQ(contents(at, 100), Octets(100));
}

TEST_F(EthernetTest, AWqeThatOverrunsTheTailDisablesTheQueue) {
  sq.post({0, 30 | 2 << 8}, 0x000);
  EXPECT_EQ(sq.types(), Types{42});
}

TEST_F(EthernetTest, DropsAndCountsWhatFindsNoRoom) {
  const Octets headers = summed(kVersions[0], 6, tcp_header(1, 0x10), false);
  post({headers, pattern(2000)}, {kIpv4 | kTcpSum, 34, 1});
  EXPECT_EQ(sq.types(), Types{32});
  EXPECT_GT(counts()[26], 0);
  EXPECT_EQ(counts()[20] + counts()[26], 2000);
}

TEST_F(EthernetTest, ReceivesItsOwnBroadcastAndMulticastFrames) {
  arrive(plain(60, kInward));
  for (const char* destination : {"020000000001", "ffffffffffff", "333300000001"}) {
    const Octets frame = patched(plain(1514, kInward), 0, hex(destination));
    const std::size_t at = post_buffer(1514);
    arrive(plain(60, hex("020000000003 020000000002")));
    arrive(frame);
    EXPECT_EQ(rq.types(), Types{1});
    EXPECT_EQ(rq.last[2], 1514);
    EXPECT_EQ(contents(at, 1514), frame);
  }
  post_buffer(1514);
  steer(hw::Switch::off);
  arrive(plain(60, kInward));
  EXPECT_EQ(rq.types(), Types{});
  EXPECT_EQ(
      counts(),
      (Counts{
          {0, 1}, {1, 1}, {2, 3 * 1514}, {3, 1}, {4, 1514}, {5, 1}, {6, 1514}, {7, 1}, {8, 1514}}));
}

TEST_F(EthernetTest, ATooLongFrameUsesUpABufferAndAFenceDoesNot) {
  const std::size_t small = post_buffer(99);
  const std::size_t large = post_buffer(100);
  arrive(plain(100, kInward));
  device.call(hw::FenceRq{.handle = rq.ids.handle});
  arrive(kInward + hex("8100 a007") + slice(plain(100), 12));
  EXPECT_EQ(rq.types(), (Types{4, 3, 1}));
  EXPECT_EQ(contents(small, 100), Octets(100));
  EXPECT_EQ(contents(large, 100), plain(100, kInward));
  EXPECT_EQ(rq.last[1], 1 << 12 | 7);
}

TEST_F(EthernetTest, CqsStartArmedAndNotifyOnceAnArm) {
  send({plain(60)});
  send({plain(60)});
  device.call(hw::FenceRq{.handle = rq.ids.handle});
  EXPECT_EQ(notified(), (Types{raw(sq.ids.cq), raw(rq.ids.cq)}));
  sq.page.ring(0x800, raw(sq.ids.cq) | std::uint64_t{66} << 32 | std::uint64_t{1} << 63);
  EXPECT_EQ(notified(), Types{});
  send({plain(60)});
  EXPECT_EQ(notified(), Types{raw(sq.ids.cq)});
}

TEST_F(EthernetTest, SteersByATableAtItsOffset) {
  const auto steer_by = [&](hw::WqHandle entry, std::uint16_t entries) {
    const std::array trailer{hw::WqHandle{0}, entry};  // later versions have 8 more bytes
    device.function().channel().call(hw::ConfigureVportRx{.vport = vport,
                                                          .table_entries = entries,
                                                          .table_offset = 120,
                                                          .hashing = hw::Switch::on,
                                                          .sets_default = 1,
                                                          .sets_table = 1},
                                     {.device = device.id(), .trailer = bytes_of(trailer)});
  };
  EXPECT_THROW(steer_by(sq.ids.handle, 1), Error);
  EXPECT_THROW(steer_by(rq.ids.handle, 2), Error);
  steer_by(rq.ids.handle, 1);
  post_buffer(100);
  arrive(plain(60, kInward));
  EXPECT_EQ(rq.types(), Types{1});
}

TEST_F(EthernetTest, RefusesWhatDoesNotExistOrIsInUse) {
  EXPECT_THROW(Queue(device, hw::QueueType::sq, events.id()), Error);
  EXPECT_THROW(device.call(hw::FenceRq{.handle = sq.ids.handle}), Error);
  EXPECT_THROW(device.call(hw::DestroyWq{.type = hw::QueueType::rq, .handle = sq.ids.handle}),
               Error);
  EXPECT_THROW(device.call(hw::DisableQueue{.id = events.id()}), Error);
  EXPECT_THROW(device.call(hw::ConfigureVportRx{.vport = hw::VportHandle{9}}), Error);
  EXPECT_THROW(device.call(hw::ConfigureVportRx{.vport = vport, .table_offset = 0}), Error);
  EXPECT_THROW(steer(hw::Switch{2}), Error);

  post_buffer(100);
  device.call(hw::DestroyWq{.type = hw::QueueType::rq, .handle = rq.ids.handle});
  EXPECT_THROW(steer(hw::Switch::on), Error);
  EXPECT_THROW(Queue(device, hw::QueueType::rq, hw::QueueId{99}), Error);
  arrive(plain(60, kInward));
  EXPECT_EQ(rq.types(), Types{});
}

TEST_F(EthernetTest, DeregisteringFreesTheQueues) {
  device.call(hw::DestroyWq{.type = hw::QueueType::rq, .handle = rq.ids.handle});
  device.call(hw::DestroyWq{.type = hw::QueueType::sq, .handle = sq.ids.handle});
  device.call(hw::DisableQueue{.id = events.id()});
  const Queue left_behind(device, hw::QueueType::rq, hw::CreateWq::kNoEq);
  device.call(hw::DeregisterDevice{});
  EXPECT_THROW(device.call(hw::ConfigureVportTx{.vport = vport,
                                                .doorbell_page = device.grant().doorbell_page}),
               Error);
  device.call(hw::RegisterDevice{});
  EXPECT_THROW(device.call(hw::FenceRq{.handle = left_behind.ids.handle}), Error);
  EXPECT_THROW(Queue(device, hw::QueueType::rq, hw::CreateWq::kNoEq), Error);  // not configured
}

}  // namespace
}  // namespace manaq::test
