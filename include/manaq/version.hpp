#pragma once

#include <string_view>

namespace manaq {

/// The library's release, such as "0.1.0".
[[nodiscard]] std::string_view version() noexcept;

}  // namespace manaq
