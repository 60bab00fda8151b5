#include "bus/vfio_user_wire.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::bus::vfio_user {
namespace {

using Numbers = std::array<std::uint16_t, 2>;

[[noreturn]] void fail_malformed(const std::string& cause) {
  throw Error(std::errc::protocol_error, {.action = "read the vfio-user version", .cause = cause});
}

std::optional<std::uint64_t> number(const nlohmann::json& capabilities, const char* name) {
  if (!capabilities.contains(name)) return std::nullopt;
  return capabilities.at(name).get<std::uint64_t>();
}

}  // namespace

Version Version::decode(std::span<const std::byte> payload) {
  if (payload.size() < sizeof(Numbers)) {
    fail_malformed(fmt::format("it has only {} bytes", payload.size()));
  }
  const auto [major, minor] = load<Numbers>(payload.data());
  Version version{.major = major, .minor = minor};
  const auto* text = reinterpret_cast<const char*>(payload.data());
  const auto* start = text + sizeof(Numbers);
  const auto* end = std::find(start, text + payload.size(), '\0');
  if (start == end) return version;
  try {
    const nlohmann::json whole = nlohmann::json::parse(start, end);
    if (!whole.contains("capabilities")) return version;
    const nlohmann::json& capabilities = whole.at("capabilities");
    version.max_descriptors = number(capabilities, "max_msg_fds");
    version.max_data_bytes = number(capabilities, "max_data_xfer_size");
    version.write_multi = capabilities.value("write_multiple", false);
    version.host_link = capabilities.value("manaq_host_link", false);
  } catch (const nlohmann::json::exception& error) {
    fail_malformed(error.what());
  }
  return version;
}

std::vector<std::byte> Version::encode() const {
  nlohmann::json capabilities = nlohmann::json::object();
  if (max_descriptors) capabilities["max_msg_fds"] = *max_descriptors;
  if (max_data_bytes) capabilities["max_data_xfer_size"] = *max_data_bytes;
  if (write_multi) capabilities["write_multiple"] = true;
  if (host_link) capabilities["manaq_host_link"] = true;
  const std::string text = nlohmann::json{{"capabilities", capabilities}}.dump();

  std::vector<std::byte> payload(sizeof(Numbers) + text.size() + 1);
  store(payload.data(), Numbers{major, minor});
  std::ranges::copy(std::as_bytes(std::span(text)), &payload[sizeof(Numbers)]);
  return payload;
}

}  // namespace manaq::bus::vfio_user
