// A driver with no checks and no bookkeeping: it sends the commands, and writes the WQEs and
// doorbells, that a test tells it to.
#pragma once

#include <deque>
#include <vector>

#include "driver/gdma/function.hpp"
#include "driver/objects/slot.hpp"
#include "driver/queues/entry_reader.hpp"
#include "hw/rnic_commands.hpp"

namespace manaq::test {

struct RawMemory {
  [[nodiscard]] std::uint64_t address() const { return mapping->extents()[0].address; }
  // Also from this process, so that a further access by the adapter would crash.
  void unmap() {
    mapping.reset();
    pages = {};
  }

  bus::Pages pages;
  std::unique_ptr<bus::DmaMapping> mapping;
};

struct RawMr {
  // Its addresses start at kStart, wherever its memory lies.
  static constexpr std::uint64_t kStart = 0x7000'0000'0000;

  [[nodiscard]] hw::Sge sge(std::uint64_t offset, std::uint32_t length) const {
    return {kStart + offset, key, length};
  }

  hw::MrHandle handle;
  std::uint32_t key;
  RawMemory* memory;
};

struct RawCq {
  hw::CqHandle handle;
  hw::QueueId id;
  RawMemory* memory;
  queues::CqReader reader;
};

struct RawRing {
  RawMemory* memory = nullptr;
  hw::QueueId id{};
  std::uint32_t tail = 0;
};

// Both sides complete on `cq`.
struct RawQp {
  [[nodiscard]] std::uint32_t number() const { return raw(receives.id); }

  hw::QpKind kind;
  hw::QpHandle handle;
  RawCq cq;
  RawRing sends;
  RawRing reads;
  RawRing receives;
};

struct RawEvent {
  friend bool operator==(const RawEvent&, const RawEvent&) = default;

  hw::EqeType type;
  std::uint32_t value;
};

class RawDriver : Immovable {
 public:
  static constexpr std::uint32_t kMtu = 1024;
  static constexpr std::uint32_t kFirstPsn = 100;
  static constexpr std::uint32_t kAllRights = 15;

  // Brings the RDMA device up in Linux's order, as far as a PD and a second doorbell page.
  explicit RawDriver(Slot& slot, bool wants_error_cqes = true);

  template <class Request>
  typename Request::Response call(const Request& request, driver::Channel::Options options = {}) {
    if (options.device == hw::DeviceId{}) options.device = rnic_;
    return function_.channel().call(request, options);
  }
  // Whether the adapter fails the command, and has as many objects as before.
  template <class Request>
  testing::AssertionResult refuses(const Request& request,
                                   const driver::Channel::Options& options = {}) {
    return is_refused([&] { call(request, options); });
  }

  RawMemory& allocate(std::size_t bytes = kPageBytes,
                      bus::DmaAccess access = bus::DmaAccess::read_write);
  // With fewer pages than `bytes` take, the region stays incomplete.
  hw::RegionHandle region(const std::vector<std::uint64_t>& pages, std::uint64_t bytes);
  hw::RegionHandle region(const RawMemory& memory);
  hw::RegionHandle region() { return region(allocate()); }
  RawMr create_mr(std::size_t bytes = kPageBytes, std::uint32_t rights = kAllRights);
  RawCq create_cq();
  RawQp create_qp(hw::QpKind kind = hw::QpKind::rc);
  [[nodiscard]] hw::QpParents parents(const RawCq& cq) const {
    return {adapter, pd, cq.handle, cq.handle};
  }

  // A request with a legal value in every field.
  [[nodiscard]] hw::SetQpState transition(const RawQp& qp, ibv_qp_state to, unsigned mask,
                                          std::uint32_t peer = 0) const;
  // From RESET, with the masks that Linux sends.
  void bring_to(const RawQp& qp, ibv_qp_state state, std::uint32_t peer = 0);
  void connect(const RawQp& one, const RawQp& other);

  // Writes a WQE at the tail, and moves that on. It rings no doorbell.
  static void write(RawRing& ring, std::span<const std::byte> head,
                    const std::vector<hw::Sge>& list);
  void post_send(RawQp& qp, const hw::SendWqe& wqe, const std::vector<hw::Sge>& list);
  void post_receive(RawRing& ring, const std::vector<hw::Sge>& list, std::uint32_t read_psn = 0);
  void ring(std::uint32_t offset, std::uint64_t value) const { ring(page, offset, value); }
  void ring(hw::DoorbellPageId on, std::uint32_t offset, std::uint64_t value) const;

  // Each lets the adapter run until it is idle, and returns what is new.
  void run() const;
  std::vector<hw::Cqe> completions(RawCq& cq) const;
  std::vector<RawEvent> events();

  [[nodiscard]] driver::Function& function() { return function_; }

  hw::QueueId eq{};  // for errors and for completions
  hw::AdapterHandle adapter{};
  hw::PdHandle pd{};
  hw::DoorbellPageId own_page{};  // the RDMA device's, which its EQs are on
  hw::DoorbellPageId page{};

 private:
  testing::AssertionResult is_refused(const std::function<void()>& send) const;

  Slot& slot_;
  std::deque<RawMemory> memory_;
  driver::Function function_;
  hw::DeviceId rnic_;
  std::optional<queues::EqReader> events_;
};

}  // namespace manaq::test
