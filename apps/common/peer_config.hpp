// The configuration of a peer that a program starts itself.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manaq/config.hpp"

namespace manaq::app {

[[nodiscard]] bool is_embedded(const Config& config);
// Whether its device is a function that Linux shares among processes.
[[nodiscard]] bool is_kernels(const Config& config);
// With the other processes of its host.
[[nodiscard]] bool shares_addresses(const Config& config);
// Refuses `action` unless the link can join two embedded adapters.
void require_local_link(const Config& config, const std::string& action, const std::string& remedy);
// A name for a local link that no other run has.
[[nodiscard]] std::string unique_link_name(std::string_view program);

// On the local link, unless the addresses have been set, has the device take free ones that are not
// `reserved`. Returns whether the link gives it addresses.
bool take_free_addresses(Config& config, const std::vector<IpAddress>& reserved = {});
// The same for a client, which leaves a server's default addresses free too.
bool take_client_addresses(Config& config, std::optional<IpAddress> server = {});
// 192.0.2.1 becomes 192.0.2.2. All move on alike, until none is one of those before.
void take_next_addresses(Config& config);
// With one seed, the two directions would suffer in step.
void take_other_seed(Config& config);
// Makes a copy of one end's settings fit the other end: both of those, and the next MAC address.
void make_other_end(Config& config);

}  // namespace manaq::app
