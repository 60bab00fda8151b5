#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "base/immovable.hpp"
#include "driver/objects/control_plane.hpp"
#include "manaq/address.hpp"
#include "manaq/queue_pair_options.hpp"

namespace manaq::queues {
class QueuePair;
}

namespace manaq::driver {

// A device's queue pairs, for any thread that wants to look at them. Only creating, modifying and
// destroying one takes its lock.
class QpRegistry : Immovable {
 public:
  // As `ibv_modify_qp` has set them since RESET.
  struct Attributes {
    std::optional<IpAddress> peer = {};
    std::uint32_t dest_qp_num = 0;
    std::uint32_t sq_psn = 0;
    std::uint32_t rq_psn = 0;
    std::uint32_t qkey = 0;
    ibv_mtu path_mtu = IBV_MTU_256;
    std::uint16_t pkey_index = 0;
    std::uint8_t timeout = 0;
    std::uint8_t retry_cnt = 0;
    std::uint8_t rnr_retry = 0;
    std::uint8_t min_rnr_timer = 0;
  };
  struct Facts {
    QueuePairOptions options;
    bool is_gsi = false;
    pid_t creator = 0;  // the thread that was using its context
    std::optional<std::uint16_t> worker = {};
    Attributes attributes = {};
  };
  struct Listed {
    const queues::QueuePair& queues;  // only `queues::Inspector` may read it
    Facts facts;
  };
  // The queue pair and its CQs cannot be destroyed during the call. Their owner may be waiting to,
  // so a visitor only copies.
  using Visitor = std::function<void(const Listed&)>;

  class Entry : Immovable {
   public:
    Entry(QpRegistry& qp_registry, const queues::QueuePair& qp, const Facts& facts);
    ~Entry();

    // The device has accepted this.
    void note(const ControlPlane::QpChange& change);

   private:
    QpRegistry& registry_;
    std::multimap<std::uint32_t, Listed>::iterator place_;
  };

  // By rising number.
  void visit_all(const Visitor& visit) const;
  // False if there is none.
  [[nodiscard]] bool visit(std::uint32_t number, const Visitor& visit) const;

  [[nodiscard]] std::vector<std::uint32_t> numbers() const;
  [[nodiscard]] std::optional<QueuePairCounters> counters_of(std::uint32_t number) const;
  // Of all, past and present.
  [[nodiscard]] QueuePairCounters total() const;

 private:
  mutable std::mutex mutex_;
  // A number can be given out again before its last holder has left.
  std::multimap<std::uint32_t, Listed> qps_;
  QueuePairCounters departed_;
};

}  // namespace manaq::driver
