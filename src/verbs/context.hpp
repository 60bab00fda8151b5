#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <variant>

#include "verbs/channel.hpp"
#include "verbs/injection.hpp"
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
  [[nodiscard]] const ProcessTag& tag() const noexcept { return tag_; }
  // For a post or a poll: the error number with which it is to fail, if any.
  [[nodiscard]] int refusal_of(Verb verb) const noexcept {
    if (tag_.is_inherited()) [[unlikely]]
      return EIO;
    return injection::fails(verb) ? ENOMEM : 0;
  }

 private:
  ProcessTag tag_;
  Use uses_ = std::make_shared<std::monostate>();
};

// Throws Error if it is inherited.
template <class Made>
[[nodiscard]] Made& own(Made& object) {
  object.tag().require_own();
  return object;
}

class Context final : public verbs_context, BackgroundWork {
 public:
  Context();
  // Destroys what the program has left, as the kernel would.
  ~Context() override;

  [[nodiscard]] static Context& unchecked(ibv_context* context) noexcept {
    return *static_cast<Context*>(verbs_get_ctx(context));
  }
  // Throws Error if it is inherited, or this call of `verb` is to fail.
  [[nodiscard]] static Context& of(ibv_context* context, std::optional<Verb> verb = {});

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

  // Gives the program the events of a QP or an SRQ, from `watch` to `unwatch`.
  struct EventSource {
    enum class Kind : std::uint8_t { qp, srq };
    friend auto operator<=>(const EventSource&, const EventSource&) = default;
    Kind kind;
    std::uint32_t number;
  };
  void watch(EventSource source, decltype(ibv_async_event::element) element,
             UnackedEvents& unacked);
  // It also takes back the undelivered ones.
  void unwatch(EventSource source, const UnackedEvents& unacked);

 private:
  struct Owned {
    std::uint64_t serial;
    std::unique_ptr<Object> object;
  };

  struct EventTarget {
    decltype(ibv_async_event::element) element;
    UnackedEvents* unacked;
    bool knows_cause = false;  // of the failure that is about to be reported
  };

  void hear(const Event& event) override;

  std::shared_ptr<Stack> stack_;
  EventFd no_commands_;  // programs duplicate `cmd_fd` before they learn that it is of no use
  Channel<ibv_async_event> events_;
  std::atomic<bool> uses_ipv4_ = device().addresses().front().is_ipv4();
  std::mutex mutex_;
  std::map<EventSource, EventTarget> targets_;
  std::unordered_map<const Object*, Owned> objects_;
  std::uint64_t last_serial_ = 0;
};

// What a query reports, and so what is enforced. A CQ is as many of the device's as it needs.
inline constexpr std::uint32_t kMaxCqe = (1U << 22) - 1;
[[nodiscard]] inline std::uint32_t max_sge(const Limits& limits) noexcept {
  return std::min(limits.max_send_sge, limits.max_recv_sge);
}

// Each puts its own file's entries into the tables that inline functions call through.
void install_queries(verbs_context& table) noexcept;
void install_windows(ibv_context_ops& table) noexcept;
void install_completions(verbs_context& table) noexcept;
void install_queue_pairs(verbs_context& table) noexcept;
void install_shared_receives(verbs_context& table) noexcept;

}  // namespace manaq::verbs
