// A peer on the first host whose every message the test chooses.
#pragma once

#include <deque>

#include "smcr/cdc.hpp"
#include "smcr/clc.hpp"
#include "smcr/llc.hpp"
#include "smcr/net.hpp"
#include "smcr/socket.hpp"

namespace manaq::test {

namespace cdc = smcr::cdc;
namespace clc = smcr::clc;
namespace llc = smcr::llc;
using smcr::Socket;

// The stacks take a bare socket on loopback for a peer.
inline Sides listing_loopback(Sides sides = {}) {
  sides.client.peers = sides.server.peers = {loopback()};
  return sides;
}

// A bare TCP connection.
struct Line {
  static Line to(Net& net, const Endpoint& server) {
    Line line{net, Socket::bound(net.a(), {loopback()})};
    net.finish(line.socket.connect(server, Instant::max()));
    return line;
  }
  static Line from(Net& net, const Socket& listener) {
    std::optional<Socket> accepted;
    net.drive([&] { return (accepted = listener.accept()).has_value(); });
    return {net, std::move(*accepted)};
  }

  void write(const Bytes& bytes) const { net.finish(socket.send_all(bytes, Instant::max())); }
  [[nodiscard]] Bytes read(std::size_t count) const {
    Bytes bytes(count);
    net.finish(socket.receive_all(bytes, Instant::max()));
    return bytes;
  }
  void send(const clc::Message& message) const { write(clc::encode(message)); }
  template <class Wanted>
  Wanted receive() const {  // NOLINT(modernize-use-nodiscard)
    Bytes bytes = read(clc::kHeaderBytes);
    const Bytes rest = read(clc::length_of(std::span<const std::byte, 8>(bytes)) - bytes.size());
    bytes.insert(bytes.end(), rest.begin(), rest.end());
    return std::get<Wanted>(clc::decode(bytes));
  }
  void await_reset() const {
    net.drive([&] { return socket.is_reset(); });
  }

  Net& net;
  Socket socket;
};

// A client of `net.listener`, with one link group.
class Puppet {
 public:
  struct Leg {
    Line line;
    Buffer rmb;
    clc::Accept accept;
    clc::Confirm confirm;
    std::optional<Stream> stream = {};  // the server's end
    std::uint16_t sequence = 0;
  };

  explicit Puppet(Net& net, unsigned version = 2)
      : net_(net), version_(version), link_(net.finish(net.a().open())) {
    for (int i = 0; i < 16; ++i) listen(net.a().buffer(smcr::kLongestMessageBytes));
  }
  Puppet(const Puppet&) = delete;
  Puppet& operator=(const Puppet&) = delete;
  ~Puppet() {
    link_.close();
    net_.finish(link_.closed());
  }

  [[nodiscard]] clc::Proposal proposal() const {
    clc::Proposal proposal{.from = {{7}, address_of(1), mac_of(1)}};
    if (version_ == 1) proposal.v1 = std::vector{*smcr::Subnet::of_own(loopback())};
    if (version_ == 2) proposal.v2 = {address_of(1), {1, 255, 2}, {clc::padded("MANAQ")}};
    return proposal;
  }

  // As far as the Accept.
  Leg propose() {
    Leg leg{
        Line::to(net_, net_.listener->local()), net_.finish(net_.a().expose(kSmallRing)), {}, {}};
    leg.line.send(proposal());
    leg.accept = leg.line.receive<clc::Accept>();
    leg.confirm = {leg.accept};
    leg.confirm.from = proposal().from;
    leg.confirm.qpn = link_.number();
    leg.confirm.psn = 0;
    leg.confirm.element = {.rmb = leg.rmb.remote(), .token = ++tokens_};
    if (leg.accept.first_contact) {
      net_.finish(link_.connect({leg.accept.from.gid, leg.accept.qpn, leg.accept.psn}));
    } else {
      confirm_rkey(leg.rmb.remote());
    }
    return leg;
  }
  void confirm(Leg& leg) {
    leg.line.send(leg.confirm);
    leg.stream = net_.finish(net_.listener->accept());
  }
  Leg open() {
    Leg leg = propose();
    confirm(leg);
    return leg;
  }

  [[nodiscard]] llc::Header header(llc::Type type, std::size_t bytes = 44) const {
    return llc::Header::of(type, version_, 0, bytes);
  }
  void send(std::span<const std::byte> message) {
    link_.send(net_.a().buffer(message.size()).assign(message)).detach();
  }
  template <class Response = llc::Any>
  Response ask(std::span<const std::byte> request) {
    send(request);
    return response<Response>();
  }
  template <class Response = llc::Any>
  Response response() {
    net_.drive([&] { return !responses_.empty(); });
    Response first;
    std::ranges::copy(bytes_of(responses_.front()), writable_bytes_of(first).begin());
    responses_.pop_front();
    return first;
  }
  void confirm_rkey(RemoteMemory rmb) {
    ask(bytes_of(llc::ConfirmRkey{header(llc::Type::confirm_rkey), 0, rmb.rkey, rmb.address}));
  }

  [[nodiscard]] static cdc::Message cdc_for(Leg& leg, std::uint32_t produced = 0) {
    return {.sequence = ++leg.sequence,
            .token = leg.accept.element.token,
            .producer = {.offset = produced}};
  }
  // At the start of the server's ring.
  void write(Leg& leg, std::string_view text) {
    link_.write(net_.a().buffer(text.size()).assign(text), leg.accept.element.rmb).detach();
    send(bytes_of(cdc_for(leg, static_cast<std::uint32_t>(text.size()))));
  }
  // Returns once the server has dealt with all that was sent.
  void settle() { ask(bytes_of(llc::Any{header(llc::Type::test_link)})); }

  std::vector<cdc::Message> cdcs;             // that have come
  std::vector<std::size_t> deletion_lengths;  // of the DELETE RKEY requests that have
  bool listens = true;                        // for more messages than have a receive already
  bool answers = true;                        // the server's LLC requests

 private:
  void listen(const Buffer& buffer) {
    link_.receive(buffer).then([this, buffer](const Result& result) {
      if (!result) return;
      const auto message = load<llc::Any>(buffer.bytes().data());
      if (message.header.type() == llc::Type::delete_rkey && !message.header.has(llc::kResponse))
        deletion_lengths.push_back(result.bytes);
      take(message);
      if (listens) listen(buffer);
    });
  }
  void take(llc::Any message) {
    if (message.header.code == cdc::kType) {
      cdcs.push_back(std::bit_cast<cdc::Message>(message));
    } else if (message.header.has(llc::kResponse)) {
      responses_.push_back(message);
    } else if (answers) {
      message.header.flags |= llc::kResponse;
      if (message.header.type() == llc::Type::add_link) message.header.flags |= llc::kRejected;
      send(bytes_of(message));
    }
  }

  Net& net_;
  unsigned version_;
  Connection link_;
  std::uint32_t tokens_ = 0;
  std::deque<llc::Any> responses_;
};

}  // namespace manaq::test
