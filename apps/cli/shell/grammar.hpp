#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/shell/arguments.hpp"
#include "cli/shell/report.hpp"
#include "cli/shell/words.hpp"

namespace manaq::cli {

// It is written NAME=VALUE, or NAME alone if it has no `value`.
struct Option {
  std::string name;
  std::string value;  // a placeholder such as "BYTES", or choices such as "rc|ud"
  std::string help;
};
using Options = std::vector<Option>;

[[nodiscard]] Options operator+(Options first, const Options& second);

struct Command {
  // Keywords, and then arguments: PLACEHOLDER, one|two, [optional] or [MANY...].
  std::string syntax;
  std::string help;
  std::function<Report(const Arguments&)> run;
  Options options = {};
};

struct Topic {
  std::string name;
  std::vector<Command> commands;
};

// A topic whose commands work on a `State`, which is given later.
template <class State>
struct TopicOn {
  struct Unbound {
    std::string syntax;
    std::string help;
    std::function<Report(State&, const Arguments&)> run;
    Options options = {};
  };

  [[nodiscard]] Topic on(State& state) const {
    Topic topic{name, {}};
    for (const Unbound& command : commands)
      topic.commands.push_back({command.syntax, command.help,
                                std::bind_front(command.run, std::ref(state)), command.options});
    return topic;
  }

  std::string name;
  std::vector<Unbound> commands;
};

// Finds commands in what a user types, and says what else could be typed.
class Grammar {
 public:
  // The values that a placeholder can have now.
  using Suggester = std::function<Words(std::string_view placeholder)>;

  struct Call {
    const Command& command;
    Arguments arguments;
  };

  explicit Grammar(std::vector<Topic> topics);
  Grammar(const Grammar&) = delete;
  Grammar& operator=(const Grammar&) = delete;

  // Throws Error, with the nearest choice.
  [[nodiscard]] Call parse(const Words& words) const;
  // The words that start with `start` and may follow `before`.
  [[nodiscard]] Words complete(Words before, std::string_view start,
                               const Suggester& suggest) const;
  // Of the commands that start with these words. Throws Error if there is none.
  [[nodiscard]] Report help(const Words& words) const;

 private:
  struct Entry {
    const Topic* topic;
    const Command* command;
    Words keywords;
    Words places;
  };

  // How far some words lead.
  struct Match {
    std::size_t depth = 0;         // they start some command with this many
    const Entry* whole = nullptr;  // the command with just those keywords
    Words next;                    // the keywords that can follow
  };

  [[nodiscard]] Match reach(const Words& words) const;
  [[noreturn]] static void refuse_keyword(const Words& words, const Match& reached);

  std::vector<Topic> topics_;
  std::vector<Entry> entries_;
};

}  // namespace manaq::cli
