#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/shell/grammar.hpp"
#include "cli/shell/script.hpp"

namespace manaq::cli {

struct ShellOptions {
  std::vector<Words> commands = {};  // they come first
  std::optional<std::string> script = {};
  bool interactive = false;  // standard input is read after the script too
  bool json = false;
  bool outlasts_input = false;  // traffic then runs until a signal
};

// Sets up the locale and the signals. No other thread may run yet.
void prepare_for_shell();

// Runs commands from scripts and from the prompt, on a device of this process or of another.
class Interpreter {
 public:
  // What the commands work on.
  struct Subject {
    std::vector<Topic> topics;
    std::function<std::string()> greeting;
    Grammar::Suggester names_of;
    Await await_input;
    std::function<void(std::chrono::milliseconds)> pause;
    std::function<void()> before_command = [] {};
    // For Ctrl-C. Returns whether there was any.
    std::function<bool()> stop_traffic = [] { return false; };
  };

  Interpreter(Console& console, Subject subject);

  // False if a script has failed, which has been reported.
  [[nodiscard]] bool run(const ShellOptions& options, Script* script);
  [[nodiscard]] bool goes_on() const noexcept;

 private:
  void execute(const Words& words);
  bool take_interrupt() const;
  bool survives(Script& script);
  void follow(Script& script);
  void converse();
  Report load(const std::string& path);
  std::vector<Topic> all_topics();

  Console& console_;
  Subject subject_;
  Grammar grammar_{all_topics()};
  unsigned depth_ = 0;
  bool quit_ = false;
};

[[noreturn]] void fail_interrupted(const std::string& action);

}  // namespace manaq::cli
