// What other processes say to an adapter of the local link, while it has a connection to a real
// one.
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <list>

#include "fuzz/leaks.hpp"
#include "fuzz/link_peer.hpp"
#include "fuzz/target.hpp"
#include "softnic/device/function.hpp"
#include "softnic/embedded/embedded_bus.hpp"
#include "softnic/link/shm/names.hpp"
#include "support/devices.hpp"
#include "support/rig.hpp"

namespace manaq::fuzz {
namespace {

Config link_config(unsigned host) {
  Config config;
  config.port.socket = fmt::format("manaq-fuzz-{}", getpid());
  config.device.addresses = {test::address_of(host), test::address_of(host, test::Family::ipv6)};
  config.adapter.mac = test::mac_of(host);
  for (const unsigned other : {1U, 2U, LinkPeer::kHost}) {
    if (other != host) config.neighbours[test::address_of(other)] = test::mac_of(other);
  }
  return config;
}

// It finds its address taken, and so joins later, with no wait for answers that only this thread
// can give.
std::unique_ptr<softnic::EmbeddedBus> late_joiner(unsigned host, const test::Time& now) {
  const Config config = link_config(host);
  const softnic::Names names(config.port);
  const auto taken = names.take(test::address_of(host).to_string());
  return std::make_unique<softnic::EmbeddedBus>(
      config, softnic::traits_of(Profile::full),
      softnic::EmbeddedOptions{.clock = Clock(now), .progress_thread = false});
}

struct LinkMember {
  LinkMember(unsigned host, std::unique_ptr<softnic::EmbeddedBus> owned)
      : bus(*owned), device(test::device_on(std::move(owned), link_config(host))) {}

  softnic::EmbeddedBus& bus;
  Device device;
  Context context{device};
  ProtectionDomain domain{device};
  CompletionQueue cq{context, 1024};
  QueuePair connected{domain, cq, cq, {}};
};

class Hellos final : public Target {
 public:
  Hellos() {
    settle();
    adapter_.connected.connect({test::address_of(2), other_.connected.number()});
    other_.connected.connect({test::address_of(1), adapter_.connected.number()});
    datagrams_.activate(0);
    std::ignore = adapter_.bus.function().wake_socket_of(hw::DoorbellPageId{1});
    pass_messages();
  }

  void run(Input& input) override {
    const std::pair before(open_descriptors(), shared_mappings());
    while (!input.empty()) {
      step(input);
      settle();
      peers_.remove_if([](LinkPeer& peer) { return !peer.check(); });
    }
    peers_.clear();
    newcomer_.reset();
    incarnations_.clear();
    settle();
    pass_messages();
    ensure(link().peer_at(test::mac_of(LinkPeer::kHost)) == softnic::PeerId::none &&
               !link().find_listener(LinkPeer::kListensOn, test::address_of(1)),
           "a peer that has gone is forgotten");
    ensure(open_descriptors() == before.first, "no descriptor is left");
    ensure(shared_mappings() == before.second, "no mapping is left");
  }

 private:
  [[nodiscard]] const bus::LocalLink& link() const { return *adapter_.bus.local_link(); }

  void step(Input& input) {
    if (peers_.empty()) return add_peer(input);
    const auto peer = std::next(peers_.begin(), input.below(peers_.size()));
    switch (input.below(12)) {
      case 6: return peer->write_ring(input);
      case 7: return peer->write_directory(input);
      case 8: return send_datagram();
      case 9: std::ignore = link().find_listener(LinkPeer::kListensOn, test::address_of(1)); return;
      case 10: return peers_.size() < 4 ? add_peer(input) : pass_messages();
      case 11: peers_.erase(peer); return;
      default: return peer->send_message(input);
    }
  }

  // It calls the adapter, or is called by one that is new.
  void add_peer(Input& input) {
    if (newcomer_ || !input.one_in(8)) {
      const std::string name = std::to_string(link().own_number());
      peers_.emplace_back(names_.call(name).socket, true, link(), incarnations_);
      return;
    }
    const auto listener = names_.take(std::to_string(LinkPeer::kHost));
    newcomer_ = late_joiner(3, now_);
    settle();
    peers_.emplace_back(listener->socket().accept(), false, *newcomer_->local_link(),
                        incarnations_);
  }

  void send_datagram() {
    SendRequest request{.flags = IBV_SEND_SIGNALED};
    request.to = to_peer_.to(LinkPeer::kQp, 0);
    if (datagrams_.post_send(request)) ++under_way_;
  }

  void pass_messages() {
    for (const auto& [from, to] : {std::pair(&adapter_, &other_), {&other_, &adapter_}}) {
      ensure(to->connected.post_recv(RecvRequest{}) &&
                 from->connected.post_send(SendRequest{.flags = IBV_SEND_SIGNALED}),
             "the real peers can post");
      under_way_ += 2;
    }
    for (int turns = 0; under_way_ != 0; ++turns, settle())
      ensure(turns < 100, "the real peers' messages arrive, and each datagram completes");
  }

  // Does the work of the adapters' threads, until those would sleep.
  void settle() {
    for (int turns = 0, quiet = 0; quiet < 2; ++turns) {
      ensure(turns < 200, "an adapter comes to rest");
      take_completions(adapter_);
      take_completions(other_);
      ++quiet;
      for (softnic::EmbeddedBus* each : {&adapter_.bus, &other_.bus, newcomer_.get()}) {
        if (each != nullptr && serve(each->function())) quiet = 0;
      }
    }
  }

  static bool serve(softnic::Function& function) {
    std::ignore = function.serve();
    const auto [bell, events] = function.port().event_fds();
    std::array<pollfd, 2> watched{{{bell, POLLIN, 0}, {events, POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), 0) == 0) return false;
    std::ignore = function.serve_port();
    return true;
  }

  void take_completions(LinkMember& member) {
    std::array<ibv_wc, 8> some{};
    for (const ibv_wc& one : std::span(some).first(member.cq.poll(some)))
      ensure(one.status == IBV_WC_SUCCESS && under_way_-- != 0, "each request succeeds, once");
  }

  test::Time now_{};
  softnic::Names names_{link_config(1).port};
  LinkMember adapter_{1, late_joiner(1, now_)};
  LinkMember other_{2, late_joiner(2, now_)};
  QueuePair datagrams_{adapter_.domain, adapter_.cq, adapter_.cq, {.type = IBV_QPT_UD}};
  AddressHandle to_peer_{adapter_.device, test::address_of(LinkPeer::kHost)};
  unsigned under_way_ = 0;
  std::unique_ptr<softnic::EmbeddedBus> newcomer_;
  LinkPeer::Incarnations incarnations_;
  std::list<LinkPeer> peers_;
};

}  // namespace

std::unique_ptr<Target> hellos() { return std::make_unique<Hellos>(); }

}  // namespace manaq::fuzz
