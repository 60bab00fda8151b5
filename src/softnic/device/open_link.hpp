#pragma once

#include <memory>

#include "manaq/config.hpp"
#include "softnic/link/link.hpp"

namespace manaq::softnic {

// The link that `config.port` names. A driver in another process has addresses of its own.
[[nodiscard]] std::unique_ptr<Link> open_link(const Config& config, bool driver_is_here);

}  // namespace manaq::softnic
