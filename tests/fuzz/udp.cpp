// Datagrams that come to the UDP link's sockets, by way of loopback: to an engine's, and to the one
// for QP 1 and probes.
#include <netinet/udp.h>
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>

#include "bus/udp_socket.hpp"
#include "cm/wire.hpp"
#include "fuzz/target.hpp"
#include "softnic/link/udp/cm_addressee.hpp"
#include "softnic/link/udp/probes.hpp"
#include "softnic/link/udp/socket_group.hpp"
#include "softnic/link/udp/udp_queue.hpp"
#include "wire/icrc_changes.hpp"
#include "wire/path_probe.hpp"

namespace manaq::fuzz {
namespace {

namespace udp = softnic::udp;

struct UdpSource {
  Descriptor socket;
  Endpoint end;
};

// One that has been sent, and what the link must make of it.
struct SentDatagram {
  static constexpr std::size_t kShortest = sizeof(wire::Bth) + wire::kIcrcBytes;

  [[nodiscard]] bool is_ipv4() const { return destination.is_ipv4(); }
  [[nodiscard]] bool is_foreign() const { return source->end.port >= udp::kFirstForeignPort; }
  [[nodiscard]] std::span<std::byte> payload() { return std::span(frame).last(bytes); }
  [[nodiscard]] bool has_roce_size() const {
    return bytes >= kShortest && bytes % 4 == 0 &&
           frame.size() - wire::kIpOffset - wire::kIcrcBytes <= wire::kMostCoveredBytes;
  }
  [[nodiscard]] std::uint32_t icrc_for(std::uint32_t identification, bool may_fragment) const {
    std::vector<std::byte> copy(frame.begin(), frame.end() - wire::kIcrcBytes);
    const std::span<std::byte> packet = std::span(copy).subspan(wire::kIpOffset);
    if (!is_ipv4()) return wire::kIcrc.of(packet, wire::IpVersion::v6);
    store(&packet[offsetof(rte_ipv4_hdr, packet_id)],
          swap32(identification << 16 | (may_fragment ? 0 : RTE_IPV4_HDR_DF_FLAG)));
    return wire::kIcrc.of(packet, wire::IpVersion::v4);
  }
  [[nodiscard]] bool fits(std::uint32_t identification, bool may_fragment) const {
    return has_roce_size() && load<std::uint32_t>(&frame[frame.size() - wire::kIcrcBytes]) ==
                                  icrc_for(identification, may_fragment);
  }
  // Damage may happen to look like another identification.
  [[nodiscard]] bool may_pass() const {
    if (must_pass || !is_ipv4()) return must_pass;
    for (std::uint32_t id = 0; id < (is_foreign() ? 0x10000 : 2 * udp::kMostSegments); ++id) {
      if (fits(id, false) || (is_foreign() && fits(id, true))) return true;
    }
    return false;
  }
  // Up to the ICRC. A full socket may have marked it.
  [[nodiscard]] bool is(std::span<const std::byte> got) const {
    const auto is_with = [&](const std::vector<std::byte>& headers) {
      return std::ranges::equal(got.first(headers.size()), headers);
    };
    const std::size_t start = frame.size() - bytes;
    return bytes >= kShortest && got.size() == frame.size() - wire::kIcrcBytes &&
           std::ranges::equal(got.subspan(start),
                              std::span(frame).first(got.size()).subspan(start)) &&
           (is_with(headers(traffic_class)) ||
            (traffic_class % 4 != 0 && is_with(headers(traffic_class | 3))));
  }
  [[nodiscard]] std::vector<std::byte> headers(std::uint8_t with_class) const {
    const wire::HeaderTemplate path({bus::kMacOfOtherHosts,
                                     {},
                                     source->end.address,
                                     destination,
                                     source->end.port,
                                     64,
                                     static_cast<std::uint8_t>(with_class / 4),
                                     0,
                                     false,
                                     static_cast<std::uint8_t>(with_class % 4)});
    std::vector<std::byte> made(64);
    path.write(made.data(), wire::kUdpBytes + bytes);
    made.resize(path.bytes());
    return made;
  }

