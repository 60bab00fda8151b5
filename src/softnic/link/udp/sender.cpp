#include "softnic/link/udp/sender.hpp"

#include <netinet/udp.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "bus/udp_socket.hpp"
#include "wire/icrc_changes.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic::udp {
namespace {

constexpr std::uint16_t kFirstOwnPort = 0x8000;
constexpr std::chrono::milliseconds kLongestFull{50};
constexpr std::size_t kMostBytesPerSend = 65'507;

}  // namespace

Sender::Sender(Link& link, int interface, int buffer_bytes)
    : link_(link), interface_(interface), buffer_bytes_(buffer_bytes) {
  open();
}

void Sender::open() {
  Descriptor socket = bus::udp_socket();
  set_option(socket.get(), SOL_SOCKET, SO_SNDBUF, buffer_bytes_ / 2);
  set_option(socket.get(), SOL_SOCKET, SO_RCVBUF, 0);  // nothing reads it
  constexpr unsigned kPorts = kFirstForeignPort - kFirstOwnPort;
  const unsigned first = std::random_device()();
  std::uint16_t port = 0;
  errno = EADDRINUSE;
  for (unsigned tried = 0; tried != kPorts && errno == EADDRINUSE; ++tried) {
    port = static_cast<std::uint16_t>(kFirstOwnPort + (first + tried) % kPorts);
    errno = bus::bind_to_port(socket, port);
  }
  if (errno != 0) fail_with_errno("take a UDP port to send from");
  socket_ = std::move(socket);
  port_ = port;
}

// What waits for the ARP of dead neighbours fills the socket for seconds, and would hold up all
// else.
void Sender::on_full() noexcept {
  const auto now = std::chrono::steady_clock::now();
  if (now - full_since_.emplace(full_since_.value_or(now)) < kLongestFull) return;
  full_since_.reset();
  try {
    open();
  } catch (const std::exception& error) {
    log::info("a full socket cannot be replaced: {}", error.what());
  }
}

// The receiving host steers what GRO has joined by its first datagram alone. GRO joins none whose
// hop limits differ, so those for different sockets get different ones.
Flow Flow::of(std::span<const std::byte> frame, wire::IpVersion version) noexcept {
  const std::byte* ip = &frame[wire::kIpOffset];
  const std::uint32_t block = Directory::block_of(wire::qp_number_of(frame, version));
  const auto hop_limit = static_cast<std::uint8_t>(64 + block % Directory::kBlocks);
  if (version == wire::IpVersion::v6) {
    return {load<IpAddress>(ip + offsetof(rte_ipv6_hdr, src_addr)),
            load<IpAddress>(ip + offsetof(rte_ipv6_hdr, dst_addr)),
            static_cast<std::uint8_t>(swap16(load<std::uint16_t>(ip)) >> 4), hop_limit, version};
  }
  const auto header = load<rte_ipv4_hdr>(ip);
  return {ipv4_from(header.src_addr), ipv4_from(header.dst_addr), header.type_of_service, hop_limit,
          version};
}

// The frame keeps the new fields, since it may have to be sent again.
iovec Sender::datagram_of(const LinkQueue::Buffer& frame, wire::IpVersion version,
                          std::uint16_t identification) noexcept {
  const auto replace = [](std::byte* field, std::uint16_t value) {
    const std::uint32_t change = load<std::uint16_t>(field) ^ swap16(value);
    store(field, swap16(value));
    return change;
  };
  std::byte* ip = frame.data + wire::kIpOffset;
  std::byte* udp = ip + wire::ip_bytes(version);
  std::byte* icrc = frame.data + frame.bytes - wire::kIcrcBytes;
  const auto covered = static_cast<std::uint32_t>(icrc - udp);
  Changes& known = changes_[covered % changes_.size()];
  if (known.covered != covered) known = {.covered = covered};

  if (const std::uint32_t change = replace(udp, port_); change != known.port_change) {
    known.port_change = change;
    known.of_port = wire::icrc_change(change, covered);
  }
  std::uint32_t total = known.of_port;
  std::byte* field = ip + offsetof(rte_ipv4_hdr, packet_id);
  if (const std::uint32_t change =
          version == wire::IpVersion::v4 ? replace(field, identification) : 0) {
    std::uint32_t& of_it = known.of_identification[change >> 8];
    if (of_it == 0) of_it = wire::icrc_change(change, static_cast<std::uint32_t>(icrc - field));
    total ^= of_it;
  }
  store(icrc, load<std::uint32_t>(icrc) ^ total);
  return {udp + wire::kUdpBytes, covered + wire::kIcrcBytes - wire::kUdpBytes};
}

