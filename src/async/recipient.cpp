// Finding the way to a peer. An absent one takes seconds, so no thread waits for it.
#include "async/recipient.hpp"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "async/async_qp.hpp"
#include "driver/objects/device.hpp"
#include "manaq/worker.hpp"

namespace manaq {

// The answer comes to another thread, so this looks for it: often at first, then less so.
Task<> async::await_neighbour(Worker& worker, IpAddress peer, IpAddress source) {
  constexpr Duration kFirstLook = std::chrono::microseconds(50);
  constexpr Duration kLongestLook = std::chrono::milliseconds(10);
  const std::shared_ptr<driver::Device> device = driver_of(worker.device());
  const driver::Routing& routing = device->routing();
  const Instant start = worker.now();
  Duration next_request{};
  for (unsigned requests = 0; !routing.known_mac_of(peer);) {
    const Duration waited = worker.now() - start;
    if (waited >= next_request) {
      if (routing.find_mac(peer, source, std::chrono::steady_clock::now())) break;
      next_request += driver::Resolver::pause_after(requests++, routing.resolve_timeout());
    }
    if (waited >= routing.resolve_timeout())
      throw Error(std::errc::host_unreachable, routing.why_unreachable(peer));
    co_await worker.sleep(std::clamp(waited / 4, kFirstLook, kLongestLook));
  }
}

namespace {

Task<Recipient> find_recipient(Worker& worker, ibv_ah_attr way, std::uint32_t qpn,
                               std::uint32_t qkey) {
  const IpAddress peer = IpAddress::from_gid(way.grh.dgid);
  co_await async::await_neighbour(worker, peer, worker.device().addresses().at(way.grh.sgid_index));
  std::optional<AddressHandle> handle;
  const std::function<void()> create = [&] { handle.emplace(worker.device(), way); };
  async::rethrow_if_any(co_await reactor_of(worker).try_command(create));
  co_return async::HeldAddress::recipient(std::move(*handle), qpn, qkey);
}

Task<Recipient> find_sender(Worker& worker, Buffer buffer, Result received, std::uint32_t qkey) {
  received.check();
  const auto header = buffer.first(kGrhBytes).bytes().first<kGrhBytes>();
  const ibv_ah_attr way = AddressHandle::way_to_sender(worker.device(), header);
  co_return co_await find_recipient(worker, way, received.source_qpn, qkey);
}

}  // namespace

Task<Recipient> Worker::recipient(IpAddress peer, std::uint32_t qpn, std::uint32_t qkey) {
  const ibv_ah_attr way = driver_of(device())->routing().attributes_for(peer);
  co_return co_await find_recipient(*this, way, qpn, qkey);
}

Task<Recipient> DatagramSocket::sender(Buffer buffer, Result received) const {
  return find_sender(worker(), std::move(buffer), received, queues().qkey());
}

}  // namespace manaq
