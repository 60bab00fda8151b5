#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>

namespace manaq::cli {

// Thrown by a step that cannot be tried.
class Skipped : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Step {
  std::string name;
  // Returns what it has learnt, if anything. Throws to fail.
  std::function<std::string()> run;
};

enum class Verdict : std::uint8_t {
  passed,
  skipped,
  failed,
  refused,  // it failed for bad usage or configuration
};

struct Outcome {
  Verdict verdict = Verdict::failed;
  std::string text;
  std::string log = {};  // what the step wrote to standard error
  std::chrono::milliseconds time = {};
};

using Listener = std::function<void(const Step&, const Outcome&)>;

// Runs the steps in order in one child process, so that even a step that crashes, or takes longer
// than `limit`, has an outcome and a log. The steps after such a one are skipped.
void run_steps(std::span<const Step> steps, std::chrono::milliseconds limit,
               const Listener& listener);

}  // namespace manaq::cli
