#pragma once

#include <memory>

#include "manaq/config.hpp"
#include "softnic/link/link.hpp"
#include "softnic/traits.hpp"

namespace manaq::softnic {

// The link that `config.port` names. A driver in another process has addresses of its own.
[[nodiscard]] std::unique_ptr<Link> open_link(const Config& config, const Traits& traits);

}  // namespace manaq::softnic
