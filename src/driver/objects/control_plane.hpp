#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "base/random.hpp"
#include "bus/bus.hpp"
#include "driver/objects/dma_memory.hpp"
#include "driver/objects/health.hpp"
#include "driver/objects/queue_pair_rings.hpp"
#include "driver/queues/address_vector.hpp"
#include "hw/extensions.hpp"
#include "manaq/device_types.hpp"
#include "manaq/error.hpp"
#include "manaq/queue_pair_options.hpp"

namespace manaq::driver {

// How objects are made on a device. The queues need only what it gives: ring ids, keys and a
// doorbell page. Any thread may use it, and each call may block and throw Error. The caller has
// checked the arguments against `facts()`.
class ControlPlane : Immovable {
 public:
  struct Facts {
    MacAddress mac;
    Limits limits;
    bool error_cqes;
    bool registration_is_oob;
  };

  // What the device holds until this is destroyed. The memory that it was given must outlive it.
  struct Object : Immovable {
    virtual ~Object() = default;
  };

  // A doorbell page, and the events of the completion queues that use it.
  struct Page : Object {
    [[nodiscard]] virtual bus::DoorbellPage doorbells() const noexcept = 0;
    // A descriptor that has an edge for each event.
    [[nodiscard]] virtual int interrupt() const = 0;
    // As `Bus::poll_request`.
    [[nodiscard]] virtual int poll_request() const = 0;
    // Returns whether that may have taken an edge back.
    [[nodiscard]] virtual bool discard_events() noexcept = 0;
    // The same, but only as often as keeps them few, and as a rule with no system call.
    [[nodiscard]] virtual bool trim_events() noexcept { return discard_events(); }
  };

  struct Pd : Object {};

  struct Key : Object {
    std::uint32_t lkey = 0;
    std::uint32_t rkey = 0;
  };
  // A key that is given no pages when it is made.
  enum class KeyKind : std::uint8_t { bus_addresses, fast_region, window_type_1, window_type_2 };

  struct Cq : Object {
    hw::QueueId id{};
  };

  struct Srq : Object {
    // Returns the limit that is then in force.
    virtual std::uint32_t limit(std::optional<std::uint32_t> changed) = 0;

    hw::QueueId id{};
  };
  struct SrqRequest {
    const Page& page;
    const Pd& pd;
    const DmaMemory& ring;
    std::uint32_t sges;
    std::uint32_t number;  // for its events
  };

  enum class QpRole : std::uint8_t {
    ordinary,
    gsi,
    gsi_receiver,  // QP 1 with no send queue
    gsi_sender,    // a UD QP that sends in QP 1's name
  };
  struct QpRequest {
    const Page& page;
    const Pd& pd;
    const Cq& send_cq;
    const Cq& recv_cq;
    const QueuePairOptions& options;
    QpRole role;
    const QueuePairRings& rings;
    const Srq* srq = nullptr;
  };
  // One call of `ibv_modify_qp`. The attributes outside the mask are zero, but for the state.
  struct QpChange {
    unsigned mask = 0;
    ibv_qp_attr attributes{};
    std::optional<queues::Path> path = {};  // with IBV_QP_AV
    std::uint32_t ece_options = 0;
  };
  class Qp : public Object {
   public:
    // A poll stops a failed QP, and may meet another thread's reset. The device would refuse that.
    void modify(const QpChange& change) {
      const std::scoped_lock lock(mutex_);
      if (is_in_reset_ && change.attributes.qp_state == IBV_QPS_ERR) return;
      send(change);
      is_in_reset_ = change.attributes.qp_state == IBV_QPS_RESET;
    }

    std::array<hw::QueueId, hw::rc_queues> ids{};
    std::uint32_t ece_offer = 0;
    std::optional<std::uint32_t> read_ring_bytes;  // if the device takes only so much of that ring

   protected:
    virtual void send(const QpChange& change) = 0;

   private:
    std::mutex mutex_;
    bool is_in_reset_ = true;
  };

  // Hears the device's events, on any thread.
  class Listener : Immovable {
   public:
    virtual void on_qp_failure(std::uint32_t qp_number) noexcept = 0;
    // One that the driver only passes on.
    virtual void on_event(const Event& event) noexcept = 0;
    virtual void on_link(bool up) noexcept = 0;
    virtual void on_pkey_change() noexcept = 0;

   protected:
    ~Listener() = default;
  };

  using Pkeys = std::array<std::uint16_t, hw::extension::kPkeyEntries>;

  virtual ~ControlPlane() = default;

  [[nodiscard]] virtual const Facts& facts() const noexcept = 0;
  [[nodiscard]] virtual bus::DmaAllocator& dma() noexcept = 0;
  [[nodiscard]] virtual Health& health() noexcept = 0;
  [[nodiscard]] virtual bus::LocalLink* local_link() noexcept = 0;
  // For keys, PSNs and connection ids.
  [[nodiscard]] virtual Random random() const { return {}; }
  // Once. They become its GIDs, in this order.
  virtual void use_addresses(std::span<const IpAddress> addresses) = 0;

  [[nodiscard]] virtual std::unique_ptr<Page> create_page() = 0;
  [[nodiscard]] virtual std::unique_ptr<Pd> create_pd() = 0;
  // `access` is a set of ibv_access_flags.
  [[nodiscard]] virtual std::unique_ptr<Key> register_memory(const Pd& pd, const DmaMemory& memory,
                                                             std::span<const std::byte> part,
                                                             std::uint64_t iova,
                                                             unsigned access) = 0;
  // `pages` counts only for a fast region.
  [[nodiscard]] virtual std::unique_ptr<Key> create_key(const Pd& pd, KeyKind kind,
                                                        std::uint32_t pages) = 0;
  [[nodiscard]] virtual std::unique_ptr<Cq> create_cq(const Page& page, const DmaMemory& ring) = 0;
  [[nodiscard]] virtual std::unique_ptr<Qp> create_qp(const QpRequest& request) = 0;

  // The cause and the remedy, if the limits have none.
  [[nodiscard]] virtual Error::Text why_no_datagrams() const = 0;

  // These only if the limits have them.
  [[nodiscard]] virtual bool has_windows(Key& /*region*/) { return false; }
  virtual void swap_keys(Key& /*one*/, Key& /*other*/) {}
  [[nodiscard]] virtual std::unique_ptr<Srq> create_srq(const SrqRequest& /*request*/) {
    return nullptr;
  }
  virtual void set_membership(const Qp& /*qp*/, const IpAddress& /*group*/, bool /*is_member*/) {}

  // For as long as what it returns lives. One at a time may listen.
  [[nodiscard]] virtual std::unique_ptr<Object> listen(Listener& listener) = 0;
  // Tells the listener of all that the device has written so far.
  virtual void catch_up(Listener& listener) noexcept = 0;

  // Only if the limits allow more than one P_Key.
  [[nodiscard]] virtual Pkeys query_pkeys() = 0;
  virtual void set_pkey(std::uint16_t index, std::uint16_t value) = 0;
  [[nodiscard]] virtual Counters counters() = 0;
};

}  // namespace manaq::driver
