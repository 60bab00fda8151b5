#include "manaq/version.hpp"

namespace manaq {

std::string_view version() noexcept { return MANAQ_VERSION; }

}  // namespace manaq
