#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>

#include "base/immovable.hpp"
#include "hw/ethernet_commands.hpp"
#include "softnic/device/ethernet_vport.hpp"
#include "softnic/device/gdma.hpp"

namespace manaq::softnic {

// The commands of the Ethernet device, whose ports have one queue each way.
class Ethernet : Immovable {
 public:
  Ethernet(Adapter& adapter, DoorbellPages& pages, Gdma& gdma);

  void execute(Message& message);
  // Sees each command of the function before it runs: deregistering takes the queues away.
  void notice(const hw::RequestHeader& header) noexcept;
  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
    for (Entry& entry : vports_) entry.vport.ring(page, offset, value);
  }
  [[nodiscard]] std::size_t objects() const noexcept;

  [[nodiscard]] hw::QueryEthernet::Response run(const hw::QueryEthernet& request) const;
  [[nodiscard]] hw::QueryVport::Response run(const hw::QueryVport& request) const;
  hw::QueryLink::Response run(const hw::QueryLink& request);
  hw::QueryStatistics::Response run(const hw::QueryStatistics& request);
  hw::ConfigureVportTx::Response run(const hw::ConfigureVportTx& request);
  hw::CreateWq::Response run(const hw::CreateWq& request);
  void run(const hw::DestroyWq& request);
  void run(const hw::FenceRq& request);
  void run(const hw::ConfigureVportRx& request, const Message& message);

 private:
  // With one receive queue, all that steering decides is whether frames get there.
  struct Steering {
    bool on = false;
    bool hashing = false;
    bool has_default = false;
    bool has_table = false;
  };
  struct State {
    [[nodiscard]] std::optional<hw::WqHandle>& handle_of(hw::QueueType type);
    [[nodiscard]] std::size_t queues() const noexcept { return (sq ? 1 : 0) + (rq ? 1 : 0); }

    std::optional<hw::DoorbellPageId> page;
    std::optional<hw::WqHandle> sq;
    std::optional<hw::WqHandle> rq;
    Steering steering;
  };
  struct Entry {
    Entry(Adapter& adapter, PacketWriter& writer, std::uint16_t index)
        : vport(adapter, writer, index) {}

    Vport vport;
    State state;
  };

  void require_device(const hw::RequestHeader& header) const;
  [[nodiscard]] Entry& find(hw::VportHandle vport);
  [[nodiscard]] Entry& owner_of(hw::QueueType type, hw::WqHandle queue);

  Adapter& adapter_;
  DoorbellPages& pages_;
  Gdma& gdma_;
  std::deque<Entry> vports_;                            // a handle is an index plus 1
  std::uint64_t last_handle_ = std::uint64_t{6} << 56;  // of its own kind, and never used again
};

}  // namespace manaq::softnic
