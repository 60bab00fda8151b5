#include "softnic/link/shm/addresses.hpp"

#include <algorithm>

#include "base/addresses.hpp"
#include "base/fail.hpp"

namespace manaq::softnic {
namespace {

std::string served_name(const IpAddress& address) { return "served-" + address.to_string(); }

}  // namespace

AddressClaim AddressClaim::automatic(const Names& names, std::span<const IpAddress> reserved) {
  for (unsigned number = 1; number <= kMostLocalProcesses; ++number) {
    AddressClaim claim(local_addresses(static_cast<std::uint8_t>(number)));
    if (std::ranges::find_first_of(claim.addresses_, reserved) != claim.addresses_.end()) continue;
    const auto take = [&](const IpAddress& address) {
      return claim.held_.emplace_back(names.take(address.to_string())) != nullptr;
    };
    if (std::ranges::all_of(claim.addresses_, take) &&
        names.call(served_name(claim.addresses_.front())).answer == Names::Call::Answer::nobody)
      return claim;
  }
  throw Error(std::errc::address_not_available,
              {.action = "pick an address on the local link " + names.link(),
               .cause = fmt::format("all {} are taken or reserved", kMostLocalProcesses),
               .remedy = "give some processes a link of their own, with port.socket"});
}

void AddressClaim::keep_from_automatic(const Names& names) {
  if (held_.empty()) held_.push_back(names.take(served_name(addresses_.front())));
}

std::optional<AddressClaim::Conflict> AddressClaim::take(const Names& names) {
  if (!held_.empty()) return std::nullopt;
  std::vector<std::unique_ptr<Names::Held>> held;
  for (const IpAddress& address : addresses_) {
    const std::string name = address.to_string();
    if (held.emplace_back(names.take(name))) continue;
    Names::Call holder = names.call_holder(name);
    if (holder.answer != Names::Call::Answer::nobody) return Conflict{address, std::move(holder)};
    held.back() = names.take(name);  // it has just left, or is another user
  }
  held_ = std::move(held);
  return std::nullopt;
}

}  // namespace manaq::softnic
