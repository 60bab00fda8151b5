#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/immovable.hpp"
#include "hw/registers.hpp"
#include "softnic/device/ethernet.hpp"
#include "softnic/device/gdma.hpp"
#include "softnic/device/rnic.hpp"

namespace manaq::softnic {

// An established hardware channel, and under it all that the driver has created.
class Channel : Immovable {
 public:
  // Throws CommandError.
  Channel(const hw::Establish& request, Adapter& adapter, DoorbellPages& pages,
          const Interrupt& interrupt);

  // A doorbell of any EQ, or of a page that has no engine.
  void ring(hw::DoorbellPageId page, std::uint32_t offset, std::uint64_t value) noexcept;
  void raise(hw::EqeType type, std::uint32_t value) const noexcept { events_->push(type, value); }
  [[nodiscard]] bool driver_has(std::uint64_t flag) const noexcept {
    return gdma_.driver_has(flag);
  }
  // Tells a driver that listens, if it does not know already.
  void report_link() noexcept;
  // Asked to reset, Linux waits for no response, and would take a late one for its next command's.
  void stop_answering() noexcept { answers_ = false; }

  [[nodiscard]] std::size_t objects() const noexcept {
    return gdma_.objects() + ethernet_.objects() + rnic_.objects();
  }

 private:
  void announce() const noexcept;
  void serve_one() noexcept;
  [[nodiscard]] std::uint32_t answer(const hw::Sge& request, const hw::Sge& response) noexcept;
  [[nodiscard]] hw::Status execute(Message& message) noexcept;

  Adapter& adapter_;
  std::shared_ptr<EventQueue> events_;
  CompletionQueue completions_;
  WorkQueue requests_;
  WorkQueue responses_;
  bool link_reported_up_ = true;
  bool answers_ = true;
  Gdma gdma_;
  Ethernet ethernet_;
  Rnic rnic_;
};

}  // namespace manaq::softnic
