#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"

namespace manaq::driver::uverbs {

// The kernel's RDMA devices, as a process reaches them. With another, a test plays the kernel.
// Each call sets `errno` when it fails.
class System : Immovable {
 public:
  // `root` has /sys, /proc and /dev.
  explicit System(std::filesystem::path root = "/") : root_(std::move(root)) {}
  virtual ~System() = default;

  [[nodiscard]] const std::filesystem::path& root() const noexcept { return root_; }

  [[nodiscard]] virtual Descriptor open(const std::filesystem::path& node, int flags);
  // RDMA_VERBS_IOCTL. The attributes follow the header.
  [[nodiscard]] virtual bool ioctl(int file, ib_uverbs_ioctl_hdr& header);
  // One command of rdma_cm.
  [[nodiscard]] virtual bool write(int file, std::span<const std::byte> command);

 private:
  std::filesystem::path root_;
};

}  // namespace manaq::driver::uverbs
