// `getifaddrs`, which lists the device's addresses after the host's.
#include <ifaddrs.h>
#include <net/if.h>

#include <string>
#include <vector>

#include "verbs/cm/addresses.hpp"
#include "verbs/libc.hpp"
#include "verbs/stack.hpp"

namespace manaq::verbs {
namespace {

constinit libc::Next<int(ifaddrs**)> next_getifaddrs("getifaddrs");

// libfabric offers connections only on the addresses of network interfaces.
class Interface : Immovable {
 public:
  explicit Interface(const std::vector<IpAddress>& addresses) : entries_(addresses.size()) {
    for (std::size_t i = addresses.size(); i-- > 0;) {
      Entry& entry = entries_[i];
      IpAddress one_host = addresses[i];
      std::fill(one_host.bytes.end() - (one_host.is_ipv4() ? 4 : 16), one_host.bytes.end(), 0xFF);
      entry.address = socket_address_of({addresses[i]});
      entry.mask = socket_address_of({one_host});
      entry.listed.ifa_next = std::exchange(first_, &entry.listed);
      entry.listed.ifa_name = name_.data();
      entry.listed.ifa_flags = IFF_UP | IFF_RUNNING;
      entry.listed.ifa_addr = reinterpret_cast<sockaddr*>(&entry.address);
      entry.listed.ifa_netmask = reinterpret_cast<sockaddr*>(&entry.mask);
    }
  }

  [[nodiscard]] ifaddrs* first() const noexcept { return first_; }

 private:
  struct Entry {
    ifaddrs listed;
    sockaddr_storage address;
    sockaddr_storage mask;
  };

  std::string name_ = kDeviceName;
  std::vector<Entry> entries_;
  ifaddrs* first_ = nullptr;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): theirs are reserved
extern "C" {

// glibc's list is one block, so `freeifaddrs` leaves the entries alone that follow it.
int getifaddrs(ifaddrs** list) noexcept {
  const int result = next_getifaddrs(list);
  const std::shared_ptr<Stack> stack = Stack::if_open();
  if (result != 0 || *list == nullptr || stack == nullptr || stack->device().shares_addresses())
    return result;
  static const auto* const kInterface = new (std::nothrow) Interface(stack->device().addresses());
  if (kInterface == nullptr) return 0;
  while (*list != nullptr) list = &(*list)->ifa_next;
  *list = kInterface->first();
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
}  // namespace manaq::verbs
