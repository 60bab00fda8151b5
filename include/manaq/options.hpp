#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manaq/config.hpp"

/// The part of a command line that is the same in every manaq program.
namespace manaq {

/// For a program's `--help`.
struct ConfigOption {
  std::string_view name;
  std::string_view value;
  std::string_view help;
};

inline constexpr std::array<ConfigOption, 4> kConfigOptions{{
    {"--config", "FILE", "Read settings from a TOML file"},
    {"--set", "KEY=VALUE", "Override one setting, such as port.vlan=7"},
    {"--profile", "NAME", "What the software adapter poses as: full, azure or minimal"},
    {"--device", "NAME", "soft, kernel[:NAME], vfio:PCI-ADDRESS or vfio-user:SOCKET"},
}};

/// Takes those options out of `words`, and the EAL's words before a `--`. Wherever they stand, they
/// apply in the order above, with the environment after the first. Throws Error.
void take_options(std::vector<std::string>& words, Config& config);

/// The bytes of a size such as "512", "4k" or "1.5 GiB", in any letter case. Every unit counts in
/// 1,024s. Nothing unless it comes to a whole number, below 8 PiB.
[[nodiscard]] std::optional<std::uint64_t> parse_size(std::string_view text);

}  // namespace manaq
