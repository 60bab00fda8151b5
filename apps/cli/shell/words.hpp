#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace manaq::cli {

using Words = std::vector<std::string>;

// Splits at blanks. Double quotes keep blanks and `#` in a word; a word that starts with `#` starts
// a comment. Throws Error.
[[nodiscard]] Words split_line(std::string_view line);
[[nodiscard]] Words split_at(std::string_view text, char separator);

// The form in which keywords are compared: lower case, with dashes for underscores.
[[nodiscard]] std::string folded(std::string_view word);
// The candidate that the fewest slips of the hand turn into `word`. There is at least one.
[[nodiscard]] std::string nearest_word(std::string_view word,
                                       std::span<const std::string> candidates);

}  // namespace manaq::cli
