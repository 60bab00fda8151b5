#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "driver/objects/control_plane.hpp"
#include "driver/objects/device.hpp"
#include "driver/uverbs/command_file.hpp"
#include "driver/uverbs/port_files.hpp"
#include "driver/uverbs/survey.hpp"
#include "manaq/config.hpp"

namespace manaq::driver::uverbs {

// The control plane of a function that Linux's mana_ib owns, and shares among processes. The kernel
// makes the objects and pins their memory; the rings and doorbells are still ours to write.
class KernelControlPlane final : public ControlPlane {
 public:
  KernelControlPlane(std::shared_ptr<System> system, KernelDevice device,
                     const DeviceConfig& config);

  // Null if the device has another control plane.
  [[nodiscard]] static KernelControlPlane* of(const Device& device) noexcept {
    return dynamic_cast<KernelControlPlane*>(&device.control());
  }

  [[nodiscard]] System& system() const noexcept { return *system_; }
  [[nodiscard]] const KernelDevice& device() const noexcept { return device_; }
  [[nodiscard]] std::uint64_t node_guid() const noexcept { return node_guid_; }
  // The interface's, or those of them that `wanted` names. Throws Error.
  [[nodiscard]] std::vector<IpAddress> addresses(const std::vector<IpAddress>& wanted) const;

  // control_plane.cpp
  [[nodiscard]] const Facts& facts() const noexcept override { return facts_; }
  [[nodiscard]] bus::DmaAllocator& dma() noexcept override { return memory_; }
  [[nodiscard]] Health& health() noexcept override { return file_.health(); }
  [[nodiscard]] bus::LocalLink* local_link() noexcept override { return nullptr; }
  // The kernel keeps the GID table.
  void use_addresses(std::span<const IpAddress> /*addresses*/) override {}
  [[nodiscard]] Pkeys query_pkeys() override { return {hw::kDefaultPkey}; }
  void set_pkey(std::uint16_t index, std::uint16_t value) override;
  [[nodiscard]] Counters counters() override { return port_.counters(); }
  [[nodiscard]] Error::Text why_no_datagrams() const override {
    return {.action = {},
            .cause = "Linux's mana_ib gives a process no UD queue pair",
            .remedy = "use RC, or a device whose Limits::datagrams is set"};
  }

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
  [[nodiscard]] std::unique_ptr<Cq> create_cq(const Page& page, const DmaMemory& ring) override;

  // queue_pairs.cpp
  [[nodiscard]] std::unique_ptr<Qp> create_qp(const QpRequest& request) override;

 private:
  class EventThread;
  class KernelQp;

  // The kernel maps memory when a command names it, by its address in this process.
  class ProcessMemory final : public bus::DmaAllocator {
    [[nodiscard]] bus::Pages allocate(std::size_t bytes) override;
    [[nodiscard]] std::unique_ptr<bus::DmaMapping> map(std::span<std::byte> pages,
                                                       bus::DmaAccess access) override;
  };

  [[nodiscard]] Facts find_facts(const DeviceConfig& config);
  [[nodiscard]] ib_uverbs_query_port_resp query_port();

  std::shared_ptr<System> system_;
  KernelDevice device_;
  PortFiles port_;
  CommandFile file_;
  ProcessMemory memory_;
  std::uint64_t node_guid_ = 0;
  Facts facts_;
  EventFd tick_;  // that every context wakes on
  std::atomic<std::uint32_t> next_vector_ = 0;
  std::atomic<bool> takes_long_read_rings_ = true;

  // An event names a queue pair by a serial number, which is fixed before the QP number is known.
  std::atomic<std::uint64_t> last_serial_ = 0;
  std::mutex reading_events_;
  std::unordered_map<std::uint64_t, std::uint32_t> qp_numbers_;
};

// The kernel finds each neighbour, when a queue pair moves to RTR.
class KernelResolver final : public Resolver {
 public:
  [[nodiscard]] std::optional<MacAddress> resolve(const IpAddress& neighbour,
                                                  const IpAddress& /*source*/,
                                                  Deadline /*deadline*/) override {
    return find(neighbour);
  }
  [[nodiscard]] std::optional<MacAddress> find(const IpAddress& /*neighbour*/) override {
    return bus::kMacOfOtherHosts;
  }
  void solicit(const IpAddress& /*neighbour*/, const IpAddress& /*source*/) override {}
  [[nodiscard]] std::optional<std::chrono::nanoseconds> echo(const queues::Path& path,
                                                             Deadline deadline) override;
  [[nodiscard]] bool link_up() const noexcept override { return true; }
};

// Opens the device that `config` names, with its interface's addresses. In place of a `lost` one,
// it is the one with the same MAC address, with the same list: programs hold indexes into that.
[[nodiscard]] std::shared_ptr<Device> open_device(const std::shared_ptr<System>& system,
                                                  Config config, Device* lost = nullptr);

}  // namespace manaq::driver::uverbs
