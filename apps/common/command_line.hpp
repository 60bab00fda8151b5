#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "manaq/config.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's
class App;
}

namespace manaq::app {

// A program's arguments, with the options that every program takes. It hides CLI11, which is slow
// to compile.
//
// Options take effect in the order in which they were declared, wherever they stand on the line:
// --config, the environment, --set, and then a program's own options.
class CommandLine {
 public:
  // Throws BadValue, or Error, if the text will not do.
  using Reader = std::function<void(const std::string& text)>;

  struct Option {
    std::string names;  // "-s,--size"
    std::string value;  // "BYTES"
    std::string help;
  };

  CommandLine(const std::string& program, const std::string& summary, Config& config);
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;
  ~CommandLine();

  // The heading in --help of the options declared from now on.
  void section(const std::string& heading);
  // The end of --help, in place of what it says about the EAL's words.
  void footer(const std::string& text);
  void argument(const std::string& name, const std::string& help, Reader reader);
  void option(const Option& option, Reader reader);
  // `reader` gets each of its values, in order.
  void repeatable(const Option& option, Reader reader);
  // An option that stands for `--set key=VALUE`.
  void setting(const Option& option, const std::string& key);
  void flag(const std::string& names, const std::string& help, bool& given);
  void exclusive(const std::string& one, const std::string& other);

  // Returns false if it has answered --help, --version or --print-config. Throws Error for bad
  // usage.
  [[nodiscard]] bool parse(std::span<const char* const> argv);

 private:
  std::unique_ptr<CLI::App> app_;
  Config& config_;
  std::vector<std::string> config_words_;  // for `take_options`
  bool prints_config_ = false;
};

}  // namespace manaq::app
