#pragma once

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string_view>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "base/process_descriptor.hpp"
#include "driver/objects/health.hpp"
#include "driver/uverbs/system.hpp"

namespace manaq::driver::uverbs {

inline constexpr std::string_view kRemoved =
    "the kernel has removed it, as it does while the host services or resets it";

// A context of the kernel's: /dev/infiniband/uverbsN, its doorbell page and its event file. Any
// thread may use it.
class CommandFile : Immovable {
 public:
  struct Command {
    ib_uverbs_write_cmds code;
    std::string_view action;
    std::span<const std::byte> request;
    std::span<std::byte> response = {};
    std::span<const std::byte> driver_request = {};
    std::span<std::byte> driver_response = {};
    std::size_t pinned_bytes = 0;
  };

  // `timeout` is for the kernel to finish a removal that it has begun.
  CommandFile(System& system, const std::filesystem::path& node, std::chrono::milliseconds timeout);
  ~CommandFile();

  // Throws Error, whose code is `protocol_error` if the device has refused.
  void call(const Command& command);
  // For a command that gives an object back. If it fails, the device is given up.
  void undo(const Command& command) noexcept;

  [[nodiscard]] Health& health() noexcept { return health_; }
  // Whether this is a child of the process that opened it. Its ioctls would work.
  [[nodiscard]] bool is_forked() const noexcept;
  [[nodiscard]] std::uint32_t vectors() const noexcept { return vectors_; }
  [[nodiscard]] std::byte* doorbells() const noexcept { return page_.data(); }
  // Readable while an event waits.
  [[nodiscard]] int events() const noexcept { return events_.get(); }
  // It gives the device up if the kernel has removed that, and then has no more.
  [[nodiscard]] std::optional<ib_uverbs_async_event_desc> next_event() noexcept;

 private:
  // Returns 0 or an errno.
  [[nodiscard]] int invoke(std::uint16_t object, std::uint16_t method,
                           std::span<ib_uverbs_attr> attributes) noexcept;
  [[noreturn]] void fail(int number, std::string_view action, std::size_t pinned_bytes);
  void close() noexcept;

  System& system_;
  std::chrono::milliseconds timeout_;
  pid_t owner_;
  std::shared_mutex closing_;  // a command under way would keep the file open
  ProcessDescriptor file_;
  Descriptor events_;
  std::span<std::byte> page_;
  std::uint32_t vectors_ = 0;
  Health health_{[this] { close(); }};
};

void make_nonblocking(const Descriptor& file) noexcept;

}  // namespace manaq::driver::uverbs
