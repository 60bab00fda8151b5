#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace manaq::nvmf {

namespace auth {
class Secret;
}

/// A DH-HMAC-CHAP secret, as `nvme gen-dhchap-key` prints it, or none. It cannot be printed, no
/// error quotes it, and it is wiped when its last copy goes.
class Secret {
 public:
  Secret() = default;
  /// These throw Error.
  [[nodiscard]] static Secret read_file(const std::string& path);
  [[nodiscard]] static Secret parse(std::string_view text);

  explicit operator bool() const noexcept { return secret_ != nullptr; }
  [[nodiscard]] bool operator==(const Secret& other) const noexcept;

  /// For manaq's own use.
  friend const auth::Secret* object_of(const Secret& secret) noexcept {
    return secret.secret_.get();
  }

 private:
  std::shared_ptr<const auth::Secret> secret_;
};

}  // namespace manaq::nvmf
