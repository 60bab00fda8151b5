#include "softnic/link/udp/udp_link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <random>

#include "base/addresses.hpp"
#include "base/epoll.hpp"
#include "base/fail.hpp"
#include "bus/udp_socket.hpp"
#include "hw/transitions.hpp"
#include "softnic/link/port.hpp"
#include "softnic/link/shm/shm_link.hpp"
#include "softnic/link/socket_pair.hpp"
#include "softnic/link/udp/cm_addressee.hpp"
#include "softnic/link/udp/probes.hpp"
#include "softnic/link/udp/socket_group.hpp"
#include "softnic/link/udp/udp_queue.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kLargestMtu = 9000;
// At the default port.ring, that is all that Linux gives a socket by default.
constexpr std::uint32_t kBufferBytesPerEntry = 832;
// For a process that has the port to give us its sockets, and for one to say that it is there.
constexpr auto kLongestWaitForSockets = 10s;
constexpr auto kLongestWaitForPeer = 300ms;
constexpr unsigned kFramesPerTurn = 64;

std::vector<IpAddress> own_addresses(const KernelInterface& interface,
                                     const std::vector<IpAddress>& all,
                                     const DeviceConfig& config) {
  const std::string action = "open the UDP link on " + interface.name;
  if (all.empty()) {
    fail_invalid({action, "it has no IP address",
                  "set port.device to one that `ip address` shows with one"});
  }
  if (config.addresses.empty() || config.addresses == DeviceConfig{}.addresses)
    return {all.begin(),
            all.begin() + std::min<std::ptrdiff_t>(std::ssize(all), shm::kMostAddresses)};
  for (const IpAddress& address : config.addresses) {
    if (std::ranges::count(all, address) != 0) continue;
    fail_invalid({action, address.to_string() + " is not one of its addresses",
                  "leave device.addresses out, to get the host's own"});
  }
  return config.addresses;
}

class UdpLink final : public ShmLink {
 public:
  UdpLink(const Config& config, KernelInterface interface, std::uint32_t mtu,
          std::vector<IpAddress> hosts_addresses)
      : ShmLink(config, mtu, start_for(config, interface, hosts_addresses)),
        interface_(std::move(interface)),
        hosts_addresses_(std::move(hosts_addresses)),
        buffer_bytes_(config.port.ring * kBufferBytesPerEntry),
        frame_(frame_bytes(mtu) + wire::kIcrcBytes) {
    const Descriptor sample = bus::udp_socket();
    set_option(sample.get(), SOL_SOCKET, SO_RCVBUF, static_cast<int>(buffer_bytes_ / 2));
    buffer_bytes_ = get_option(sample.get(), SOL_SOCKET, SO_RCVBUF);
    epoll_.add(ShmLink::event_fd());
    epoll_.add(own_host_[0].get());
  }

  [[nodiscard]] bool uses_host_sockets() const noexcept override { return true; }
  [[nodiscard]] bool is_up() const noexcept override { return true; }
  [[nodiscard]] int event_fd() const noexcept override { return epoll_.get(); }
  // The kernel charges a socket a little over twice a packet's bytes, if GRO has not joined it.
  [[nodiscard]] std::uint32_t most_packets_in_flight() const noexcept override {
    return std::max(buffer_bytes_ / 5 * 2 / (128U << hw::path_mtu_for(mtu())), 4U);
  }
  [[nodiscard]] std::uint64_t overruns() const noexcept override {
    std::uint64_t sum = 0;
    for (const auto& [index, queue] : queues_) sum += queue->overruns();
    return sum;
  }

  void start(Port& port) override {
    ShmLink::start(port);
    await_group();
    asking_ = {};
    epoll_.add(shared_socket());
    for (const Descriptor& asker : std::exchange(askers_, {})) group_->give_to(asker);
  }

