#include "softnic/function/pages.hpp"

#include <algorithm>

#include "softnic/function/refusal.hpp"

namespace manaq::softnic {

hw::DoorbellPageId DoorbellPages::allocate() {
  auto* page = std::find_if(pages_.begin() + 1, pages_.end(), [](const Page& candidate) { return !candidate.allocated; });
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
  require(pages_[raw(page)].engine.use_count() <= 1, "the doorbell page is in use");
  running_[raw(page)] = nullptr;
  pages_[raw(page)] = {};
  adapter_.turns.wait();
  retire(owned_[raw(page)]);
}

std::shared_ptr<Engine> DoorbellPages::engine_of(hw::DoorbellPageId page) {
  require_allocated(page);
  const std::uint32_t index = raw(threading_ == Threading::single ? kChannelPage : page);
  std::unique_ptr<Engine>& engine = owned_[index];
  if (engine == nullptr) {
    engine = std::make_unique<Engine>(adapter_, index);
    if (++engines_ == 2) {
      adapter_.port_is_shared = true;
      adapter_.turns.wait();  // the first engine may be using the port with no claim
    }
  }
  std::shared_ptr<Engine>& users = pages_[raw(page)].engine;
  if (users == nullptr) users = std::shared_ptr<Engine>(engine.get(), [](const Engine*) {});
  running_[raw(page)] = engine.get();
  return users;
}

void DoorbellPages::retire(std::unique_ptr<Engine>& engine) noexcept {
  if (engine == nullptr) return;
  retired_.add(engine->tally());
  engine.reset();
  if (--engines_ == 1) adapter_.port_is_shared = false;
}

void DoorbellPages::stop_all() noexcept {
  for (std::atomic<Engine*>& engine : running_) engine = nullptr;
  adapter_.turns.wait();
}

void DoorbellPages::free_all() noexcept {
  stop_all();
  pages_ = {};
  for (std::unique_ptr<Engine>& engine : owned_) retire(engine);
}

void DoorbellPages::add_tallies_to(Tally& total) const noexcept {
  total.add(retired_);
  for (const std::unique_ptr<Engine>& engine : owned_) {
    if (engine != nullptr) total.add(engine->tally());
  }
}

}  // namespace manaq::softnic
