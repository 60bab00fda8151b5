#pragma once

#include <string>

#include "manaq/nvmf_secret.hpp"
#include "nvmf/auth/transaction.hpp"

namespace manaq::nvmf::auth {

// There is a secret of the host.
[[nodiscard]] Credentials credentials_of(std::string host_nqn, std::string subsystem_nqn,
                                         const nvmf::Secret& host, const nvmf::Secret& controller);

}  // namespace manaq::nvmf::auth