std::size_t Sender::prepare(std::size_t message, std::span<const LinkQueue::Buffer> frames,
                            std::span<const Flow> flows, std::span<iovec> parts,
                            std::size_t most) noexcept {
  const Flow& flow = flows.front();
  const std::uint32_t bytes = frames.front().bytes;
  most = std::min({most, frames.size(),
                   kMostBytesPerSend /
                       (bytes - wire::kIpOffset - wire::ip_bytes(flow.version) - wire::kUdpBytes)});
  std::size_t count = 1;
  while (count < most && frames[count - 1].bytes == bytes && frames[count].bytes <= bytes &&
         flows[count] == flow)
    ++count;
  for (std::size_t i = 0; i < count; ++i)
    parts[i] = datagram_of(frames[i], flow.version, static_cast<std::uint16_t>(i));

  auto& [to, controls] = sends_[message];
  to = SocketAddress({flow.destination, hw::kRocePort}, interface_);
  const bool is_ipv4 = flow.version == wire::IpVersion::v4;
  const int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  controls.clear();
  controls.add_source(flow.source);
  controls.add(level, is_ipv4 ? IP_TOS : IPV6_TCLASS, int{flow.traffic_class});
  controls.add(level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, int{flow.hop_limit});
  if (count != 1)
    controls.add(IPPROTO_UDP, UDP_SEGMENT, static_cast<std::uint16_t>(parts[0].iov_len));
  messages_[message].msg_hdr = controls.to_send(parts.first(count), &to);
  return count;
}

std::size_t Sender::send(std::span<const LinkQueue::Buffer> frames,
                         std::span<const Flow> flows) noexcept {
  const int before = errno;
  std::size_t done = 0;
  for (bool segments = can_segment_; done != frames.size();) {
    unsigned count = 0;
    for (std::size_t at = done; at != frames.size(); ++count) {
      at += prepare(count, frames.subspan(at), flows.subspan(at), std::span(parts_).subspan(at),
                    segments ? kMostSegments : 1);
    }
    const int sent = sendmmsg(socket_.get(), messages_.data(), count, MSG_DONTWAIT);
    for (int i = 0; i < sent; ++i) done += messages_[i].msg_hdr.msg_iovlen;
    if (sent > 0) {
      full_since_.reset();
      continue;
    }
    if (errno == EAGAIN) {
      on_full();
      break;
    }
    const std::size_t refused = messages_[0].msg_hdr.msg_iovlen;
    if (refused != 1 && (errno == EIO || errno == EINVAL)) {
      can_segment_ = errno != EIO;  // the interface computes no checksums
      segments = false;
      continue;
    }
    complain(errno, flows[done], frames[done].bytes);
    link_.count_dropped(refused);
    done += refused;
  }
  errno = before;
  return done;
}

void Sender::complain(int error, const Flow& flow, std::uint32_t bytes) noexcept {
  if (std::exchange(last_error_, error) == error) return;
  if (error != EMSGSIZE) {
    return log::warning("packets for {} are dropped, because the host says: {}",
                        flow.destination.to_string(), std::generic_category().message(error));
  }
  const bool is_ipv4 = flow.version == wire::IpVersion::v4;
  const Descriptor way =
      bus::udp_socket_to({flow.destination, hw::kRocePort}, flow.source, interface_);
  const int mtu =
      get_option(way.get(), is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6, is_ipv4 ? IP_MTU : IPV6_MTU);
  log::warning(
      "packets of {} bytes for {} are dropped, because the path's MTU is {}; set adapter.mtu to "
      "that at both ends",
      bytes - wire::kIpOffset, flow.destination.to_string(), mtu);
}

}  // namespace manaq::softnic::udp
