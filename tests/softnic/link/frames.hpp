#pragma once

#include <gtest/gtest.h>
#include <rte_mbuf.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "manaq/error.hpp"
#include "softnic/link/ethdev/ethdev_port.hpp"

// What the tests of ports share.
namespace manaq::softnic {

using Bytes = std::vector<std::uint8_t>;

// Frames of different numbers differ, and none looks tagged.
inline Bytes numbered(std::uint32_t number, std::size_t size = 64) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i)
    bytes[i] = static_cast<std::uint8_t>((number >> i % 4 * 8) + i);
  bytes.at(12) = 0x88;  // the EtherType for experiments
  bytes.at(13) = 0xB5;
  return bytes;
}

inline rte_mbuf* to_frame(rte_mempool& pool, const Bytes& bytes) {
  rte_mbuf* const frame = rte_pktmbuf_alloc(&pool);
  std::ranges::copy(bytes, rte_pktmbuf_append(frame, static_cast<std::uint16_t>(bytes.size())));
  return frame;
}

// Frees the frames.
inline std::vector<Bytes> to_bytes(std::span<rte_mbuf*> frames) {
  std::vector<Bytes> all;
  for (rte_mbuf* frame : frames) {
    const auto* data = rte_pktmbuf_mtod(frame, const std::uint8_t*);
    all.emplace_back(data, data + frame->data_len);
    rte_pktmbuf_free(frame);
  }
  return all;
}

inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

// Returns whether the port took it.
inline bool offer(EthdevPort& port, const Bytes& bytes) {
  rte_mbuf* frame = to_frame(port.pool().get(), bytes);
  if (port.transmit({&frame, 1}) == 1) return true;
  rte_pktmbuf_free(frame);
  return false;
}

inline std::vector<Bytes> take(EthdevPort& port) {
  std::array<rte_mbuf*, 32> burst{};
  return to_bytes(std::span(burst).first(port.receive(burst)));
}

inline testing::AssertionResult crosses(EthdevPort& from, EthdevPort& to, const Bytes& bytes) {
  bool sent = false;
  std::vector<Bytes> got;
  eventually([&] {
    sent = sent || offer(from, bytes);
    got = take(to);
    return !got.empty();
  });
  if (got == std::vector(1, bytes)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << got.size() << " frames came, and not just the one sent";
}

inline testing::AssertionResult is_refused(const PortConfig& config, const std::string& words,
                                           std::optional<std::uint32_t> mtu = {}) {
  try {
    const EthdevPort port(config, mtu);
  } catch (const Error& error) {
    if (std::string(error.what()).find(words) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << error.what();
  }
  return testing::AssertionFailure() << "the port opened";
}

inline std::string unique_name() {
  static unsigned made = 0;
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return "manaq-test-" + std::to_string(getpid()) + "-" + std::to_string(now + made++);
}

// A path that is removed afterwards.
struct TemporaryPath : Immovable {
  ~TemporaryPath() { unlink(path.c_str()); }
  std::string path = testing::TempDir() + unique_name();
};

inline std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace manaq::softnic
