#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace manaq::cli {

using Json = nlohmann::ordered_json;

// What a command has to say, for programs and for people.
struct Report {
  Json data = Json::object();
  std::optional<std::string> text = {};  // whole lines; by default `data`, laid out
};

// An object becomes a name and a value on each line, and an array of objects a table.
[[nodiscard]] std::string lay_out(const Json& data);
// As a table's cell has it.
[[nodiscard]] std::string plain(const Json& value);
[[nodiscard]] std::string hex(std::uint64_t value);

// Results go to standard output, and all else to standard error.
class Console {
 public:
  void print(const Report& report);
  void notice(const std::string& text);
  void error(const std::string& place, const std::string& text);

  // While a prompt stands on the screen, output wipes it first.
  void set_prompt_shown(bool shown) noexcept { prompt_shown_ = shown; }
  [[nodiscard]] bool prompt_shown() const noexcept { return prompt_shown_; }

  void set_json(bool json) noexcept { json_ = json; }

 private:
  void write(std::FILE* stream, const std::string& text);

  bool json_ = false;
  bool prompt_shown_ = false;
};

}  // namespace manaq::cli
