#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <variant>

#include "verbs/channel.hpp"
#include "verbs/stack.hpp"

// Programs' inline functions read rdma-core's structures, so each object here derives from its own.
namespace manaq::verbs {

// What an `ibv_context` owns.
class Object : Immovable {
 public:
  // While one exists, destroying the object fails with EBUSY.
  using Use = std::shared_ptr<const std::monostate>;

  virtual ~Object() = default;
  [[nodiscard]] Use use() const noexcept { return uses_; }
  void require_unused(const char* action) const;

 private:
  Use uses_ = std::make_shared<std::monostate>();
};

class Context final : public verbs_context, BackgroundWork {
 public:
  Context();
  // Destroys what the program has left, as the kernel would.
  ~Context() override;

  [[nodiscard]] static Context& of(ibv_context* context) noexcept {
    return *static_cast<Context*>(verbs_get_ctx(context));
  }

  [[nodiscard]] Stack& stack() const noexcept { return *stack_; }
  [[nodiscard]] Device& device() const noexcept { return stack_->device(); }
  [[nodiscard]] Channel<ibv_async_event>& events() noexcept { return events_; }
  // Of its latest address handle.
  [[nodiscard]] bool uses_ipv4() const noexcept {
    return uses_ipv4_.load(std::memory_order_relaxed);
  }
  void note_peer(const IpAddress& peer) noexcept { uses_ipv4_ = peer.is_ipv4(); }

  template <class Made, class... Arguments>
  Made* make(Arguments&&... arguments) {
    auto object = std::make_unique<Made>(*this, std::forward<Arguments>(arguments)...);
    Made* made = object.get();
    const std::scoped_lock lock(mutex_);
    objects_.emplace(made, Owned{++last_serial_, std::move(object)});
    return made;
  }
  void destroy(const Object& object, const char* action);

  // Where the device's events for a QP number go. It needs the stack's lock.
  struct EventTarget {
    ibv_qp* qp;
    UnackedEvents* unacked;
  };
  [[nodiscard]] std::map<std::uint32_t, EventTarget>& qps() noexcept { return qps_; }

 private:
  struct Owned {
    std::uint64_t serial;
    std::unique_ptr<Object> object;
  };

  void hear(const Event& event) override;

  std::shared_ptr<Stack> stack_;
  EventFd no_commands_;  // programs duplicate `cmd_fd` before they learn that it is of no use
  Channel<ibv_async_event> events_;
  std::map<std::uint32_t, EventTarget> qps_;
  std::atomic<bool> uses_ipv4_ = device().addresses().front().is_ipv4();
  std::mutex mutex_;
  std::unordered_map<const Object*, Owned> objects_;
  std::uint64_t last_serial_ = 0;
};

// Each puts its own file's entries into the tables that inline functions call through.
void install_queries(verbs_context& table) noexcept;
void install_windows(ibv_context_ops& table) noexcept;
void install_completions(verbs_context& table) noexcept;
void install_queue_pairs(verbs_context& table) noexcept;

}  // namespace manaq::verbs
