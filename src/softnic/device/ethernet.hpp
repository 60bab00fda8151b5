#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/immovable.hpp"
#include "hw/ethernet_commands.hpp"
#include "softnic/device/ethernet_vport.hpp"
#include "softnic/device/gdma.hpp"

namespace manaq::softnic {

// The commands of the Ethernet device, which has one port with one queue each way.
class Ethernet : Immovable {
 public:
  Ethernet(Adapter& adapter, DoorbellPages& pages, Gdma& gdma)
      : adapter_(adapter), pages_(pages), gdma_(gdma), vport_(adapter, pages.host_writer()) {}

  void execute(Message& message);
  // Sees each command of the function before it runs: deregistering takes the queues away.
  void notice(const hw::RequestHeader& header) noexcept;
  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept {
    vport_.ring(page, offset, value);
  }
  [[nodiscard]] std::size_t objects() const noexcept {
    return (state_.sq ? 1 : 0) + (state_.rq ? 1 : 0);
  }

  [[nodiscard]] hw::QueryEthernet::Response run(const hw::QueryEthernet& request) const;
  [[nodiscard]] hw::QueryVport::Response run(const hw::QueryVport& request) const;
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
    std::optional<hw::DoorbellPageId> page;
    std::optional<hw::WqHandle> sq;
    std::optional<hw::WqHandle> rq;
    Steering steering;
  };

  void require_device(const hw::RequestHeader& header) const;
  [[nodiscard]] std::optional<hw::WqHandle>& handle_of(hw::QueueType type);

  Adapter& adapter_;
  DoorbellPages& pages_;
  Gdma& gdma_;
  Vport vport_;
  State state_;
  std::uint64_t last_handle_ = std::uint64_t{6} << 56;  // of its own kind, and never used again
};

}  // namespace manaq::softnic