  const UdpSource* source;
  IpAddress destination;
  std::uint8_t traffic_class;
  std::uint32_t bytes;
  std::vector<std::byte> frame = {};
  bool must_pass = false;
};

class UdpDatagrams final : public Target {
 public:
  UdpDatagrams() {
    for (const IpAddress& address : addresses_) {
      for (const std::uint16_t first : {std::uint16_t{0x8000}, udp::kFirstForeignPort})
        add_source(address, first);
    }
    queue_.add({.number = 1, .name = nullptr, .socket = engines_.get()});
  }

  void run(Input& input) override {
    while (!input.empty()) {
      const bool is_shared = input.one_in(2);
      const int socket = (is_shared ? shared_ : engines_).get();
      do {
        send_run(input, socket);
      } while (!input.one_in(4) && !input.empty() &&
               udp::SocketUse::of(socket).unread_bytes < kBufferBytes / 2);
      is_shared ? read_shared() : read_engines();
      ensure(udp::SocketUse::of(socket).unread_bytes == 0, "all is read");
    }
  }

 private:
  static constexpr std::uint32_t kBufferBytes = 128 << 10;
  static constexpr std::uint32_t kMadOffset = sizeof(wire::Bth) + sizeof(wire::Deth);
  static constexpr std::size_t kSerialOffset = 10;

