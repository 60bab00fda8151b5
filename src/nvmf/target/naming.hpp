// The NQNs, UUIDs and NGUIDs that follow from what is served. Hosts know their disks by them, so no
// release may change them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "nvmf/target/namespace.hpp"

namespace manaq::nvmf::target {

// Of a namespace that has its store. What cannot be recognised counts as another disk at each
// start, as RAM does.
[[nodiscard]] Identity identity_of(const Namespace& volume);
// Of namespaces that have their identities.
[[nodiscard]] std::string default_nqn(const std::vector<std::shared_ptr<Namespace>>& volumes);
[[nodiscard]] bool is_default_nqn(const std::string& nqn) noexcept;
// Gives it its UUID and its NGUID.
void name_volume(Namespace& volume, const std::string& nqn);

}  // namespace manaq::nvmf::target
