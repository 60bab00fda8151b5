// A fence that one thread puts into all the others of the process, so that they need none.
#pragma once

namespace manaq {

// False if the kernel cannot.
[[nodiscard]] bool enable_membarrier() noexcept;
// Ends the process if that has since been forbidden: the others already count on it.
void membarrier() noexcept;

}  // namespace manaq
