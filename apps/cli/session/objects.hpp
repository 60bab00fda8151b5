#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>

#include "cli/session/stream.hpp"
#include "cli/session/workers.hpp"
#include "cli/shell/arguments.hpp"
#include "cli/shell/words.hpp"
#include "manaq/address_handle.hpp"
#include "manaq/connection_manager.hpp"
#include "manaq/memory_keys.hpp"

namespace manaq::cli {

// The shell's name for an object: the lowest that its kind has free.
using Id = std::uint32_t;

inline constexpr std::uint32_t kLargestMemory = 1 << 30;
inline constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

struct Cq {
  Id id;
  std::size_t worker;
  CompletionQueue queue;
  bool of_one_qp = false;          // it came with it, and goes with it
  std::deque<ibv_wc> unread = {};  // taken from the queue, and not yet shown
};

struct Mr {
  using Key = std::variant<MemoryRegion, FastRegion, MemoryWindow>;

  // Throws Error for the other kinds.
  [[nodiscard]] const MemoryRegion& region() const;
  [[nodiscard]] RemoteMemory remote() const;

  Id id;
  Key key;
  unsigned access = 0;
};

struct PeerMemory {
  RemoteMemory start;
  std::uint32_t bytes = 0;
};

// How a queue pair is to be made.
struct QpSpec {
  QueuePairOptions options = {.max_send_wr = 256, .max_recv_wr = 512};
  std::size_t worker = 0;
  std::optional<Id> send_cq = {};  // by default one of its own
  std::optional<Id> recv_cq = {};
  std::uint32_t memory_bytes = 1 << 20;
};

struct Qp {
  [[nodiscard]] bool is_rc() const noexcept { return queue.options().type == IBV_QPT_RC; }
  [[nodiscard]] std::optional<IpAddress> peer() const;
  [[nodiscard]] PeerMemory own_memory() const;

  Id id;
  std::size_t worker;
  Cq* send_cq;
  Cq* recv_cq;
  Mr* memory;  // its own, for the requests that name no other
  // These two outlive the queue pair, which may still use them.
  std::map<IpAddress, AddressHandle> address_handles = {};
  std::unique_ptr<Stream> stream = {};
  QueuePair queue;
  // As last set. Of UD, the path and the peer's number say where datagrams go by default.
  ibv_qp_attr attributes = {};
  std::optional<PeerMemory> peer_memory = {};
  std::optional<cm::Id> connection = {};
  std::optional<Endpoint> peer_endpoint = {};  // once that has been established
  std::string why_closed = {};                 // once that has ended
  bool made_by_start = false;
  bool made_by_listener = false;
  bool forwarding = false;
};

// What the user has created. Only the prompt's thread calls this.
class Objects {
 public:
  explicit Objects(const Workers& workers) noexcept : workers_(workers) {}
  Objects(const Objects&) = delete;
  Objects& operator=(const Objects&) = delete;
  ~Objects();

  Cq& create_cq(std::uint32_t entries, std::size_t worker);
  Mr& create_mr(std::uint32_t bytes, unsigned access);
  Mr& add_key(Mr::Key key, unsigned access = 0);
  Qp& create_qp(const QpSpec& spec);
  void destroy(const Cq& cq);
  void destroy(const Mr& mr);
  // No worker may still know its stream.
  void destroy(const Qp& qp);

  [[nodiscard]] Qp& qp(const Argument& name);
  [[nodiscard]] Cq& cq(const Argument& name);
  [[nodiscard]] Mr& mr(const Argument& name);
  [[nodiscard]] Qp* qp_with_number(std::uint32_t number);
  [[nodiscard]] Words names_of(std::string_view kind) const;

  [[nodiscard]] std::map<Id, Qp>& qps() noexcept { return qps_; }
  [[nodiscard]] std::map<Id, Cq>& cqs() noexcept { return cqs_; }
  [[nodiscard]] std::map<Id, Mr>& mrs() noexcept { return mrs_; }
  // What a region can be given on this device.
  [[nodiscard]] unsigned full_access() const;

  // queue_pairs.cpp

  [[nodiscard]] ibv_qp_state state_of(const Qp& qp) const;
  // The other end, if that is one of the shell's too.
  [[nodiscard]] Qp* partner_of(const Qp& qp);
  [[nodiscard]] ibv_qp_attr default_attributes() const;
  void set_address_vector(ibv_qp_attr& attributes, const IpAddress& peer) const;
  [[nodiscard]] Destination destination(Qp& qp, const IpAddress& peer, std::uint32_t number,
                                        std::uint32_t qkey) const;
  // To RTS.
  void bring_up(Qp& qp, const ibv_qp_attr& attributes) const;
  // Brings two up as each other's peers. They are in RESET or INIT.
  void join(Qp& one, Qp& other, const IpAddress& address) const;
  // With the attributes in `mask`, and those that the transition needs.
  void modify(Qp& qp, const ibv_qp_attr& attributes, unsigned mask) const;

 private:
  [[nodiscard]] bool is_used(const Cq& cq) const;
  void destroy_leftovers(std::optional<Id> memory);

  const Workers& workers_;
  std::map<Id, Mr> mrs_;
  std::map<Id, Cq> cqs_;
  std::map<Id, Qp> qps_;
};

}  // namespace manaq::cli
