// The secrets that programs give.
#include "nvmf/auth/credentials.hpp"

#include <utility>

namespace manaq::nvmf {

Secret Secret::read_file(const std::string& path) {
  Secret secret;
  secret.secret_ = std::make_shared<auth::Secret>(auth::Secret::read_file(path));
  return secret;
}

Secret Secret::parse(std::string_view text) {
  Secret secret;
  secret.secret_ = std::make_shared<auth::Secret>(auth::Secret::parse(text));
  return secret;
}

bool Secret::operator==(const Secret& other) const noexcept {
  return *this && other ? *secret_ == *other.secret_ : secret_ == other.secret_;
}

auth::Credentials auth::credentials_of(std::string host_nqn, std::string subsystem_nqn,
                                       const nvmf::Secret& host, const nvmf::Secret& controller) {
  Credentials credentials{std::move(host_nqn), std::move(subsystem_nqn), *object_of(host)};
  if (controller) credentials.controller_secret = *object_of(controller);
  return credentials;
}

}  // namespace manaq::nvmf