  [[nodiscard]] std::unique_ptr<LinkQueue> make_queue(QueueIndex index) override {
    auto queue = std::make_unique<udp::Queue>(udp::Queue::Surroundings{
        *this, hosts_addresses_, interface_.index, buffer_bytes_, own_host_[1].get(), epoll_});
    queues_[index] = queue.get();
    return queue;
  }

  [[nodiscard]] std::uint32_t free_qp_group(QueueIndex index, const IsFree& is_free) override {
    for (udp::Queue& queue = *queues_.at(index);; add_block(queue)) {
      if (const std::optional<std::uint32_t> group = queue.free_qp_group(is_free)) return *group;
    }
  }

  void note_free(QueueIndex index, std::uint32_t qp_number,
                 const IsFree& is_free) noexcept override {
    queues_.find(index)->second->shed(Directory::block_of(qp_number), is_free);
  }

  bool serve() noexcept override {
    std::array<epoll_event, 16> events{};
    bool called = false;
    for (const epoll_event& event : epoll_.ready(events)) {
      if (event.data.fd == ShmLink::event_fd()) {
        called |= ShmLink::serve();
      } else if (event.data.fd == own_host_[0].get()) {
        read_own_host();
      } else if (event.data.fd == shared_socket()) {
        read_shared_socket();
      } else {
        called = true;  // an engine's sockets
      }
    }
    return called;
  }

 private:
  // Every process of the interface must meet, whatever its port.socket.
  static Start start_for(const Config& config, const KernelInterface& interface,
                         const std::vector<IpAddress>& hosts_addresses) {
    AddressClaim claim(own_addresses(interface, hosts_addresses, config.device));
    const MacAddress mac =
        interface.mac != MacAddress{} ? interface.mac : mac_for(hosts_addresses.front());
    return {.names = std::make_unique<Names>(PortConfig{.socket = "udp:" + config.port.device}),
            .claim = std::move(claim),
            .addressing = Addressing::hosts,
            .mac = mac,
            .interface = interface.index};
  }

  void await_group() {
    using Clock = std::chrono::steady_clock;
    for (const auto start = Clock::now();;) {
      // Taken first, so that a pause of this thread's is not blamed on the others.
      const auto waited = Clock::now() - start;
      group_ = udp::SocketGroup::receive(asking_[0]);
      if (!group_) group_ = udp::SocketGroup::create(interface_, static_cast<int>(buffer_bytes_));
      if (group_) return;
      ShmLink::serve();
      if (waited > (has_callers() ? kLongestWaitForSockets : kLongestWaitForPeer)) fail_for_port();
      std::array<pollfd, 2> events{
          {{ShmLink::event_fd(), POLLIN, 0}, {asking_[0].get(), POLLIN, 0}}};
      wait_for_any(events, 10ms);
    }
  }

  [[noreturn]] void fail_for_port() const {
    const std::string action = "open UDP port 4791 on " + interface_.name;
    if (has_callers()) {
      throw Error(std::errc::timed_out,
                  {action, "other processes of yours have it, and none answers",
                   "let one go on, if they are stopped"});
    }
    throw Error(
        std::errc::address_in_use,
        {action, "it is taken, by the kernel's rxe, a RoCE adapter or another user's program",
         "see `rdma link` and `ss -ulpn`; `modprobe -r rdma_rxe` frees it of rxe"});
  }

  void on_join(shm::Connection& other) override {
    if (!group_) send(other, shm::Type::sockets, {asking_[1].get()});
  }
  void on_sockets(Descriptor asker) override {
    group_ ? group_->give_to(asker) : askers_.push_back(std::move(asker));
  }

  // Of QP 1, which every process reads.
  [[nodiscard]] int shared_socket() const noexcept { return group_->socket_of(0); }

