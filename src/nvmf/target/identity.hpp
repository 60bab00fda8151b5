// What tells one disk from another of the same name. UUIDs follow from these texts, so no release
// may change them.
#pragma once

#include <filesystem>
#include <string>

namespace manaq::nvmf::target {

// When a file was created. Empty if its file system cannot say.
[[nodiscard]] std::string birth_of(int descriptor);

// What Linux knows a block device by under any name, from its folder in sysfs. Empty if nothing.
[[nodiscard]] std::string identity_of_device(const std::filesystem::path& folder);

}  // namespace manaq::nvmf::target
