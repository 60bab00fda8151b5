#pragma once

#include "cli/shell/grammar.hpp"

namespace manaq::cli {

[[nodiscard]] Report poll_qp(Session& session, const Arguments& arguments);
[[nodiscard]] Report poll_cq(Session& session, const Arguments& arguments);

}  // namespace manaq::cli
