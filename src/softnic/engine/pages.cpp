#include "softnic/engine/pages.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "softnic/memory/command_error.hpp"
#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {

DoorbellPages::DoorbellPages(Adapter& adapter, Threading threading, std::function<void()> watch)
    : adapter_(adapter),
      threading_(threading),
      default_engine_(adapter, adapter.port.queue(0)),
      watch_(std::move(watch)) {
  with_own_engine_.reserve(kDoorbellPages);
  default_engine_.read_link(true);
  adapter.port.start(*this);
}

template <class Visit>
void DoorbellPages::for_each_engine(Visit visit) {
  visit(default_engine_);
  for (const std::uint32_t index : with_own_engine_) visit(*pages_[index].own_engine);
}

template <class Visit>
void DoorbellPages::for_each_served_page(Visit visit) {
  for (const std::uint32_t index : with_own_engine_) {
    if (pages_[index].running == nullptr) visit(pages_[index]);
  }
}

DoorbellPages::Hold::Hold(DoorbellPages& pages, hw::DoorbellPageId page) noexcept
    : pages_(pages), page_(page), taken_(!pages.is_borrowed(page)) {
  pages.borrow_own(page);
  if (taken_ && pages.is_borrowed(page)) pages.adapter_.rcu.synchronize();
}

DoorbellPages::Hold::~Hold() {
  if (taken_) pages_.take_back(page_);
}

DoorbellPages::HoldAll::HoldAll(DoorbellPages& pages) noexcept : pages_(pages) {
  for (const std::uint32_t index : pages.with_own_engine_) {
    taken_[index] = pages.pages_[index].running != nullptr;
    pages.borrow_own(hw::DoorbellPageId{index});
  }
  if (taken_.any()) pages.adapter_.rcu.synchronize();
}

DoorbellPages::HoldAll::~HoldAll() {
  for (const std::uint32_t index : pages_.with_own_engine_) {
    if (taken_[index]) pages_.take_back(hw::DoorbellPageId{index});
  }
}

void DoorbellPages::pause(const std::function<void()>& change) {
  const HoldAll held(*this);
  change();
}

void DoorbellPages::drain() noexcept {
  for_each_engine(std::mem_fn(is_halted_ ? &Engine::discard_all : &Engine::drain));
}

void DoorbellPages::hurry() noexcept {
  if (!is_halted_) for_each_engine(std::mem_fn(&Engine::hurry));
}

void DoorbellPages::give_up_on(PeerId peer) noexcept {
  if (!is_halted_) adapter_.qps.for_each([peer](QueuePair& qp) { qp.give_up_on(peer); });
}

void DoorbellPages::serve_groups() noexcept {
  const std::vector<Multicast::Frame> frames = adapter_.multicast.take_frames();
  if (frames.empty() || is_halted_) return;
  Stats& stats = default_engine_.scheduler().stats();
  const HoldAll held(*this);
  for (const auto& [bytes, is_outgoing] : frames) {
    if (!adapter_.multicast.deliver(bytes) && !is_outgoing) stats.add(Drop::wrong_ip);
    if (is_outgoing && !host_writer().relay(bytes)) stats.add(Drop::congested);
  }
  host_writer().flush(true);
}

void DoorbellPages::deliver(std::span<const std::byte> frame) noexcept {
  if (is_halted_) return;
  const std::optional<wire::IpVersion> version = wire::roce_version(frame);
  Engine* owner =
      version ? adapter_.qps.owner(wire::qp_number_of(frame, *version) / hw::kIdsPerQp) : nullptr;
  if (owner == nullptr) return default_engine_.deliver(frame);
  const HoldAll held(*this);
  owner->deliver(frame);
}

