// Whole devices, with their threads, on a local link of the test's own.
#pragma once

#include <gmock/gmock.h>

#include <array>
#include <optional>
#include <string>

#include "driver/objects/device.hpp"
#include "manaq/manaq.hpp"
#include "softnic/link/frames.hpp"
#include "softnic/link/peer.hpp"
#include "support/errors.hpp"

namespace manaq::softnic {

inline bool has_peer_at(const Device& device, const MacAddress& mac) {
  return driver_of(device)->control().local_link()->peer_at(mac) != PeerId::none;
}

// A device may open before a peer has answered, and the peer learns of it later still.
inline void meet(const Device& one, const Device& other) {
  if (object_of(one) == object_of(other)) return;
  EXPECT_TRUE(eventually([&] { return has_peer_at(one, other.mac()); }));
  EXPECT_TRUE(eventually([&] { return has_peer_at(other, one.mac()); }));
}

// An RC or UD queue pair on a context of its own unless it is given one.
struct Station {
  static constexpr std::uint32_t kDepth = 64;

  explicit Station(const Device& owner, ibv_qp_type type = IBV_QPT_RC,
                   const Context* shared = nullptr)
      : device(object_of(owner)),
        context(shared != nullptr ? std::nullopt : std::optional<Context>(device)),
        cq(shared != nullptr ? *shared : *context, 4 * kDepth),
        qp(domain, cq, cq, {.type = type, .max_send_wr = kDepth, .max_recv_wr = kDepth}) {}

  void connect(const Station& other, const ConnectOptions& options = {}) {
    qp.connect({other.device.addresses().front(), other.qp.number(), options.psn}, options);
  }
  void receive() {
    const ibv_sge sge = memory.sge(0, 8192);
    ASSERT_TRUE(qp.post_recv({.sges = {&sge, 1}}));
  }
  void send(std::uint32_t bytes = 64, Destination to = {}) {
    const ibv_sge sge = memory.sge(8192, bytes);
    SendRequest request{.sges = {&sge, 1}, .flags = IBV_SEND_SIGNALED};
    request.to = to;
    ASSERT_TRUE(qp.post_send(request));
  }
  // IBV_WC_GENERAL_ERR if none comes.
  ibv_wc_status next_status() {
    std::array<ibv_wc, 1> one{};
    return eventually([&] { return cq.poll(one) != 0; }) ? one[0].status : IBV_WC_GENERAL_ERR;
  }

  Device device;
  std::optional<Context> context;
  ProtectionDomain domain{device};
  CompletionQueue cq;
  QueuePair qp;
  MemoryRegion memory = MemoryRegion::allocate(domain, 16384, IBV_ACCESS_LOCAL_WRITE);
};

inline void connect(Station& one, Station& other, const ConnectOptions& options = {}) {
  meet(one.device, other.device);
  one.connect(other, options);
  other.connect(one, options);
}

inline bool passes_a_message(Station& from, Station& to, std::uint32_t bytes = 64) {
  to.receive();
  from.send(bytes);
  return to.next_status() == IBV_WC_SUCCESS && from.next_status() == IBV_WC_SUCCESS;
}

class LocalLink : public testing::Test {
 protected:
  [[nodiscard]] Config config(const std::string& addresses = "auto") const {
    Config made{.device = {.resolve_timeout = std::chrono::minutes(1)}, .port = {.socket = name_}};
    made.set("device.addresses", addresses);
    return made;
  }
  [[nodiscard]] Device open(const std::string& addresses = "auto") const {
    return Device(config(addresses));
  }
  [[nodiscard]] static std::string address_of(const Device& device) {
    return device.addresses().front().to_string();
  }
  [[nodiscard]] static bool reaches(const Device& from, const Device& to) {
    return from.ping(to.addresses().back(), std::chrono::minutes(1)).has_value();
  }

  std::string name_ = unique_name();
};

}  // namespace manaq::softnic
