#include "softnic/device/ethernet.hpp"

#include <algorithm>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kMaxRingBytes = 8U << 20;

bool apply(hw::Switch change, bool now) {
  if (change == hw::Switch::unchanged) return now;
  require(change == hw::Switch::on || change == hw::Switch::off, "a switch is neither on nor off");
  return change == hw::Switch::on;
}

}  // namespace

Ethernet::Ethernet(Adapter& adapter, DoorbellPages& pages, Gdma& gdma)
    : adapter_(adapter), pages_(pages), gdma_(gdma) {
  for (std::uint16_t index = 0; index < adapter.traits.vports; ++index)
    vports_.emplace_back(adapter, pages.host_writer(), index);
}

void Ethernet::execute(Message& message) {
  using namespace hw;
  message.dispatch<QueryEthernet, QueryVport, QueryStatistics, ConfigureVportTx, CreateWq,
                   DestroyWq, FenceRq, ConfigureVportRx>(*this);
  if (adapter_.traits.mbit_s != 0) message.dispatch<QueryLink>(*this);
}

void Ethernet::notice(const hw::RequestHeader& header) noexcept {
  if (header.request.code != hw::DeregisterDevice::kCommand.code ||
      header.device != kEthernetDevice)
    return;
  for (auto& [vport, state] : vports_) {
    vport.set_queue(hw::QueueType::sq, nullptr);
    vport.set_queue(hw::QueueType::rq, nullptr);
    state = {};
  }
}

std::size_t Ethernet::objects() const noexcept {
  std::size_t count = 0;
  for (const Entry& entry : vports_) count += entry.state.queues();
  return count;
}

Ethernet::Entry& Ethernet::find(hw::VportHandle vport) {
  require(raw(vport) - 1 < vports_.size(), "no such port");
  return vports_[raw(vport) - 1];
}

Ethernet::Entry& Ethernet::owner_of(hw::QueueType type, hw::WqHandle queue) {
  for (Entry& entry : vports_) {
    if (entry.state.handle_of(type) == queue) return entry;
  }
  throw CommandError("no such Ethernet queue");
}

// The queries need no registered device: Linux starts with one of them.
void Ethernet::require_device(const hw::RequestHeader& header) const {
  require(header.device == kEthernetDevice, "the command is for another device");
  gdma_.require_registered(kEthernetDevice);
}

hw::QueryEthernet::Response Ethernet::run(const hw::QueryEthernet& /*request*/) const {
  const Traits& traits = adapter_.traits;
  const std::uint32_t link = adapter_.port.mtu();
  const std::uint32_t mtu = link >= hw::kDefaultMtu ? std::max(link, traits.claimed_mtu) : link;
  return {.vports = traits.vports,
          .eqs = kMaxEqs,
          .largest_frame = static_cast<std::uint16_t>(
              traits.oldest_versions ? 0 : mtu + hw::kEthernetHeaderBytes)};
}

hw::QueryVport::Response Ethernet::run(const hw::QueryVport& request) const {
  require(request.index < vports_.size(), "no such port");
  return {.sqs = 1,
          .rqs = 1,
          .table_entries = 1,
          .mac = vports_[request.index].vport.mac(),
          .vport = hw::VportHandle{request.index + 1}};
}

hw::QueryLink::Response Ethernet::run(const hw::QueryLink& request) {
  std::ignore = find(request.vport);
  return {.mbit_s = adapter_.traits.mbit_s, .current_mbit_s = adapter_.traits.mbit_s};
}

hw::QueryStatistics::Response Ethernet::run(const hw::QueryStatistics& /*request*/) {
  hw::QueryStatistics::Response response{.reported = hw::QueryStatistics::kAll};
  for (Entry& entry : vports_) {
    std::ranges::transform(response.counters, entry.vport.counters(), response.counters.begin(),
                           std::plus());
  }
  return response;
}

