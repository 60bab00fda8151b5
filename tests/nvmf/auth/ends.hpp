// A host and a controller, and the commands between them.
#pragma once

#include <functional>
#include <string>

#include "nvmf/auth/controller.hpp"
#include "nvmf/auth/host.hpp"

namespace manaq::nvmf::auth {

// From `nvme gen-dhchap-key`. The key of the first is the bytes 0 to 31.
inline constexpr const char* kCounting =
    "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:";
inline constexpr const char* kSecond =
    "DHHC-1:01:SkGcbYMbwFvlv2Z/WV4GJRBbaV6Ra/wCDjEaN7Vb0tCom//p:";
inline constexpr const char* kThird =
    "DHHC-1:02:JE7/dGTLygj67E0E04rjyAyYvrDfD4KbHa1gRHEKRd/O4NolAUz0vraaKulLT/UV/Zr2nA==:";

// With no `controller_secret`, for one way.
inline Credentials credentials_with(const std::string& host_secret,
                                    const std::string& controller_secret = {}) {
  Credentials credentials{"nqn.2026-01.com.example:host", "nqn.2026-01.com.example:disks",
                          Secret::parse(host_secret)};
  if (!controller_secret.empty()) credentials.controller_secret = Secret::parse(controller_secret);
  return credentials;
}

// Gets each message on its way, and may change it. The controller's fill `kMessageRoom`.
using Meddler = std::function<void(Bytes& message)>;

// Returns false if an Authentication Receive fails.
inline bool authenticate(
    Host& host, Controller& controller, const Meddler& meddle = [](Bytes&) {}) {
  while (!host.has_ended()) {
    const bool sends = host.has_message();
    Bytes message = sends ? host.take_message() : Bytes(kMessageRoom, std::byte{0xEE});
    if (!sends && controller.on_receive(message) != Code::success) return false;
    meddle(message);
    sends ? controller.on_send(message) : host.receive(message);
  }
  return true;
}

}  // namespace manaq::nvmf::auth
