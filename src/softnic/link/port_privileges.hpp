// DPDK's drivers for Linux interfaces do not say which privilege they lack. These throw Error if
// they can name one.
#pragma once

#include <string>

struct rte_mempool;  // NOLINT(readability-identifier-naming): DPDK's

namespace manaq::softnic {

void require_capabilities(const std::string& device);
// After its receive queue could not be set up.
void blame_locked_memory(const std::string& device, const rte_mempool& pool);

}  // namespace manaq::softnic
