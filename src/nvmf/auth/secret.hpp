#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "nvmf/auth/crypto.hpp"

namespace manaq::nvmf::auth {

// What `nvme gen-dhchap-key` prints: "DHHC-1:", a hash's number, and a key and its CRC in base64.
// It cannot be printed, each copy is wiped at its end, and no error quotes any of it.
class Secret {
 public:
  // These throw Error. A file holds one secret, and may have a BOM, CRLF and blank lines.
  [[nodiscard]] static Secret read_file(const std::string& path);
  [[nodiscard]] static Secret parse(std::string_view text);

  // The key of the host or subsystem that it belongs to. Linux: nvme_auth_transform_key.
  [[nodiscard]] Key key_for(std::string_view nqn) const;

  friend bool operator==(const Secret& one, const Secret& other) noexcept {
    return one.transformation_ == other.transformation_ &&
           same_bytes(one.key_.bytes(), other.key_.bytes());
  }

 private:
  Secret(std::string_view text, const std::string& action);

  Key key_;
  std::optional<Hash> transformation_;
};

}  // namespace manaq::nvmf::auth
