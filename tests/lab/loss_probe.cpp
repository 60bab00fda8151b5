// Keeps requests in flight until the device is lost, and checks what the burst API then does. It
// opens the device again, and ends after as many losses as its first word says.
#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <stdexcept>
#include <thread>

#include "manaq/manaq.hpp"
#include "manaq/options.hpp"

namespace {

using namespace manaq;
using namespace std::chrono_literals;

constexpr std::uint32_t kDepth = 16;
constexpr std::uint32_t kBytes = 9000;

void require(bool holds, const char* complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

void say(std::string_view line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

// Requests are numbered, and those of one queue complete in order.
struct Tally {
  void count(const ibv_wc& completion) {
    require(completion.wr_id / 2 == completed++, "a completion is missing, or has come twice");
    flushed += completion.status != IBV_WC_SUCCESS ? 1 : 0;
  }

  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  std::uint64_t flushed = 0;
};

class Load {
 public:
  explicit Load(const Config& config) : device_(config) {
    sender_.connect({device_.addresses()[0], receiver_.number()}, {.timeout = 20});
    receiver_.connect({device_.addresses()[0], sender_.number()}, {.timeout = 20});
  }

  void run_until(const std::function<bool()>& ends) {
    while (!ends()) {
      post();
      poll();
    }
  }
  [[nodiscard]] std::uint64_t received() const { return receives_.completed - receives_.flushed; }
  [[nodiscard]] bool has_failed() const { return sends_.flushed + receives_.flushed != 0; }

  void check_the_end() {
    while (sends_.completed != sends_.posted || receives_.completed != receives_.posted ||
           losses_ == 0)
      poll();
    const std::clock_t start = std::clock();
    int wake_ups = 0;
    for (const Instant end = std::chrono::steady_clock::now() + 2s;
         std::chrono::steady_clock::now() < end; poll()) {
      cq_.arm();
      wake_ups += context_.wait(500ms) ? 1 : 0;
    }
    require(losses_ == 1, "the loss was told more than once");
    require(wake_ups < 10 && std::clock() - start < CLOCKS_PER_SEC, "something spins");
    say(fmt::format("lost: {} sends and {} receives completed once, {} of them flushed",
                    sends_.posted, receives_.posted, sends_.flushed + receives_.flushed));
  }

 private:
  void post() {
    const std::array from{memory_.sge(0, kBytes)};
    const std::array into{memory_.sge(kBytes, kBytes)};
    while (receives_.posted - receives_.completed < kDepth &&
           receiver_.post_recv(RecvRequest{2 * receives_.posted + 1, into}))
      ++receives_.posted;
    while (sends_.posted - sends_.completed < kDepth / 2 &&
           sender_.post_send(SendRequest{.wr_id = 2 * sends_.posted, .sges = from}))
      ++sends_.posted;
  }

  void poll() {
    std::array<ibv_wc, kDepth> burst{};
    const std::size_t count = cq_.poll(burst);
    for (const ibv_wc& completion : std::span(burst).first(count))
      (completion.wr_id % 2 == 0 ? sends_ : receives_).count(completion);
    while (const std::optional<Event> event = device_.next_event())
      losses_ += event->type == IBV_EVENT_DEVICE_FATAL ? 1 : 0;
    if (count == 0) std::this_thread::sleep_for(1ms);
  }

  Device device_;
  Context context_{device_};
  ProtectionDomain domain_{device_};
  MemoryRegion memory_ =
      MemoryRegion::allocate(domain_, std::size_t{2} * kBytes, IBV_ACCESS_LOCAL_WRITE);
  CompletionQueue cq_{context_, 4 * kDepth};
  QueuePair sender_{domain_, cq_, cq_, {.max_send_wr = kDepth, .sq_sig_all = true}};
  QueuePair receiver_{domain_, cq_, cq_, {.max_recv_wr = kDepth}};
  Tally sends_;
  Tally receives_;
  int losses_ = 0;
};

std::unique_ptr<Load> await_device(const Config& config) {
  for (std::string last;; std::this_thread::sleep_for(200ms)) {
    try {
      return std::make_unique<Load>(config);
    } catch (const Error& error) {
      if (last != error.what()) say(last = error.what());
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv + 1, argv + argc);
  Config config;
  take_options(words, config);
  std::unique_ptr<Load> load;
  for (int round = 0;; ++round) {
    load = await_device(config);  // while the lost one is still open
    load->run_until([&] { return load->received() >= 100 || load->has_failed(); });
    require(!load->has_failed(), "a new device does not work");
    say(fmt::format("round {} runs", round));
    if (round == std::stoi(words.at(0))) return 0;
    load->run_until([&] { return load->has_failed(); });
    load->check_the_end();
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "loss_probe: {}\n", error.what());
  return 1;
}
