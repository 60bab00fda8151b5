#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/immovable.hpp"
#include "hw/gdma_commands.hpp"

namespace manaq::softnic {

struct ProtectionDomain;

// What the key of a fast region or a window stands for. WQEs and peers change it, on any engine.
//
// Its terms change only while nobody uses them. An invalidation waits for the packets that other
// engines are copying under the key, so that none lands after it.
class DynamicKey : Immovable {
 public:
  struct Terms {
    std::uint32_t rights = 0;
    std::uint64_t start = 0;
    std::uint64_t bytes = 0;
    // Of a fast region.
    std::uint64_t page_bytes = 0;
    std::vector<std::uint64_t> pages;  // as many as it may ever have
    // Of a window.
    std::uint64_t region_address = 0;  // of its `start`
    std::uint32_t region_key = 0;
    std::uint64_t connection = 0;
  };

  DynamicKey(hw::MrType type, std::shared_ptr<const ProtectionDomain> domain,
             std::uint32_t max_pages)
      : type_(type), domain_(std::move(domain)) {
    terms_.pages.resize(max_pages);
  }

  [[nodiscard]] hw::MrType type() const noexcept { return type_; }
  [[nodiscard]] const ProtectionDomain* domain() const noexcept { return domain_.get(); }

  // The terms for one scope, if `key` is valid.
  class Use : Immovable {
   public:
    Use(DynamicKey& dynamic_key, std::uint32_t key) noexcept : grant_(dynamic_key) {
      ++dynamic_key.users_;
      valid_ = dynamic_key.state_ == (kValid | key);
    }
    ~Use() { --grant_.users_; }
    [[nodiscard]] const Terms* terms() const noexcept { return valid_ ? &grant_.terms_ : nullptr; }

   private:
    DynamicKey& grant_;
    bool valid_;
  };

  // Has `fill` set the terms, and makes `key` valid if that returns true. False if a key is valid
  // already, unless the grant is of a type that is never invalidated.
  template <class Fill>
  [[nodiscard]] bool open(std::uint32_t key, Fill fill) noexcept {
    std::uint64_t before = state_;
    const bool is_free =
        before < kValid || (type_ == hw::MrType::window_type_1 && before < kChanging);
    if (!is_free || !state_.compare_exchange_strong(before, kChanging)) return false;
    await_users();
    state_ = fill(terms_) ? kValid | key : before % kValid;
    return true;
  }

  // False unless `key` is the latest, valid or not.
  [[nodiscard]] bool invalidate(std::uint32_t key) noexcept {
    std::uint64_t before = kValid | key;
    if (!state_.compare_exchange_strong(before, key) && before != key) return false;
    await_users();
    return true;
  }

  // Whichever variant of the key is valid. After a flush, a program cannot know which that is.
  [[nodiscard]] bool invalidate_any() noexcept { return invalidate(latest_key()); }
  [[nodiscard]] std::uint32_t latest_key() const noexcept {
    return static_cast<std::uint32_t>(state_);
  }

  void start_with(std::uint32_t key) noexcept { state_ = key; }

 private:
  static constexpr std::uint64_t kValid = std::uint64_t{1} << 32;
  static constexpr std::uint64_t kChanging = kValid << 1;

  void await_users() const noexcept {
    while (users_ != 0) continue;
  }

  hw::MrType type_;
  std::shared_ptr<const ProtectionDomain> domain_;
  std::atomic<std::uint64_t> state_ = 0;  // the latest key, and what it is
  std::atomic<std::uint32_t> users_ = 0;
  Terms terms_;
};

}  // namespace manaq::softnic
