// Lines of manaq-cli's shell, up to the values of their arguments. No command runs, since commands
// open files and sockets.
#include <tuple>

#include "cli/shell/grammar.hpp"
#include "fuzz/target.hpp"
#include "manaq/error.hpp"

namespace manaq::fuzz {
namespace {

template <class Step>
void may_refuse(const Step& step) {
  try {
    std::ignore = step();
  } catch (const Error& error) {
    ensure(error.code() == std::errc::invalid_argument, "a bad line is bad usage");
  }
}

void read_every_way(const cli::Argument& argument) {
  const auto within = [](auto value, auto least, auto most) {
    ensure(value >= least && value <= most, "a value keeps within its bounds");
    return value;
  };
  may_refuse([&] { return within(argument.whole(1, 1000), 1U, 1000U); });
  may_refuse([&] { return within(argument.bytes(1, 1 << 30), 1U, 1U << 30); });
  may_refuse([&] { return within(argument.duration().count(), 0, INT64_MAX); });
  may_refuse([&] { return within(argument.probability(), 0.0, 1.0); });
  may_refuse([&] { return within(argument.choice("on|off"), 0U, 1U); });
  may_refuse([&] { return argument.address(); });
}

class Shell final : public Target {
 public:
  void run(Input& input) override {
    std::string line = input.pick(std::array{"", "set ", "set mode ", "qp create ", "help "});
    for (const std::uint8_t byte : input.take(64)) line += static_cast<char>(byte);
    may_refuse([&] {
      const cli::Words words = cli::split_line(line);
      if (words.empty()) return false;
      std::ignore = grammar_.complete({words.begin(), words.end() - 1}, words.back(),
                                      [](std::string_view) { return cli::Words{"qp0"}; });
      may_refuse([&] { return grammar_.help(words); });
      const cli::Arguments arguments = grammar_.parse(words).arguments;
      for (const cli::Argument& argument : arguments.placed) read_every_way(argument);
      for (const auto& [name, argument] : arguments.options) read_every_way(argument);
      return true;
    });
  }

 private:
  // Every form that a command's syntax has.
  cli::Grammar grammar_{{{"All",
                          {{"set VALUE", "", {}},
                           {"set mode on|off [VALUE]", "", {}},
                           {"qp create [NAME]",
                            "",
                            {},
                            {{"size", "BYTES", ""}, {"type", "rc|ud", ""}, {"all", "", ""}}},
                           {"help [COMMAND...]", "", {}}}}}};
};

}  // namespace

std::unique_ptr<Target> shell() { return std::make_unique<Shell>(); }

}  // namespace manaq::fuzz
