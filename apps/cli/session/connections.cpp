#include "cli/session/connections.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <thread>

#include "common/program.hpp"

namespace manaq::cli {
namespace {

constexpr auto kLongestFarewell = std::chrono::milliseconds(200);
constexpr auto kBetweenPolls = std::chrono::milliseconds(10);
constexpr std::size_t kClosedQpsKept = 16;
constexpr unsigned kEventsPerPoll = 64;

// The private data of a shell, in network order. Other peers' is ignored.
struct PrivateData {
  static constexpr std::array<char, 4> kShell{'m', 'q', 's', '1'};

  std::array<char, 4> sender = kShell;
  std::uint32_t qp_number = 0;
  std::uint64_t address = 0;
  std::uint32_t rkey = 0;
  std::uint32_t bytes = 0;
};
static_assert(sizeof(PrivateData) == 24);

cm::Offer offer_of(const Qp& qp) {
  const PeerMemory memory = qp.own_memory();
  const PrivateData private_data{.qp_number = htobe32(qp.queue.number()),
                                 .address = htobe64(memory.start.address),
                                 .rkey = htobe32(memory.start.rkey),
                                 .bytes = htobe32(memory.bytes)};
  const auto bytes = std::as_bytes(std::span(&private_data, 1));
  return {.qpn = qp.queue.number(),
          .qkey = qp.attributes.qkey,
          .responder_resources = qp.attributes.max_dest_rd_atomic,
          .initiator_depth = qp.attributes.max_rd_atomic,
          .retry_count = qp.attributes.retry_cnt,
          .rnr_retry_count = qp.attributes.rnr_retry,
          .ece = qp.queue.ece(),
          .private_data = {bytes.begin(), bytes.end()}};
}

std::optional<PrivateData> private_data_in(const cm::Offer& offer) {
  PrivateData private_data;
  if (offer.private_data.size() < sizeof private_data) return std::nullopt;
  std::ranges::copy_n(offer.private_data.begin(), sizeof private_data,
                      std::as_writable_bytes(std::span(&private_data, 1)).begin());
  return private_data.sender == PrivateData::kShell ? std::optional(private_data) : std::nullopt;
}

cm::PortSpace space_for(ibv_qp_type type) noexcept {
  return type == IBV_QPT_RC ? cm::PortSpace::tcp : cm::PortSpace::udp;
}

}  // namespace

Connections::~Connections() {
  if (!manager_) return;
  for (auto& [id, qp] : objects_.qps()) release(qp);
  for (const auto& entry : listeners_)
    ask([&](cm::Manager& manager) { manager.release(entry.first); });
  const auto deadline = std::chrono::steady_clock::now() + kLongestFarewell;
  const auto is_busy = [](cm::Manager& manager) {
    while (manager.poll(std::chrono::steady_clock::now())) {
    }
    return manager.busy();
  };
  while (ask(is_busy) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  workers_.on(0, [this] { manager_.reset(); });
}

// With a context of its own, its messages wake the prompt. But a DPDK port wakes nobody, and a
// second engine would take frames from under the worker's.
void Connections::start_manager() {
  const Device& device = workers_.device();
  if (device.link_is_local() || device.shares_addresses()) context_.emplace(device);
  manager_.emplace(device, context_ ? *context_ : workers_[0].context());
}

Connections::NextPoll Connections::arm() {
  if (!waiting_for_device_.empty()) return {std::chrono::steady_clock::now() + 10 * kBetweenPolls};
  if (!manager_) return {};
  if (!context_) return {std::chrono::steady_clock::now() + kBetweenPolls};
  return {manager_->arm().value_or(Instant::max()), context_->event_fd()};
}

std::uint16_t Connections::listen(std::uint16_t port, const QpSpec& spec) {
  objects_.destroy(objects_.create_qp(spec));  // a bad spec is refused now, and not for each peer
  return ask([&](cm::Manager& manager) {
    const cm::Id id = manager.listen({.port = port}, space_for(spec.options.type));
    return listeners_.emplace(id, Listener{manager.local(id).port, spec}).first->second.port;
  });
}

void Connections::stop_listening(std::uint16_t port) {
  const auto ended = std::erase_if(listeners_, [&](const auto& entry) {
    if (entry.second.port != port) return false;
    ask([&](cm::Manager& manager) { manager.release(entry.first); });
    return true;
  });
  const auto has_port = [&](const Listener& listener) { return listener.port == port; };
  if (ended + std::erase_if(waiting_for_device_, has_port) == 0)
    app::refuse({fmt::format("stop listening on port {}", port), "nothing listens there"});
}

void Connections::connect(Qp& qp, const Endpoint& peer) {
  const cm::Path path{.peer = peer,
                      .space = space_for(qp.queue.options().type),
                      .mtu = qp.attributes.path_mtu,
                      .ack_timeout = qp.attributes.timeout,
                      .traffic_class = qp.attributes.ah_attr.grh.traffic_class,
                      .pkey_index = qp.attributes.pkey_index};
  failure_.reset();
  attempt_ = qp.connection =
      ask([&](cm::Manager& manager) { return manager.connect(path, offer_of(qp)); });
}

void Connections::disconnect(Qp& qp) {
  if (!qp.connection) {
    app::refuse({fmt::format("disconnect QP {}", qp.id), "it has no connection by IP address",
                 fmt::format("`modify qp {} state=err` ends any other", qp.id)});
  }
  end(qp, {});
}

void Connections::release(Qp& qp) {
  const std::optional<cm::Id> id = std::exchange(qp.connection, std::nullopt);
  if (!id) return;
  ask([&](cm::Manager& manager) { manager.release(*id); });
  if (attempt_ == id) attempt_.reset();
  if (qp.peer_endpoint) ++closed_;
}

Counters Connections::counters() {
  return manager_ ? ask([](cm::Manager& manager) { return manager.counters(); }) : Counters();
}

void Connections::on_device_loss() {
  for (auto& [id, qp] : objects_.qps()) {
    try {
      if (qp.connection) end(qp, "the device is lost");
    } catch (const Error&) {
      forwarding_.retire(qp);  // it is in ERR, though the device takes no command
    }
  }
  for (const auto& [id, listener] : std::exchange(listeners_, {}))
    waiting_for_device_.push_back(listener);
  workers_.on(0, [this] {
    manager_.reset();
    context_.reset();
  });
}

void Connections::listen_again() {
  std::erase_if(waiting_for_device_, [this](const Listener& listener) {
    try {
      return listen(listener.port, listener.spec) != 0;
    } catch (const Error& error) {
      if (error.code() == std::errc::no_such_device) return false;
      console_.notice(error.what());
      return true;
    }
  });
}

void Connections::poll() {
  listen_again();
  if (context_) context_->wait({});
  for (unsigned i = 0; manager_ && i < kEventsPerPoll; ++i) {
    const std::optional<cm::Event> event =
        ask([](cm::Manager& manager) { return manager.poll(std::chrono::steady_clock::now()); });
    if (!event) return;
    try {
      act_on(*event);
    } catch (const Error& error) {
      console_.notice(fmt::format("{}: {}", event->peer.to_string(), error.what()));
    }
  }
}

void Connections::act_on(const cm::Event& event) {
  using enum cm::Event::Type;
  if (event.type == request) return accept(event);
  const auto found = std::ranges::find(objects_.qps(), std::optional(event.id),
                                       [](const auto& entry) { return entry.second.connection; });
  if (found == objects_.qps().end()) return;
  Qp& qp = found->second;
  if (event.type != reply && event.type != established) return end(qp, event.cause);
  if (attempt_ == event.id) {
    try {
      take_up(qp, event);
      if (qp.is_rc()) ask([&](cm::Manager& manager) { manager.establish(event.id); });
    } catch (const Error& error) {
      return end(qp, error.what());
    }
  }
  establish(qp, event);
}

void Connections::accept(const cm::Event& event) {
  Qp* qp = nullptr;
  try {
    const auto listener = listeners_.find(event.listener);
    if (listener == listeners_.end()) app::refuse({"accept", "the port has been closed"});
    clear_out_closed();
    qp = &objects_.create_qp(listener->second.spec);
    qp->made_by_listener = true;
    take_up(*qp, event);
    ask([&](cm::Manager& manager) { manager.accept(event.id, offer_of(*qp)); });
  } catch (const Error&) {
    ask([&](cm::Manager& manager) { manager.release(event.id); });
    if (qp != nullptr) objects_.destroy(*qp);
    throw;
  }
  qp->connection = event.id;
  if (!qp->is_rc()) establish(*qp, event);
}

// Brings the queue pair up as the peer's request or reply says.
void Connections::take_up(Qp& qp, const cm::Event& event) {
  const std::optional<PrivateData> private_data = private_data_in(event.offer);
  ibv_qp_attr attributes = qp.attributes;
  if (qp.is_rc()) {
    workers_.in_background(qp.worker, [&] { qp.queue.set_ece(event.offer.ece); });
    attributes = ask([&](cm::Manager& manager) { return manager.attributes(event.id); });
    attributes.qp_access_flags = qp.attributes.qp_access_flags;
    attributes.min_rnr_timer = qp.attributes.min_rnr_timer;
  } else if (event.type != cm::Event::Type::request) {
    objects_.set_address_vector(attributes, event.peer.address);
    attributes.dest_qp_num = event.offer.qpn;
    attributes.qkey = event.offer.qkey;
  } else if (private_data) {  // a look-up alone does not say who asks
    objects_.set_address_vector(attributes, event.peer.address);
    attributes.dest_qp_num = be32toh(private_data->qp_number);
  }
  objects_.bring_up(qp, attributes);
  if (private_data) {
    qp.peer_memory = {{be64toh(private_data->address), be32toh(private_data->rkey)},
                      be32toh(private_data->bytes)};
  }
}

void Connections::establish(Qp& qp, const cm::Event& event) {
  if (attempt_ == event.id) {
    attempt_.reset();
  } else {
    console_.notice(fmt::format("QP {} is connected from {}", qp.id, event.peer.to_string()));
  }
  if (!qp.is_rc()) release(qp);  // a look-up leaves no connection
  qp.peer_endpoint = event.peer;
  ++opened_;
  forwarding_.admit(qp);
}

void Connections::end(Qp& qp, const std::string& cause) {
  if (attempt_ == qp.connection) {
    failure_ = cause;
  } else if (!cause.empty()) {
    console_.notice(fmt::format("QP {}: {}", qp.id, cause));
    qp.why_closed = cause;
  }
  release(qp);
  if (objects_.state_of(qp) == IBV_QPS_RESET) return;
  qp.attributes.qp_state = IBV_QPS_ERR;
  objects_.modify(qp, qp.attributes, IBV_QP_STATE);
  forwarding_.retire(qp);
}

// A few stay, to be looked at.
void Connections::clear_out_closed() {
  std::vector<Qp*> closed;
  for (auto& [id, qp] : objects_.qps()) {
    if (qp.made_by_listener && qp.attributes.qp_state == IBV_QPS_ERR && !qp.connection &&
        !qp.forwarding)
      closed.push_back(&qp);
  }
  if (closed.size() >= kClosedQpsKept) forwarding_.destroy(*closed.back());
}

}  // namespace manaq::cli
