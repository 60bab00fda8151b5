#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "verbs/context.hpp"
#include "verbs/native_cqs.hpp"

namespace manaq::verbs {

class Cq;

// A sleep, and the way through the library's thread that ends it, cost tens of microseconds. So
// while events follow each other more closely than that, `next_event` polls for a moment first, and
// the queues are not armed on the device.
class CompletionChannel final : public ibv_comp_channel, public Object {
 public:
  explicit CompletionChannel(Context& owner);

  // As `Channel::take`.
  [[nodiscard]] std::optional<Cq*> next_event();

  [[nodiscard]] const std::shared_ptr<QueueGroup>& group() const noexcept { return group_; }

  // These need the lock.
  [[nodiscard]] bool is_polled() const noexcept { return is_polled_; }
  // For the library's thread, since the program may go on to wait on the descriptor. Returns when
  // to call it again.
  [[nodiscard]] std::optional<Time> check_polling() noexcept;
  void add(Cq& cq) { queues_.push_back(&cq); }
  void remove(Cq& cq) noexcept;

  Channel<Cq*> events;

 private:
  void poll_briefly(Time until);

  Stack& stack_;
  std::shared_ptr<QueueGroup> group_;
  std::vector<Cq*> queues_;
  std::atomic<bool> waits_are_short_ = false;
  bool is_polled_ = false;
  Time polled_until_;
};

// The driver wakes a context, perhaps for nothing, and also for completions that are already there.
// Verbs promises one event for the next completion, so an armed queue is emptied into a backlog.
class Cq final : public ibv_cq_ex, public Object, BackgroundWork {
 public:
  Cq(Context& owner, const ibv_cq_init_attr_ex& wanted);
  ~Cq() override;

  [[nodiscard]] static Cq& of(ibv_cq* cq) noexcept { return of(reinterpret_cast<ibv_cq_ex*>(cq)); }
  [[nodiscard]] static Cq& of(ibv_cq_ex* cq) noexcept { return *static_cast<Cq*>(cq); }

  // Returns the count, or minus an error number. `stamp` gets the time of the first.
  [[nodiscard]] int poll(std::span<ibv_wc> completions, Time* stamp = nullptr) noexcept;
  void request_event(bool solicited_only);
  void resize(int entries);
  // Removes its undelivered events, and waits until the rest are acknowledged.
  void end_events();
  [[nodiscard]] UnackedEvents& unacked() noexcept { return unacked_; }
  [[nodiscard]] QueueGroup& group() const noexcept { return *group_; }

  // These need the lock.
  [[nodiscard]] NativeCqs& natives() noexcept { return *natives_; }
  // A request of that QP has been made to fail.
  void expect(injection::Failure failure, std::uint32_t qp_num) noexcept;
  // Raises its event if one is due.
  void look_for_event() noexcept;
  // Has the device tell of the next completion, if an event is asked for.
  void arm_device() noexcept;
  // Takes in a new QP, whose native CQ may be new too.
  void note_qp(ibv_qp_type type) noexcept;
  // Drops the completions of a QP that is reset or destroyed, and frees their entries.
  void forget(std::uint32_t qp_num) noexcept;

  // From `ibv_start_poll` to `ibv_end_poll`.
  struct Cursor {
    std::mutex mutex;
    ibv_wc completion{};
    Time stamp;
  };
  [[nodiscard]] Cursor& cursor() noexcept { return cursor_; }

 private:
  enum class Arming : std::uint8_t { none, solicited, any };
  struct Taken {
    ibv_wc completion;
    Time stamp;
  };

  std::optional<Time> attend() override;
  [[nodiscard]] std::size_t take(std::span<ibv_wc> completions) noexcept;
  [[nodiscard]] std::size_t take_backlog(std::span<ibv_wc> completions, Time* stamp) noexcept;
  [[nodiscard]] std::size_t take_with_care(std::span<ibv_wc> completions) noexcept;
  void finish_injected(std::span<ibv_wc> completions) noexcept;
  // Whether it takes each completion from the device as it comes.
  [[nodiscard]] bool is_watched() const noexcept {
    return armed_ != Arming::none || has_stamps_ || injected_ != injection::Failure::none;
  }
  void collect(std::size_t most) noexcept;
  void fire() noexcept;
  void withdraw_events();

  Context& owner_;
  CompletionChannel* channel_;
  std::shared_ptr<QueueGroup> group_;
  std::shared_ptr<const void> share_;
  Use channel_use_;
  std::optional<NativeCqs> natives_;
  std::deque<Taken> backlog_;
  bool has_datagrams_ = false;
  Arming armed_ = Arming::none;
  bool has_stamps_;
  injection::Failure injected_ = injection::Failure::none;
  std::uint32_t injected_qp_ = 0;
  UnackedEvents unacked_;
  Cursor cursor_;
};

// Fills in `start_poll` and the rest.
void install_extended_polling(ibv_cq_ex& cq) noexcept;

}  // namespace manaq::verbs
