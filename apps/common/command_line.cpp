#include "common/command_line.hpp"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <vector>

#include "common/program.hpp"
#include "common/values.hpp"
#include "manaq/options.hpp"
#include "manaq/version.hpp"

namespace manaq::app {
namespace {

// Puts the option's name and text into what `reader` has against it.
CommandLine::Reader naming(const std::string& names, CommandLine::Reader reader) {
  return
      [name = names.substr(0, names.find(',')), read = std::move(reader)](const std::string& text) {
        try {
          read(text);
        } catch (const BadValue& bad) {
          refuse({.action = fmt::format("use {} \"{}\"", name, text), .cause = bad.what()});
        }
      };
}

}  // namespace

CommandLine::CommandLine(const std::string& program, const std::string& summary, Config& config)
    : app_(std::make_unique<CLI::App>(summary, program)), config_(config) {
  app_->get_formatter()->column_width(32);
  app_->footer(
      "Words before a -- go to DPDK's EAL. MANAQ_TABLE_KEY in the environment sets table.key.");
  app_->set_version_flag("--version", fmt::format("{} {}", program, version()));

  section("Configuration");
  for (const auto& [name, value, help] : kConfigOptions) {
    repeatable({std::string(name), std::string(value), std::string(help)},
               [this, name](const std::string& text) {
                 config_words_.push_back(fmt::format("{}={}", name, text));
               });
  }
  // It stands here, and always runs, so that those options apply before the program's own.
  app_->add_flag_function(
          "--print-config",
          [this](std::int64_t count) {
            prints_config_ = count > 0;
            take_options(config_words_, config_);
          },
          "Print the settings in force as TOML, and exit")
      ->default_str("0")
      ->option_text(" ")
      ->force_callback();
}

CommandLine::~CommandLine() = default;

void CommandLine::section(const std::string& heading) { app_->option_defaults()->group(heading); }

void CommandLine::footer(const std::string& text) { app_->footer(text); }

void CommandLine::argument(const std::string& name, const std::string& help, Reader reader) {
  app_->add_option(name, help)->required()->each(naming(name, std::move(reader)));
}

void CommandLine::option(const Option& option, Reader reader) {
  app_->add_option(option.names, option.help)
      ->type_name(option.value)
      ->take_last()
      ->each(naming(option.names, std::move(reader)));
}

void CommandLine::repeatable(const Option& option, Reader reader) {
  app_->add_option(option.names, option.help)
      ->type_name(option.value)
      ->take_all()
      ->each(naming(option.names, std::move(reader)));
}

void CommandLine::setting(const Option& option, const std::string& key) {
  this->option(option, [this, key](const std::string& text) { config_.set(key, text); });
}

void CommandLine::flag(const std::string& names, const std::string& help, bool& given) {
  app_->add_flag(names, given, help);
}

void CommandLine::exclusive(const std::string& one, const std::string& other) {
  app_->get_option(one)->excludes(other);
}

bool CommandLine::parse(std::span<const char* const> argv) {
  std::vector<std::string> words(argv.begin() + 1, argv.end());
  if (const auto dashes = std::ranges::find(words, "--"); dashes != words.end()) {
    config_words_.assign(words.begin(), dashes + 1);
    words.erase(words.begin(), dashes + 1);
  }
  std::ranges::reverse(words);  // CLI11 takes them from the back
  try {
    app_->parse(words);
  } catch (const CLI::Success& request) {
    app_->exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    if (!prints_config_ || dynamic_cast<const CLI::RequiredError*>(&error) == nullptr) {
      refuse({.action = "read the command line",
              .cause = error.what(),
              .remedy = fmt::format("see `{} --help`", app_->get_name())});
    }
  }
  if (prints_config_) fmt::print("{}", config_.to_toml());
  return !prints_config_;
}

}  // namespace manaq::app