hw::ConfigureVportTx::Response Ethernet::run(const hw::ConfigureVportTx& request) {
  require_device(request.header);
  auto& [vport, state] = find(request.vport);
  require(state.queues() == 0, "the port has queues");
  pages_.require_allocated(request.doorbell_page);
  state.page = request.doorbell_page;
  return {.vport_offset = vport.offset(), .allows_short_oob = 1};
}

std::optional<hw::WqHandle>& Ethernet::State::handle_of(hw::QueueType type) {
  require(type == hw::QueueType::sq || type == hw::QueueType::rq, "no such type of Ethernet queue");
  return type == hw::QueueType::sq ? sq : rq;
}

hw::CreateWq::Response Ethernet::run(const hw::CreateWq& request) {
  require_device(request.header);
  auto& [vport, state] = find(request.vport);
  if (!state.page) throw CommandError("the port is not configured");
  std::optional<hw::WqHandle>& handle = state.handle_of(request.type);
  require(!handle, "the port has such a queue already");
  RingMemory wq = gdma_.ring(request.wq_region, kMaxRingBytes, DmaAccess::read);
  RingMemory cq = gdma_.ring(request.cq_region, kMaxRingBytes, DmaAccess::read_write);
  require(wq.bytes() == request.wq_bytes && cq.bytes() == request.cq_bytes,
          "a ring's size is not its region's");

  const bool sends = request.type == hw::QueueType::sq;
  const hw::CreateWq::Response response{.wq = vport.wq_id(request.type),
                                        .cq = vport.cq_id(request.type),
                                        .handle = hw::WqHandle{++last_handle_}};
  const hw::CqeSource source =
      sends ? hw::from_send_queue(response.wq) : hw::from_receive_queue(response.wq);
  CompletionQueue::Identity identity{
      response.cq, *state.page,
      request.eq == hw::CreateWq::kNoEq ? nullptr : gdma_.event_queue(request.eq)};
  vport.set_queue(request.type,
                  std::make_unique<EthernetQueue>(WorkQueue(std::move(wq), source), std::move(cq),
                                                  std::move(identity)));
  gdma_.take_over(request.wq_region);
  gdma_.take_over(request.cq_region);
  handle = response.handle;
  return response;
}

void Ethernet::run(const hw::DestroyWq& request) {
  require_device(request.header);
  auto& [vport, state] = owner_of(request.type, request.handle);
  vport.set_queue(request.type, nullptr);
  state.handle_of(request.type).reset();
  if (!state.rq) state.steering.has_default = state.steering.has_table = false;
}

void Ethernet::run(const hw::FenceRq& request) {
  require_device(request.header);
  owner_of(hw::QueueType::rq, request.handle).vport.fence();
}

void Ethernet::run(const hw::ConfigureVportRx& request, const Message& message) {
  require_device(request.header);
  auto& [vport, state] = find(request.vport);
  require(request.table_offset >= sizeof request, "the table is out of place");
  Steering steering = state.steering;
  steering.on = apply(request.receive, steering.on);
  steering.hashing = apply(request.hashing, steering.hashing);
  if (request.sets_default != 0) {
    steering.has_default = request.default_queue != hw::WqHandle::none;
    require(!steering.has_default || state.rq == request.default_queue, "no such receive queue");
  }
  if (request.sets_table != 0) {
    require(request.table_entries != 0, "the table is empty");
    const std::size_t gap = request.table_offset - sizeof request;
    const auto rest = message.trailer<hw::ConfigureVportRx, std::byte>(
        gap + request.table_entries * sizeof(hw::WqHandle));
    for (std::size_t at = gap; at < rest.size(); at += sizeof(hw::WqHandle)) {
      require(state.rq == load<hw::WqHandle>(&rest[at]), "the table names no receive queue");
    }
    steering.has_table = true;
  }
  state.steering = steering;
  vport.set_receiving(steering.on &&
                      (steering.has_default || (steering.hashing && steering.has_table)));
}

}  // namespace manaq::softnic