  // From a random place, so that a restarted program is unlikely to get its last numbers.
  void add_block(udp::Queue& queue) {
    const std::uint32_t first = std::random_device()() % Directory::kBlocks;
    for (std::uint32_t tried = 0; tried != Directory::kBlocks - 1; ++tried) {
      const std::uint32_t number = 1 + (first + tried) % (Directory::kBlocks - 1);
      if (directory().blocks.has(number)) continue;
      if (std::unique_ptr<Names::Held> name = names().take(fmt::format("qps-{}", number)))
        return queue.add({number, std::move(name), group_->socket_of(number)});
    }
    throw Error(std::errc::not_enough_memory,
                {.action = "number a queue pair",
                 .cause = fmt::format("the processes on {} have all {} blocks of numbers",
                                      interface_.name, Directory::kBlocks - 1)});
  }

  void read_own_host() noexcept {
    for (unsigned left = kFramesPerTurn; left != 0; --left) {
      const ssize_t bytes = recv(own_host_[0].get(), frame_.data(), frame_.size(), MSG_DONTWAIT);
      if (bytes <= 0) return;
      pass_on(std::span(frame_).first(bytes));
    }
  }

  void read_shared_socket() noexcept {
    for (inbox_.read(shared_socket(), buffer_bytes_); !inbox_.empty(); inbox_.pop()) {
      if (udp::answer_probe(inbox_, shared_socket(), hosts_addresses_, interface_.index)) continue;
      const std::optional<std::span<std::byte>> frame = inbox_.copy_to(frame_);
      if (!frame) {
        count_damaged();
      } else {
        frame->empty() ? count_dropped(1) : pass_on(*frame);
      }
    }
  }

  // A message for nobody goes to any connection manager, which says so to its sender.
  void pass_on(std::span<const std::byte> frame) noexcept {
    const std::optional<udp::CmAddressee> addressee = udp::CmAddressee::of(frame);
    if (!addressee) return port().deliver(frame);
    const auto give_to = [&](const auto& is_wanted) {
      if (is_wanted(directory())) {
        port().deliver(frame);
        if (!addressee->is_everyone()) return true;
      }
      return any_peer([&](const shm::Connection& other) {
        if (!is_wanted(other.peer->directory)) return false;
        if (!other.send_frame(frame)) count_dropped(1);
        return !addressee->is_everyone();
      });
    };
    const auto has_manager = [](const Directory& process) {
      return process.queue_of(hw::kGsiQpn).has_value();
    };
    const auto is_addressee = [&](const Directory& process) { return addressee->is(process); };
    // Otherwise it may be for a process that we have yet to meet, and will come again.
    if (addressee->is_everyone() || (!give_to(is_addressee) && has_met_all())) give_to(has_manager);
  }

  KernelInterface interface_;
  std::vector<IpAddress> hosts_addresses_;
  std::uint32_t buffer_bytes_;
  Epoll epoll_;
  std::array<Descriptor, 2> own_host_ = socket_pair(SOCK_SEQPACKET);
  std::optional<udp::SocketGroup> group_;
  // Until there is a group: where a peer is to put it, and where others want it from us.
  std::array<Descriptor, 2> asking_ = socket_pair(SOCK_SEQPACKET);
  std::vector<Descriptor> askers_;
  udp::Inbox inbox_{mac()};
  std::vector<std::byte> frame_;
  std::map<QueueIndex, udp::Queue*> queues_;
};

}  // namespace

std::unique_ptr<Link> open_udp_link(const Config& config) {
  const auto refuse_if = [](bool is_wrong, const char* cause, const char* remedy) {
    if (is_wrong) fail_invalid({"open the UDP link", cause, remedy});
  };
  refuse_if(config.port.device.empty(), "port.device is empty",
            "set it to a network interface that `ip address` lists, such as eth0");
  refuse_if(config.port.vlan != 0, "port.vlan is set, and the host does the tagging",
            "set port.device to the VLAN's interface instead");
  KernelInterface interface = KernelInterface::named(config.port.device);
  const std::uint32_t mtu = std::min(interface.mtu, config.adapter.mtu.value_or(kLargestMtu));
  std::vector<IpAddress> addresses = interface.addresses();
  return std::make_unique<UdpLink>(config, std::move(interface), mtu, std::move(addresses));
}

}  // namespace manaq::softnic
