#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "verbs/discovery/attributes.hpp"

// The entries as real files, so that every call on a descriptor or a folder works unwrapped.
//
// A tree is named by a hash of its entries and never changes, so a user's processes share it and
// none need remove it. It holds nothing that differs from run to run, so there are only a few.
namespace manaq::verbs::sysfs {

// Makes what is missing of the tree, and returns the folder that stands for `/`. Throws
// std::system_error.
[[nodiscard]] std::string plant_tree(std::span<const Entry> entries);

// What a real path stands for, if it lies in a tree.
[[nodiscard]] std::optional<std::string_view> path_in_tree(std::string_view real) noexcept;

}  // namespace manaq::verbs::sysfs
