#pragma once

#include <memory>

#include "manaq/config.hpp"
#include "softnic/link/link.hpp"

namespace manaq::softnic {

// RoCEv2 through the host's own UDP sockets, with its addresses. The user's processes on one
// interface share those, and are one adapter to other hosts. They meet each other as on the local
// link.
[[nodiscard]] std::unique_ptr<Link> open_udp_link(const Config& config);

}  // namespace manaq::softnic
