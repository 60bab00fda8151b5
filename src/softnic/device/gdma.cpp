#include "softnic/device/gdma.hpp"

#include <algorithm>
#include <utility>

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kMaxEqBytes = 1U << 20;

}  // namespace

Gdma::Gdma(Adapter& adapter, DoorbellPages& pages, const Interrupt& interrupt,
           std::shared_ptr<EventQueue> channel_events)
    : adapter_(adapter),
      pages_(pages),
      interrupt_(interrupt),
      event_queues_{{kChannelEq, std::move(channel_events)}} {}

void Gdma::execute(Message& message) {
  using namespace hw;
  message.dispatch<VerifyVersion, QueryResources, ListDevices, RegisterDevice, DeregisterDevice,
                   GenerateTestEvent, CreateQueue, DisableQueue, AllocateResources, FreeResources,
                   CreateRegion, AddPages, DestroyRegion, CreatePd, DestroyPd, CreateMr, DestroyMr>(
      *this);
  if (adapter_.traits.has(extension::kWindowBinds))
    message.dispatch<extension::CountWindows>(*this);
  if (adapter_.traits.has(extension::kKeySwaps)) message.dispatch<extension::SwapKeys>(*this);
  if (!adapter_.traits.oldest_versions) message.dispatch<QueryTimeout>(*this);
}

hw::VerifyVersion::Response Gdma::run(const hw::VerifyVersion& request) {
  constexpr std::uint64_t kProtocol = hw::VerifyVersion::kProtocol;
  require(request.lowest_protocol <= kProtocol && kProtocol <= request.highest_protocol,
          "no common protocol version");
  driver_flags_ = request.driver_flags[0];
  hw::VerifyVersion::Response response{.protocol = kProtocol};
  if (!adapter_.traits.oldest_versions)
    response.device_flags[0] = hw::VerifyVersion::kHasTimeoutQuery;
  if (adapter_.traits.has_extensions)
    response.device_flags[hw::extension::kSignatureWord] = hw::extension::kSignature;
  return response;
}

hw::QueryTimeout::Response Gdma::run(const hw::QueryTimeout& request) {
  return {.timeout_ms = request.timeout_ms};
}

hw::QueryResources::Response Gdma::run(const hw::QueryResources& /*request*/) const {
  return {.sqs = kMaxQps + adapter_.traits.vports,
          .rqs = kMaxQps + adapter_.traits.vports,
          .cqs = kMaxCqs,
          .eqs = kMaxEqs,
          .doorbell_pages = kDoorbellPages,
          .memory_keys = kMaxMrs,
          .vectors = kVectors};
}

hw::ListDevices::Response Gdma::run(const hw::ListDevices& /*request*/) const {
  hw::ListDevices::Response response{.count = 2,
                                     .devices = {{{hw::DeviceType::channel, 0}, kEthernetDevice}}};
  if (adapter_.traits.has_rdma) response.devices[response.count++] = kRnicDevice;
  return response;
}

hw::RegisterDevice::Response Gdma::run(const hw::RegisterDevice& request) {
  const hw::DeviceId device = request.header.device;
  require(device == kEthernetDevice || (device == kRnicDevice && adapter_.traits.has_rdma),
          "no such device");
  require(!registered_.contains(device.type), "the device is already registered");
  const hw::DoorbellPageId page = pages_.allocate();
  registered_[device.type] = page;
  return {.pd_id = raw(device.type), .bus_address_key = kBusAddressKey, .doorbell_page = page};
}

void Gdma::require_registered(hw::DeviceId device) const {
  require((device == kEthernetDevice || device == kRnicDevice) && registered_.contains(device.type),
          "the device is not registered");
}

void Gdma::run(const hw::DeregisterDevice& request) {
  require_registered(request.header.device);
  free_page(registered_.at(request.header.device.type));
  registered_.erase(request.header.device.type);
}

const std::shared_ptr<EventQueue>& Gdma::event_queue(hw::QueueId id) const {
  const auto found = event_queues_.find(id);
  require(found != event_queues_.end(), "no such event queue");
  return found->second;
}

void Gdma::run(const hw::GenerateTestEvent& request) const {
  event_queue(request.eq)->push(hw::EqeType::test, 0);
}

hw::CreateQueue::Response Gdma::run(const hw::CreateQueue& request) {
  require_registered(request.header.device);
  require(request.type == hw::QueueType::eq, "only an event queue can be created this way");
  require(event_queues_.size() < kMaxEqs, "there is no room for another event queue");
  require(request.vector < kVectors, "no such interrupt vector");
  require(request.doorbell_page == registered_.at(request.header.device.type),
          "the doorbell page is not the device's");
  RingMemory memory = ring(request.region, kMaxEqBytes, DmaAccess::read_write);
  require(memory.bytes() == request.ring_bytes, "the ring's size is not the region's");

  hw::QueueId id = kChannelEq;
  while (event_queues_.contains(id)) id = hw::QueueId{raw(id) + 1};
  event_queues_.emplace(id, std::make_shared<EventQueue>(std::move(memory), request.doorbell_page,
                                                         request.vector, interrupt_));
  take_over(request.region);
  return {.id = id};
}

void Gdma::run(const hw::DisableQueue& request) {
  require(request.type == hw::QueueType::eq, "only an event queue can be destroyed this way");
  require(event_queue(request.id).use_count() == 1, "the event queue is in use");
  event_queues_.erase(request.id);
}

void Gdma::ring_event_queue(hw::DoorbellPageId page, std::uint64_t value) const noexcept {
  const auto found = event_queues_.find(hw::QueueId{static_cast<std::uint16_t>(value)});
  if (found != event_queues_.end() && found->second->page() == page) found->second->ring(value);
}

hw::AllocateResources::Response Gdma::run(const hw::AllocateResources& request) {
  require(request.kind == hw::kDoorbellPageResource && request.count == 1 && request.alignment <= 1,
          "only single doorbell pages can be allocated");
  return {.first = pages_.allocate()};
}

void Gdma::run(const hw::FreeResources& request) {
  require(request.kind == hw::kDoorbellPageResource && request.count == 1,
          "only single doorbell pages can be freed");
  require(std::ranges::none_of(registered_,
                               [&](const auto& device) { return device.second == request.first; }),
          "the doorbell page is a device's");
  free_page(request.first);
}

void Gdma::free_page(hw::DoorbellPageId page) {
  require(std::ranges::none_of(event_queues_,
                               [&](const auto& eq) { return eq.second->page() == page; }),
          "the doorbell page has an event queue");
  pages_.free(page);
}

std::size_t Gdma::objects() const noexcept {
  return pages_.allocated() + event_queues_.size() + regions_.size() + domains_.size() +
         memory_.size();
}

}  // namespace manaq::softnic
