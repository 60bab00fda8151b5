#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "driver/gdma/ethernet_device.hpp"
#include "driver/gdma/event_queue.hpp"
#include "driver/gdma/function.hpp"
#include "driver/objects/control_plane.hpp"
#include "driver/objects/device.hpp"
#include "hw/rnic_commands.hpp"

namespace manaq::driver {

struct GdmaOptions {
  Random random = {};
  // Without it, events wait for `catch_up`, so that a run can be repeated.
  bool event_thread = true;
};

// The control plane of a function that is ours alone: commands on its hardware channel. The members
// are the steps of bring-up, in Linux's order, and tear-down is their destruction.
class GdmaControlPlane final : public ControlPlane {
 public:
  GdmaControlPlane(std::unique_ptr<bus::Bus> bus, const DeviceConfig& config,
                   GdmaOptions options = {});

  // Only of a device that has such a control plane.
  [[nodiscard]] static GdmaControlPlane& of(const Device& device) {
    return dynamic_cast<GdmaControlPlane&>(device.control());
  }

  [[nodiscard]] Function& function() noexcept { return function_; }
  [[nodiscard]] const EthernetDevice& ethernet() const noexcept { return ethernet_; }
  [[nodiscard]] const Registration& rnic() const noexcept { return rnic_; }
  [[nodiscard]] hw::AdapterHandle adapter() const noexcept { return adapter_->adapter; }
  [[nodiscard]] bool has_feature(std::uint64_t bits) const noexcept {
    return (capabilities_.features & bits) == bits;
  }
  [[nodiscard]] bool has_rdma_on(std::size_t vport_index) const noexcept {
    return vport_index == 0 || has_feature(hw::kFeatureEveryVport);
  }
  // `feature` is one of hw/extensions.hpp.
  [[nodiscard]] bool has_extension(std::uint64_t feature) const noexcept {
    return function_.has_extensions() && has_feature(feature);
  }

  // control_plane.cpp
  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] bus::DmaAllocator& dma() noexcept override { return function_.bus(); }
  [[nodiscard]] Health& health() noexcept override { return function_.health(); }
  [[nodiscard]] bus::LocalLink* local_link() noexcept override {
    return function_.bus().local_link();
  }
  [[nodiscard]] Random random() const override { return options_.random; }
  void use_addresses(std::span<const IpAddress> addresses) override;
  [[nodiscard]] Pkeys query_pkeys() override;
  void set_pkey(std::uint16_t index, std::uint16_t value) override;
  [[nodiscard]] Counters counters() override;

  // events.cpp
  [[nodiscard]] std::unique_ptr<Page> create_page() override;
  [[nodiscard]] std::unique_ptr<Object> listen(Listener& listener) override;
  void catch_up(Listener& listener) noexcept override;

  // resources.cpp
  [[nodiscard]] std::unique_ptr<Pd> create_pd() override;
  [[nodiscard]] std::unique_ptr<Key> register_memory(const Pd& pd, const DmaMemory& memory,
                                                     std::span<const std::byte> part,
                                                     std::uint64_t iova, unsigned access) override;
  [[nodiscard]] std::unique_ptr<Key> create_key(const Pd& pd, KeyKind kind,
                                                std::uint32_t pages) override;
  [[nodiscard]] bool has_windows(Key& region) override;
  void swap_keys(Key& one, Key& other) override;
  [[nodiscard]] std::unique_ptr<Cq> create_cq(const Page& page, const DmaMemory& ring) override;

  // queue_pairs.cpp
  [[nodiscard]] std::unique_ptr<Qp> create_qp(const QpRequest& request) override;
  [[nodiscard]] std::unique_ptr<Srq> create_srq(const SrqRequest& request) override;
  [[nodiscard]] Error::Text why_no_datagrams() const override;
  void set_membership(const Qp& qp, const IpAddress& group, bool is_member) override;

 private:
  [[nodiscard]] Limits find_limits() const;
  [[nodiscard]] hw::AdapterHandle create_adapter();
  void on_event(Listener& listener, hw::EqeType type, std::uint32_t value) noexcept;

  GdmaOptions options_;
  Function function_;
  EthernetDevice ethernet_;
  Registration rnic_;
  hw::GetCapabilities::Response capabilities_;
  Facts facts_;
  EventQueue errors_;
  Held<hw::DestroyAdapter> adapter_;
  std::list<Held<hw::ConfigureIp>> addresses_;
  std::mutex reading_events_;
};

// Where the software adapter's commands for debugging go. Null if the device has none.
[[nodiscard]] inline const Registration* debug_commands(const Device& device) noexcept {
  const auto* gdma = dynamic_cast<const GdmaControlPlane*>(&device.control());
  return gdma != nullptr && gdma->has_extension(hw::extension::kInsight) ? &gdma->rnic() : nullptr;
}

}  // namespace manaq::driver
