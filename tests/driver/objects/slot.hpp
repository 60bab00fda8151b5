// A software adapter behind a bus that misbehaves on request, as a real bus or device can.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

#include "hw/messages.hpp"
#include "manaq/manaq.hpp"
#include "softnic/device/function.hpp"
#include "softnic/embedded/embedded_bus.hpp"
#include "support/rig.hpp"

namespace manaq::softnic {
void PrintTo(const Function::Usage& usage, std::ostream* out);
}

namespace manaq::test {

using Usage = softnic::Function::Usage;

enum class Fate : std::uint8_t { served, refused, swallowed };
enum class WindowFault : std::uint8_t { none, kept, silent };

// It outlives the devices that are opened on it, so a test can count what they leave behind.
// The clock is manual and there is no port.
class Slot : Immovable {
 public:
  explicit Slot(const softnic::Traits& traits = softnic::traits_of(Profile::full));

  [[nodiscard]] std::unique_ptr<bus::Bus> bus();
  [[nodiscard]] Device open();
  [[nodiscard]] Usage usage() const { return adapter.function().usage(); }
  // As when the function is unplugged: it stops, and reads as all ones.
  void vanish();

  // Polls until `count` completions have come, and for long enough after to see any further one.
  std::vector<ibv_wc> collect(CompletionQueue& cq, std::size_t count);

  // Has the `nth` command from now, counted from 0, meet `fate`.
  void doom(unsigned nth, Fate fate);
  // Has `edit` change every response to a `Request`.
  template <class Request, class Edit>
  void edit_responses(Edit edit) {
    on_response = [edit](std::uint32_t code, std::byte* response) {
      if (code == Request::kCommand.code)
        edit(*reinterpret_cast<typename Request::Response*>(response));
    };
  }

  Config config;
  Time now{};
  softnic::EmbeddedBus adapter;

  // Both may change what they are shown. The SGE names the request.
  std::function<Fate(hw::RequestHeader&, hw::Sge&)> on_command;
  std::function<void(std::uint32_t code, std::byte* response)> on_response;
  std::optional<unsigned> mappings_until_failure;
  std::optional<std::uint64_t> bar_bytes;
  std::map<std::uint64_t, std::uint32_t> registers;     // by offset, in place of the adapter's
  std::map<std::uint64_t, unsigned> reads_of_all_ones;  // by offset, how many are still to come
  EventFd removal;
  bool scatters_pages = false;
  bool loses_interrupts = false;
  std::atomic<WindowFault> window = WindowFault::none;
  std::atomic<bool> gone = false;

  std::atomic<unsigned> commands = 0;
  std::atomic<unsigned> resets = 0;
  std::atomic<unsigned> accesses_outside_bar = 0;

 private:
  class Bus;
};

// Two RC queue pairs of one device, and memory.
struct Loop {
  static constexpr std::size_t kBytes = 64 << 10;

  explicit Loop(const Device& device, const QueuePairOptions& options = {},
                std::uint32_t cq_entries = 1024);
  // Connects RC queue pairs to each other, and gives UD ones kQkey.
  void connect();

  IpAddress address;
  Context context;
  ProtectionDomain domain;
  CompletionQueue cq;
  MemoryRegion memory;
  QueuePair a;
  QueuePair b;
};

inline constexpr std::uint32_t kQkey = 0x1234;

void move_to(QueuePair& qp, ibv_qp_state state);
void fill(std::span<std::byte> memory, unsigned seed);

// Whether `action` throws an Error with this code, and with `words` in its text.
testing::AssertionResult fails(const std::function<void()>& action, std::errc code,
                               std::string_view words);
// Whether one SEND from `a` to `b` completes at both ends, with its data and nothing else.
testing::AssertionResult carries_a_message(Slot& slot, Loop& loop);

}  // namespace manaq::test
