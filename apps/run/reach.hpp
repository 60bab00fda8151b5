#pragma once

#include <optional>
#include <string>

namespace manaq::run {

// Why the loader will not preload a library into what `execvp` starts for this name, such as
// "/bin/busybox is linked statically". Nothing if it will, or if that cannot be told.
[[nodiscard]] std::optional<std::string> why_out_of_reach(const std::string& program);

}  // namespace manaq::run