bool DoorbellPages::borrow_idle(std::uint32_t least_polls) noexcept {
  bool any = false;
  for (const std::uint32_t index : with_own_engine_) {
    Page& page = pages_[index];
    const std::uint32_t polls = page.polls;
    const std::optional<std::uint32_t> seen = std::exchange(page.polls_seen, polls);
    if (!seen || polls - *seen >= least_polls || page.running == nullptr) continue;
    borrow_own(hw::DoorbellPageId{index});
    any = true;
  }
  if (any) adapter_.rcu.synchronize();
  return is_watched_ = std::ranges::any_of(with_own_engine_, [this](std::uint32_t index) {
           return pages_[index].running != nullptr;
         });
}

void DoorbellPages::borrow_own(hw::DoorbellPageId page) noexcept {
  Page& state = pages_[raw(page)];
  if (state.own_engine == nullptr || state.running == nullptr) return;
  state.borrowed = true;
  state.running = nullptr;
}

void DoorbellPages::take_back(hw::DoorbellPageId page) noexcept {
  Page& state = pages_[raw(page)];
  if (state.borrowed.exchange(false)) hand_to_owner(state, *state.own_engine);
}

void DoorbellPages::resume(hw::DoorbellPageId page) noexcept {
  constexpr std::uint8_t kMostInVain = 4;
  // Only an offer shows whether the thread still watches its memory.
  constexpr std::uint16_t kWaitsBetweenOffers = 256;
  Page& state = pages_[raw(page)];
  if (!state.borrowed) return;
  if (std::exchange(state.was_written, false)) {
    state.offers_left = kMostInVain;
    state.waits_left = kWaitsBetweenOffers;
  } else if (state.offers_left != 0) {
    --state.offers_left;
  }
  state.is_offered = false;
  take_back(page);
}

bool DoorbellPages::ring_offered(hw::DoorbellPageId page, std::uint32_t offset,
                                 std::uint64_t value) noexcept {
  const Page& state = pages_[raw(page)];
  if (state.is_offered) state.own_engine->ring(page, offset, value);
  return state.is_offered;
}

DoorbellPages::Arrivals::Arrivals(Engine& engine) noexcept
    : packets(engine.count_of(Counter::rx_packets)),
      sends(engine.count_of(Counter::rx_send_requests)),
      writes(engine.count_of(Counter::rx_write_requests)) {}

// To wake the adapter's thread, and to switch to it and back, takes many times as long as a peer
// takes to answer.
bool DoorbellPages::wait_for_write(hw::DoorbellPageId page, const Arrivals& before) noexcept {
  constexpr Time kLongestWait = std::chrono::microseconds(20);
  Page& state = pages_[raw(page)];
  if (state.waits_left == 0) return false;
  Engine& engine = *state.own_engine;
  if (const Arrivals now(engine); now.writes == before.writes && now.sends == before.sends) {
    const Time end = adapter_.clock.now() + kLongestWait;
    while (poll(page) && Arrivals(engine).packets == now.packets && adapter_.clock.now() < end) {
    }
  }
  const bool has_come = Arrivals(engine).writes != before.writes;
  state.waits_left = has_come ? state.waits_left - 1 : 0;
  return has_come;
}

bool DoorbellPages::poll_and_offer(hw::DoorbellPageId page) noexcept {
  resume(page);
  Engine* engine = running(page);
  if (engine == nullptr) return true;
  const Arrivals before(*engine);
  std::ignore = poll(page);
  if (Arrivals(*engine).packets == before.packets || wait_for_write(page, before)) return true;
  borrow_own(page);
  pages_[raw(page)].is_offered = true;
  return engine->let_adapter_sleep();
}

void DoorbellPages::hand_to_owner(Page& page, Engine& engine) noexcept {
  page.running = &engine;
  if (!std::exchange(is_watched_, true) && watch_) watch_();
}

Activity DoorbellPages::serve() noexcept {
  if (is_halted_) {
    drain();
    return Activity::idle;
  }
  Activity most = default_engine_.poll_round();
  for_each_served_page([&](Page& page) { most = std::max(most, serve(page)); });
  serve_groups();
  return most;
}

