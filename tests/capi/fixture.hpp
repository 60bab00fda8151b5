// The C API's objects, with C++'s ownership.
#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "manaq/manaq.h"

namespace manaq::test::from_c {

using Settings = std::map<std::string, std::string>;

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

inline constexpr std::chrono::seconds kPatience{60};
inline constexpr unsigned kEveryAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                         IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

inline void check(int error) {
  if (error != 0) throw std::runtime_error(manaq_last_error());
}

// The code's text, then the cause.
inline std::string outcome(int error) {
  return error == 0 ? "success" : manaq_strerror(error) + std::string(": ") + manaq_last_error();
}

template <class Object, class Create, class... Arguments>
Owned<Object> make(void (*destroy)(Object*), Create create, Arguments... arguments) {
  Object* made = nullptr;
  check(create(arguments..., &made));
  return {made, destroy};
}

template <class Condition>
void await(const Condition& holds) {
  const auto limit = std::chrono::steady_clock::now() + kPatience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > limit) throw std::runtime_error("it never happened");
  }
}

inline Owned<manaq_config> config_with(Settings settings) {
  Owned<manaq_config> config = make(manaq_config_destroy, manaq_config_create);
  settings.emplace("port.kind", "none");
  for (const auto& [key, value] : settings)
    check(manaq_config_set(config.get(), key.c_str(), value.c_str()));
  return config;
}

struct Host {
  explicit Host(const Settings& settings = {}) : Host(config_with(settings).get()) {}
  explicit Host(const manaq_config* config)
      : device(make(manaq_device_close, manaq_device_open, config)) {}

  [[nodiscard]] const char* address() const { return manaq_device_address(device.get(), 0); }
  [[nodiscard]] std::uint64_t counter(const std::string& name) const {
    std::vector<manaq_counter> all(manaq_device_counters(device.get(), nullptr, 0));
    manaq_device_counters(device.get(), all.data(), all.size());
    for (const manaq_counter& each : all) {
      if (each.name == name) return each.value;
    }
    throw std::runtime_error("there is no counter " + name);
  }

  Owned<manaq_device> device;
  Owned<manaq_pd> pd = make(manaq_pd_destroy, manaq_pd_create, device.get());
};

// A context, with a completion queue and memory.
struct Lcore {
  explicit Lcore(const Host& owner, unsigned access = kEveryAccess)
      : host(owner), mr(make(manaq_mr_destroy, manaq_mr_allocate, host.pd.get(), 8192, access)) {}

  [[nodiscard]] Owned<manaq_qp> qp(const manaq_qp_options& options = {}) const {
    return make(manaq_qp_destroy, manaq_qp_create, host.pd.get(), cq.get(), cq.get(), &options);
  }
  [[nodiscard]] Owned<manaq_listener> listen() const {
    return make(manaq_listener_destroy, manaq_listen, context.get(), nullptr, std::uint16_t{0}, 0);
  }
  [[nodiscard]] char* text(std::size_t offset = 0) const {
    return static_cast<char*>(manaq_mr_memory(mr.get())) + offset;
  }
  [[nodiscard]] std::uint64_t address(std::size_t offset) const {
    return reinterpret_cast<std::uintptr_t>(text(offset));
  }

  void receive(manaq_qp* qp, std::size_t offset, std::uint32_t bytes = 64) const {
    const ibv_sge sge = manaq_mr_sge(mr.get(), offset, bytes);
    const manaq_recv_wr request{.wr_id = offset, .sg_list = &sge, .num_sge = 1};
    ASSERT_EQ(manaq_post_recv(qp, &request, 1).count, 1);
  }
  // Posts `request`, signalled, with that part of the memory.
  void post(manaq_qp* qp, manaq_send_wr request, std::size_t offset, std::uint32_t bytes) const {
    const ibv_sge sge = manaq_mr_sge(mr.get(), offset, bytes);
    request.sg_list = &sge;
    request.num_sge = 1;
    request.send_flags |= IBV_SEND_SIGNALED;
    const manaq_posted posted = manaq_post_send(qp, &request, 1);
    ASSERT_EQ(posted.count, 1) << manaq_post_status_str(posted.status);
  }
  void send(manaq_qp* qp, const std::string& message, manaq_destination to = {}) const {
    message.copy(text(), message.size());
    post(qp, {.opcode = IBV_WR_SEND, .to = to}, 0, static_cast<std::uint32_t>(message.size()));
  }

  [[nodiscard]] ibv_wc completion() const {
    ibv_wc done{};
    await([&] {
      if (manaq_poll(cq.get(), &done, 1) == 1) return true;
      manaq_cq_arm(cq.get());
      manaq_context_wait(context.get(), 1000);
      return false;
    });
    return done;
  }
  [[nodiscard]] manaq_cm_event event() const {
    manaq_cm_event next{};
    await([&] {
      manaq_context_wait(context.get(), 1000);
      return manaq_cm_poll(context.get(), &next);
    });
    return next;
  }

  const Host& host;
  Owned<manaq_context> context =
      make(manaq_context_destroy, manaq_context_create, host.device.get());
  Owned<manaq_cq> cq = make(manaq_cq_destroy, manaq_cq_create, context.get(), 1024);
  Owned<manaq_mr> mr;
};

}  // namespace manaq::test::from_c
