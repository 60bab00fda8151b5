#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/immovable.hpp"
#include "hw/extensions.hpp"
#include "hw/rnic_commands.hpp"
#include "softnic/device/debug_commands.hpp"
#include "softnic/device/gdma.hpp"
#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {

// The commands of the RDMA device, and the objects that they create.
class Rnic : Immovable {
 public:
  Rnic(Adapter& adapter, DoorbellPages& pages, Gdma& gdma) noexcept
      : adapter_(adapter), pages_(pages), gdma_(gdma) {}
  ~Rnic() { clear_tables(); }

  void execute(Message& message);
  [[nodiscard]] std::size_t objects() const noexcept {
    return cqs_.size() + srqs_.size() + qps_.size() + (opened_ ? 1 : 0);
  }

  [[nodiscard]] hw::GetCapabilities::Response run(const hw::GetCapabilities& request) const;
  hw::CreateAdapter::Response run(const hw::CreateAdapter& request);
  void run(const hw::DestroyAdapter& request);
  void run(const hw::ConfigureIp& request);
  void run(const hw::ConfigureMac& request) const;
  [[nodiscard]] hw::QueryCounters::Response run(const hw::QueryCounters& request) const;
  [[nodiscard]] hw::extension::QueryDrops::Response run(
      const hw::extension::QueryDrops& request) const;
  [[nodiscard]] hw::extension::QueryPkeys::Response run(
      const hw::extension::QueryPkeys& request) const;
  void run(const hw::extension::SetPkey& request);
  // rnic_queues.cpp
  hw::CreateCq::Response run(const hw::CreateCq& request);
  void run(const hw::DestroyCq& request);
  hw::CreateRcQp::Response run(const hw::CreateRcQp& request);
  hw::CreateUcQp::Response run(const hw::CreateUcQp& request);
  void run(const hw::DestroyRcQp& request);
  hw::CreateUdQp::Response run(const hw::CreateUdQpOnVport& extended);
  void run(const hw::DestroyUdQp& request);
  // rnic_receives.cpp
  hw::extension::CreateSrq::Response run(const hw::extension::CreateSrq& request);
  void run(const hw::extension::DestroySrq& request);
  hw::extension::SrqLimit::Response run(const hw::extension::SrqLimit& request);
  void run(const hw::extension::ConfigureQp& request);
  void run(const hw::extension::SetMembership& request);

  // rnic_states.cpp
  hw::SetQpStateWithEce::Response run(const hw::SetQpStateWithEce& extended);

 private:
  struct Opened {
    hw::AdapterHandle handle;
    std::shared_ptr<EventQueue> errors;
    bool error_cqes;
    bool pkeys;
  };

  void clear_tables() noexcept;
  [[nodiscard]] bool has_pkeys() const noexcept { return opened_ && opened_->pkeys; }
  void require_adapter(hw::AdapterHandle handle) const;
  [[nodiscard]] std::uint32_t free_qp_group(hw::DoorbellPageId page);
  [[nodiscard]] QueuePair::Parts parts_for(hw::QpKind kind, const hw::QpParents& parents,
                                           hw::DoorbellPageId page, const hw::QpLimits& limits);
  [[nodiscard]] WorkQueue work_queue(hw::RegionHandle region, hw::CqeSource source) const;
  hw::QpHandle add(QueuePair::Parts parts);
  void destroy(hw::AdapterHandle adapter, hw::QpHandle handle, bool connected);

  Adapter& adapter_;
  DoorbellPages& pages_;
  Gdma& gdma_;
  DebugCommands debug_{adapter_, pages_};
  std::optional<Opened> opened_;
  hw::QpHandle gsi_{};  // the latest
  Objects<hw::CqHandle, CompletionQueue> cqs_{"completion queue", kMaxCqs, 4};
  Objects<hw::extension::SrqHandle, SharedReceives> srqs_{"shared receive queue", kMaxSrqs, 9};
  Objects<hw::QpHandle, QueuePair> qps_{"queue pair", kMaxQps, 5};
};

}  // namespace manaq::softnic