Activity DoorbellPages::serve(Page& page) noexcept {
  Engine& engine = *page.own_engine;
  const Arrivals before(engine);
  const Activity activity = engine.poll_round();
  const Arrivals after(engine);
  // A program whose WRITEs come with SENDs, as an NVMe host's do, polls for those.
  if (after.sends != before.sends) page.was_written = false;
  if (after.writes == before.writes) return activity;
  page.was_written = after.sends == before.sends;
  return std::exchange(page.is_offered, false) ? Activity::written : activity;
}

bool DoorbellPages::let_adapter_sleep() noexcept {
  bool may = default_engine_.let_adapter_sleep();
  for_each_served_page([&](Page& page) { may &= page.own_engine->let_adapter_sleep(); });
  return may;
}

hw::DoorbellPageId DoorbellPages::allocate() {
  auto* page = std::find_if(pages_.begin() + 1, pages_.end(),
                            [](const Page& candidate) { return !candidate.allocated; });
  require(page != pages_.end(), "no doorbell page is free");
  page->allocated = true;
  return hw::DoorbellPageId{static_cast<std::uint32_t>(page - pages_.begin())};
}

void DoorbellPages::require_allocated(hw::DoorbellPageId page) const {
  require(raw(page) < pages_.size() && pages_[raw(page)].allocated, "no such doorbell page");
}

std::uint32_t DoorbellPages::allocated() const noexcept {
  return static_cast<std::uint32_t>(std::ranges::count(pages_, true, &Page::allocated));
}

void DoorbellPages::free(hw::DoorbellPageId page) {
  require_allocated(page);
  require(pages_[raw(page)].users.use_count() <= 1, "the doorbell page is in use");
  stop(pages_[raw(page)]);
  adapter_.rcu.synchronize();
  clear(pages_[raw(page)]);
}

std::shared_ptr<Engine> DoorbellPages::engine_of(hw::DoorbellPageId page) {
  require_allocated(page);
  Page& state = pages_[raw(page)];
  if (threading_ == Threading::per_page && state.own_engine == nullptr) {
    const HoldAll held(*this);
    state.own_engine =
        std::make_unique<Engine>(adapter_, adapter_.port.queue(static_cast<QueueIndex>(page)));
    with_own_engine_.push_back(raw(page));
  }
  Engine* engine = state.own_engine != nullptr ? state.own_engine.get() : &default_engine_;
  if (state.users == nullptr) {
    state.users = std::shared_ptr<Engine>(engine, [](const Engine*) {});
    default_engine_.read_link(false);
    engine->read_link(true);
  }
  if (!state.borrowed) hand_to_owner(state, *engine);
  return state.users;
}

void DoorbellPages::stop(Page& page) noexcept {
  page.running = nullptr;
  page.borrowed = false;
}

void DoorbellPages::clear(Page& page) noexcept {
  page.allocated = false;
  page.polls_seen.reset();
  page.offers_left = 0;
  page.waits_left = 0;
  page.is_offered = page.was_written = false;
  page.users.reset();
  if (page.own_engine == nullptr) return;
  page.own_engine->read_link(false);
  page.own_engine->receive_all();
  default_engine_.read_link(std::ranges::none_of(
      with_own_engine_, [this](std::uint32_t index) { return pages_[index].users != nullptr; }));
}

void DoorbellPages::stop_all() noexcept {
  std::ranges::for_each(pages_, stop);
  adapter_.rcu.synchronize();
}

void DoorbellPages::free_all() noexcept {
  stop_all();
  for (Page& page : pages_) clear(page);
}

void DoorbellPages::rewire(const std::function<void()>& change) {
  const HoldAll held(*this);
  change();
  for_each_engine([](Engine& engine) { engine.scheduler().writer().rewire(); });
}

void DoorbellPages::add_stats_to(Stats& total) noexcept {
  for_each_engine([&](Engine& engine) { total.add(engine.scheduler().stats()); });
  const Link& link = adapter_.port.link();
  total.add(Drop::port, link.dropped());
  total.add(Drop::icrc, link.damaged());
  total.add(Drop::congested, link.overruns());
}

}  // namespace manaq::softnic
