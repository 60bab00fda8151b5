#include "softnic/device/rnic.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace manaq::softnic {
namespace {

constexpr hw::AdapterHandle kAdapter{0x0600'0000'0000'0001};

}  // namespace

void Rnic::execute(Message& message) {
  using namespace hw;
  message.dispatch<GetCapabilities, CreateAdapter, DestroyAdapter, ConfigureIp, ConfigureMac,
                   QueryCounters, CreateCq, DestroyCq, CreateRcQp, CreateUcQp, DestroyRcQp,
                   CreateUdQpOnVport, DestroyUdQp, SetQpStateWithEce>(*this);
  if (adapter_.traits.has(extension::kDropCounters)) message.dispatch<extension::QueryDrops>(*this);
  if (has_pkeys()) message.dispatch<extension::QueryPkeys, extension::SetPkey>(*this);
  if (adapter_.traits.has(extension::kSharedReceives | extension::kQpDetails)) {
    message.dispatch<extension::CreateSrq, extension::DestroySrq, extension::SrqLimit,
                     extension::ConfigureQp>(*this);
  }
  if (adapter_.traits.has(extension::kMulticast)) message.dispatch<extension::SetMembership>(*this);
  if (adapter_.traits.has(extension::kInsight)) debug_.execute(message);
}

void Rnic::clear_tables() noexcept {
  adapter_.gids.clear();
  adapter_.pkeys.clear();
}

void Rnic::require_adapter(hw::AdapterHandle handle) const {
  require(opened_ && opened_->handle == handle, "no such adapter");
}

hw::GetCapabilities::Response Rnic::run(const hw::GetCapabilities& /*request*/) const {
  const Traits& traits = adapter_.traits;
  return {
      .highest_sq_id = 2 * kSendIdOffset - 1,
      .highest_rq_id = kSendIdOffset - 1,
      .highest_cq_id = QueueTable<CompletionQueue>::kSize - 1,
      .qps = kMaxQps,
      .cqs = kMaxCqs,
      .mrs = kMaxMrs,
      .pds = kMaxPds,
      .inbound_reads = kMaxReadsInFlight,
      .outbound_reads = kMaxReadsInFlight,
      .windows = traits.has(hw::extension::kWindowBinds) ? kMaxMrs : 0,
      .srqs = traits.has(hw::extension::kSharedReceives) ? kMaxSrqs : 0,
      .send_ring_bytes = traits.max_depth * hw::kMaxSendWqeBytes,
      .respond_ring_bytes = hw::kMinRingBytes,
      .read_ring_bytes = traits.max_depth * hw::kMaxRecvWqeBytes,
      .receive_ring_bytes = traits.max_depth * hw::kMaxRecvWqeBytes,
      .send_sges = traits.send_sges,
      .receive_sges = traits.receive_sges,
      .inline_bytes = traits.has(hw::extension::kInlineData) ? hw::extension::kMaxInlineBytes : 0,
      .features = traits.features};
}

hw::CreateAdapter::Response Rnic::run(const hw::CreateAdapter& request) {
  require(!opened_, "the adapter exists");
  if (adapter_.rdma_is_suspended) {
    // No fault of the driver's, which cannot know of a suspend from before its channel.
    log::info("the software adapter creates no RDMA adapter while RDMA is suspended");
    return {.header = {.status = hw::Status::failed}};
  }
  const bool wanted = (request.wanted & hw::CreateAdapter::kWantErrorCqes) != 0;
  opened_ = {kAdapter, gdma_.event_queue(request.error_eq),
             wanted && adapter_.traits.has(hw::kFeatureErrorCqes),
             (request.wanted & adapter_.traits.features & hw::extension::kPkeys) != 0};
  return {.adapter = kAdapter};
}

void Rnic::run(const hw::DestroyAdapter& request) {
  require_adapter(request.adapter);
  if (cqs_.size() != 0 || srqs_.size() != 0) pages_.stop_all();
  qps_.clear();
  srqs_.clear();
  cqs_.clear();
  clear_tables();
  opened_.reset();
}

void Rnic::run(const hw::ConfigureIp& request) {
  require_adapter(request.adapter);
  const IpAddress address = request.address.get();
  require(request.family == hw::family_of(address), "the address is not of its family");
  if (request.change == hw::AddressChange::add) return adapter_.gids.add(address);
  require(request.change == hw::AddressChange::remove, "neither add nor remove");
  adapter_.gids.remove(address);
}

// A virtual function cannot pose as another.
void Rnic::run(const hw::ConfigureMac& request) const {
  require_adapter(request.adapter);
  require(request.change == hw::AddressChange::add || request.change == hw::AddressChange::remove,
          "neither add nor remove");
  const std::optional<std::uint32_t> vport = adapter_.vport_of(request.address.get());
  require(vport && (*vport == 0 || adapter_.traits.has(hw::kFeatureEveryVport)),
          "the MAC address is not that of a port with RDMA");
}

hw::QueryCounters::Response Rnic::run(const hw::QueryCounters& request) const {
  require_adapter(request.adapter);
  Stats total;
  pages_.add_stats_to(total);
  hw::QueryCounters::Response response;
  std::ranges::copy(total.counters(), response.values.begin());
  return response;
}

hw::extension::QueryDrops::Response Rnic::run(const hw::extension::QueryDrops& request) const {
  require_adapter(request.adapter);
  Stats total;
  pages_.add_stats_to(total);
  hw::extension::QueryDrops::Response response;
  std::ranges::copy(total.drops(), response.values.begin());
  return response;
}

hw::extension::QueryPkeys::Response Rnic::run(const hw::extension::QueryPkeys& request) const {
  require_adapter(request.adapter);
  hw::extension::QueryPkeys::Response response;
  for (std::uint16_t index = 0; index < PkeyTable::kSize; ++index)
    response.values[index] = adapter_.pkeys[index];
  return response;
}

void Rnic::run(const hw::extension::SetPkey& request) {
  require_adapter(request.adapter);
  require(request.index != 0 && request.index < PkeyTable::kSize, "no such entry can be set");
  if (!adapter_.pkeys.set(request.index, request.value)) return;
  adapter_.rcu.synchronize();
  opened_->errors->push(hw::extension::kPkeyChange, request.index);
}

}  // namespace manaq::softnic
