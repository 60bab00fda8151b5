#pragma once

#include <algorithm>
#include <cstddef>
#include <map>

#include "manaq/address.hpp"

namespace manaq::nvmf::target {

// What each address has been promised, and has left unfinished. Until its Connect, only a queue's
// address says whose it is. Every new queue asks, so nothing here walks the queues or controllers.
class QueueBudget {
 public:
  struct Share {
    std::ptrdiff_t owed = 0;         // I/O queues that were granted, less those that are open
    std::ptrdiff_t unconnected = 0;  // queues that are open, and have had no Connect
  };

  [[nodiscard]] Share share_of(const IpAddress& host) const noexcept {
    const auto found = shares_.find(host);
    return found != shares_.end() ? found->second.share : Share{};
  }
  // To all addresses. One that has opened more than it was granted takes nothing from the others'.
  [[nodiscard]] std::ptrdiff_t owed() const noexcept { return owed_; }

  // An address has a share from its first queue's `enter` to its last one's `leave`.
  void enter(const IpAddress& host) { ++shares_[host].queues; }
  void leave(const IpAddress& host) noexcept {
    const auto found = shares_.find(host);
    if (--found->second.queues == 0) shares_.erase(found);
  }
  void add(const IpAddress& host, const Share& more) noexcept {
    Share& share = shares_.find(host)->second.share;
    owed_ -= std::max<std::ptrdiff_t>(share.owed, 0);
    share.owed += more.owed;
    share.unconnected += more.unconnected;
    owed_ += std::max<std::ptrdiff_t>(share.owed, 0);
  }

 private:
  struct Entry {
    Share share;
    std::size_t queues = 0;
  };

  std::map<IpAddress, Entry> shares_;
  std::ptrdiff_t owed_ = 0;
};

}  // namespace manaq::nvmf::target