  // A host may have no IPv6.
  void add_source(const IpAddress& address, std::uint16_t port) {
    Descriptor made(socket(address.is_ipv4() ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    for (; bind(made.get(), SocketAddress({address, port}).get(), SocketAddress::size()) != 0;
         ++port) {
      if (errno != EADDRINUSE) return;
    }
    sources_.push_back({std::move(made), {address, port}});
  }

  [[nodiscard]] Descriptor open_socket() const {
    Descriptor made = udp::receiving_socket(loopback_, 2 * kBufferBytes);
    ensure(bus::bind_to_port(made, 0) == 0, "there is a port");
    return made;
  }

  void fill(Input& input, SentDatagram& datagram, std::uint32_t kind, std::uint16_t id) {
    datagram.frame = datagram.headers(datagram.traffic_class);
    datagram.frame.resize(datagram.frame.size() + datagram.bytes,
                          static_cast<std::byte>(++serial_));
    const std::span<std::byte> payload = datagram.payload();
    const auto put = [&](std::size_t at, const auto& value) {
      if (payload.size() >= at + sizeof value) store(&payload[at], value);
    };
    if (kind == 1) put(0, wire::PathProbe::kQuestion);
    if (kind >= 2) {
      put(offsetof(wire::Bth, destination), swap32(hw::kGsiQpn));
      cm::wire::Mad mad{.attribute = static_cast<cm::wire::Attribute>(0x10 + input.below(10))};
      input.damage(std::span(mad.body).first(16));
      put(kMadOffset, mad);
    }
    if (input.one_in(8)) input.damage(payload);
    put(kSerialOffset, serial_);
    const bool may_fragment = input.one_in(16);
    if (datagram.has_roce_size())
      put(payload.size() - wire::kIcrcBytes, datagram.icrc_for(id, may_fragment));
    if (input.one_in(8)) input.damage(payload);
    put(kSerialOffset, serial_);  // so that no two are alike
    datagram.must_pass =
        datagram.fits(id, may_fragment) && (!datagram.is_ipv4() || datagram.is_foreign() ||
                                            (id < udp::kMostSegments && !may_fragment));
  }

  // In one piece, as GRO gives them: of one size, and perhaps a shorter last.
  void send_run(Input& input, int socket) {
    const UdpSource& source = sources_[input.below(sources_.size())];
    const bool is_ipv4 = source.end.address.is_ipv4();
    SentDatagram like{.source = &source,
                      .destination = is_ipv4 && input.one_in(8) ? not_ours_ : source.end.address,
                      .traffic_class = input.byte(),
                      .bytes = input.one_in(8) ? input.below(9300) : 4 * input.below(80)};
    const std::uint32_t segment = like.bytes;
    const std::uint32_t kind = input.below(4);
    const std::uint32_t most = segment == 0 ? 1 : std::min(udp::kMostSegments, 60'000 / segment);
    const std::uint32_t count = input.one_in(4) ? 1 + input.below(most) : 1;
    std::vector<std::byte> all;
    for (std::uint32_t i = 0, id = 0; i < count; ++i, ++id) {
      if (i != 0 && i == count - 1 && input.one_in(2)) like.bytes = 1 + input.below(segment);
      if (input.one_in(4)) id = input.below(input.one_in(2) ? 0x10000 : 128);
      SentDatagram& datagram = sent_.emplace_back(like);
      fill(input, datagram, kind, static_cast<std::uint16_t>(id));
      all.insert(all.end(), datagram.payload().begin(), datagram.payload().end());
    }
    if (segment == 0) sent_.pop_back();  // it is passed over

    udp::DatagramControls controls;
    controls.add(is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6, is_ipv4 ? IP_TOS : IPV6_TCLASS,
                 int{like.traffic_class});
    if (count != 1) controls.add(IPPROTO_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(segment));
    iovec part{all.data(), all.size()};
    SocketAddress to({like.destination, local_end(socket).port});
    const msghdr message = controls.to_send({&part, 1}, &to);
    const std::uint32_t before = udp::SocketUse::of(socket).unread_bytes;
    ensure(sendmsg(source.socket.get(), &message, 0) == std::ssize(all), "the kernel takes it");
    const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    for (; udp::SocketUse::of(socket).unread_bytes == before; std::this_thread::yield())
      ensure(std::chrono::steady_clock::now() < end, "the kernel delivers it");
  }

  static bool is_readable(int socket, int milliseconds = 0) {
    pollfd readable{socket, POLLIN, 0};
    return poll(&readable, 1, milliseconds) == 1;
  }

  void refuse_oldest() {
    ensure(!sent_.front().must_pass, "a whole datagram is passed on, with its own headers");
    sent_.pop_front();
  }

  void read_engines() {
    const std::uint64_t total = link_.damaged() + sent_.size();
    std::uint64_t passed = 0;
    for (int turns = 0; link_.damaged() + passed < total || is_readable(engines_.get()); ++turns) {
      ensure(turns < 1000, "each datagram is passed on or counted");
      for (const softnic::RxFrame& frame : queue_.receive(true)) {
        std::vector<std::byte> got(frame.bytes.size());
        std::ignore = frame.copy_to(got);
        while (!sent_.empty() && !sent_.front().is(got)) refuse_oldest();
        ensure(!sent_.empty() && sent_.front().may_pass(), "only a whole datagram is passed on");
        sent_.pop_front();
        ++passed;
      }
    }
    ensure(link_.damaged() + passed == total, "none is counted twice");
    while (!sent_.empty()) refuse_oldest();
  }

  void read_shared() {
    while (is_readable(shared_.get())) {
      for (inbox_.read(shared_.get(), kBufferBytes / 4); !inbox_.empty(); inbox_.pop()) {
        ensure(!sent_.empty(), "no datagram is made up");
        if (!check_probe(sent_.front())) check_copy(sent_.front());
        sent_.pop_front();
      }
    }
    ensure(sent_.empty(), "no datagram is lost");
  }

  bool check_probe(SentDatagram& sent) {
    using wire::PathProbe;
    const bool is_probe = sent.bytes >= sizeof(PathProbe) &&
                          load<PathProbe::Mark>(sent.payload().data()) == PathProbe::kQuestion;
    ensure(udp::answer_probe(inbox_, shared_.get(), addresses_, loopback_.index) == is_probe,
           "probes are told from packets");
    const int asker = sent.source->socket.get();
    const bool is_due = is_probe && sent.destination != not_ours_;
    ensure(is_readable(asker, is_due ? 60'000 : 0) == is_due, "only our own probes are answered");
    if (!is_due) return is_probe;
    PathProbe answer;
    ensure(recv(asker, &answer, sizeof answer, MSG_TRUNC) == sizeof answer &&
               answer.mark == PathProbe::kAnswer && swap16(answer.bytes) == sent.bytes &&
               Endpoint{answer.source, swap16(answer.source_port)} == sent.source->end &&
               answer.destination == sent.destination,
           "an answer describes its probe, and is no longer");
    return true;
  }

  void check_copy(const SentDatagram& sent) {
    const std::optional<std::span<std::byte>> copy = inbox_.copy_to(room_);
    ensure(copy ? sent.may_pass() : !sent.must_pass, "just the whole datagrams are copied");
    if (!copy) return;
    ensure(copy->empty() == (sent.frame.size() > room_.size()), "a copy is made if it fits");
    if (copy->empty()) return;
    ensure(sent.is(copy->first(copy->size() - wire::kIcrcBytes)) &&
               load<std::uint32_t>(copy->last(wire::kIcrcBytes).data()) == sent.icrc_for(0, false),
           "a copy has its own headers, and their ICRC");
    check_addressee(std::vector(copy->begin(), copy->end()), sent.bytes);
  }

  // By the connection manager's own structures.
  void check_addressee(const std::vector<std::byte>& frame, std::uint32_t bytes) {
    using namespace cm::wire;
    const std::byte* bth = &frame[frame.size() - bytes];
    const std::optional<udp::CmAddressee> addressee = udp::CmAddressee::of(frame);
    const bool is_for_qp1 = swap32(load<wire::Bth>(bth).destination) << 8 == hw::kGsiQpn << 8;
    ensure(addressee.has_value() == (is_for_qp1 && bytes >= kMadOffset + sizeof(Mad)),
           "just the messages for QP 1 have an addressee");
    if (!addressee) return;
    const auto mad = load<Mad>(bth + kMadOffset);
    softnic::Directory& process = link_.directory();
    const bool looks_up = mad.attribute.get() == Attribute::sidr_req;
    if (looks_up || mad.attribute.get() == Attribute::req) {
      const ServiceId service =
          (looks_up ? mad.as<SidrReq>().service : mad.as<Req>().service).get();
      const std::size_t bit =
          softnic::Directory::bit_of({looks_up, static_cast<std::uint16_t>(service)});
      ensure(!addressee->is(process), "a request is for a listener only");
      process.first_listeners.set(bit);
      ensure(addressee->is(process), "a request is for the listener on its port");
      return process.first_listeners.clear(bit);
    }
    const bool is_found = mad.attribute.get() == Attribute::sidr_rep;
    const CommId id = (is_found ? mad.as<SidrRep>().request_id : mad.as<Rej>().remote_id).get();
    process.number = static_cast<std::uint8_t>(raw(id) >> 24);
    ensure(addressee->is(process) && addressee->is_everyone() == (process.number == 0),
           "any other message is for the process that made its ID");
  }

  softnic::KernelInterface loopback_ = softnic::KernelInterface::named("lo");
  std::array<IpAddress, 2> addresses_{IpAddress::parse("127.0.0.1"), IpAddress::parse("::1")};
  IpAddress not_ours_ = IpAddress::parse("127.0.0.2");
  std::vector<UdpSource> sources_;
  Descriptor engines_ = open_socket();
  Descriptor shared_ = open_socket();
  softnic::Link link_{4200, {}};
  Epoll epoll_;
  udp::Queue queue_{{link_, addresses_, loopback_.index, kBufferBytes / 4, -1, epoll_}};
  udp::Inbox inbox_{{}};
  std::vector<std::byte> room_{softnic::frame_bytes(link_.mtu()) + wire::kIcrcBytes};
  std::deque<SentDatagram> sent_;
  std::uint16_t serial_ = 0;
};

}  // namespace

std::unique_ptr<Target> udp_datagrams() { return std::make_unique<UdpDatagrams>(); }

}  // namespace manaq::fuzz
