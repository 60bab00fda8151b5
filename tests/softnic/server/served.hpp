#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "manaq/manaq.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/process.hpp"

// Runs the real manaq-softnic, and drives it.
namespace manaq::test {

// As the user that the tests run as.
Launch launch_of(const std::string& program, const std::string& arguments);

// A server whose socket and local link lie in a folder of their own.
class Served {
 public:
  explicit Served(const std::string& arguments = "") { start(arguments); }

  void start(const std::string& arguments = "");
  void signal(int number) const;
  Outcome end(int signal_number);

  [[nodiscard]] std::string socket() const { return folder_.path() + "/socket"; }
  [[nodiscard]] std::string link() const { return folder_.path() + "/link"; }
  [[nodiscard]] Config config() const;

  [[nodiscard]] std::size_t descriptors() const;
  // How many of its mappings are of a file with that in its name.
  [[nodiscard]] std::size_t mappings_of(const std::string& name) const;

 private:
  ScratchFolder folder_;
  std::optional<Process> process_;
};

// Two RC queue pairs of one device, connected to each other.
struct Loop {
  explicit Loop(const Config& config);

  // Waits for that many. Fewer come back if the time runs out.
  std::vector<ibv_wc> completions(std::size_t count);
  ibv_wc_status run(ibv_wr_opcode opcode, const ibv_sge& local, const RemoteMemory& remote);

  Device device;
  ProtectionDomain domain{device};
  CompletionQueue cq{Context(device), 512};
  QueuePair requester{domain, cq, cq};
  QueuePair responder{domain, cq, cq};
};

inline constexpr unsigned kAnyAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

void fill(std::span<std::byte> bytes, unsigned seed);
// Opens the device, and checks a WRITE through it.
void expect_to_work(const Served& served);
// False if it does not come true within a minute.
bool eventually(const std::function<bool()>& condition);
// The text of what `action` throws.
std::string failure_of(const std::function<void()>& action);

}  // namespace manaq::test

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
